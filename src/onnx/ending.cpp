#include "onnx/ending.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"

namespace spool::onnx {
namespace {

const OpTypes kLayers{"Conv", "Gemm", "MatMul", "com.microsoft.MatMulNBits"};
const OpTypes kToProbabilities{"LogSoftmax", "Sigmoid", "Softmax"};
const OpTypes kHandingOn{
    "AveragePool",       "Cast",          "DequantizeLinear", "Dropout", "Flatten",
    "GlobalAveragePool", "GlobalMaxPool", "Identity",         "MaxPool", "QuantizeLinear",
    "ReduceMean",        "Reshape",       "Resize",           "Squeeze", "Transpose",
    "Unsqueeze",         "Upsample"};

bool has_graphs(const NodeProto& node) {
  return std::ranges::any_of(node.attributes, [](const auto& attribute) {
    return std::holds_alternative<Subgraph>(attribute.second);
  });
}

/// Whether it is, or may hide, a layer. Another on top of that would not be what was asked for.
bool may_be_layer(const Model& model, const NodeProto& node) {
  const auto is_in_name = [&](const char* part) {
    return node.op_type.find(part) != std::string::npos;
  };
  return has_graphs(node) || model.functions.contains(node.op_type) ||
         std::ranges::any_of(std::array{"MatMul", "Gemm", "Einsum", "ConvTranspose", "ConvInteger",
                                        "QLinearConv", "Classifier", "Regressor"},
                             is_in_name);
}

}  // namespace

Ending::Ending(const Model& model) {
  const GraphProto& graph = model.graph;
  for (const ValueInfo& input : graph.inputs) varying_.insert(input.name);
  for (const Initializer& initializer : graph.initializers) varying_.erase(initializer.name);
  const auto varies = [&](const std::string& name) { return varying_.contains(name); };
  for (const NodeProto& node : graph.nodes) {
    for (const std::string& output : node.outputs) {
      if (output.empty()) continue;
      producers_[output] = &node;
      if (has_graphs(node) || std::ranges::any_of(node.inputs, varies)) varying_.insert(output);
    }
  }

  const NodeProto* node = producer(graph.outputs[0].name);
  if (node == nullptr) fail("no node makes its first output, {}", quote(graph.outputs[0].name));
  const NodeProto* normalizer = nullptr;
  while (const std::optional<std::string> input = handed_on(*node, normalizer != nullptr)) {
    if (producer(*input) == nullptr) break;
    if (kToProbabilities.contains(node->op_type)) normalizer = node;
    tail.push_back(node);
    node = producer(*input);
  }
  if (kLayers.contains(node->op_type) && is_fixed(node->inputs[1]) &&
      integer_attribute(*node, "group", 1) == 1) {
    layer = node;
    return;
  }
  tail.clear();
  const bool is_attention = node->op_type == "MatMul" && std::ranges::all_of(node->inputs, varies);
  if (normalizer != nullptr || (may_be_layer(model, *node) && !is_attention)) {
    fail(
        "its scores come from {} {}, and only a MatMul, a Gemm or a Conv with a weight as its "
        "second input can be replaced",
        printable(node->op_type), quote(node->name));
  }
}

const NodeProto* Ending::producer(const std::string& name) const {
  const auto found = producers_.find(name);
  return found != producers_.end() ? found->second : nullptr;
}

std::optional<std::string> Ending::handed_on(const NodeProto& node, bool are_scores) const {
  const std::string& type = node.op_type;
  // An activation is taken to end features, unless a softmax shows otherwise.
  if (kHandingOn.contains(type) || kToProbabilities.contains(type) ||
      (are_scores && type == "Relu"))
    return node.inputs[0];
  if (type != "Add" && type != "Mul" && type != "Div") return std::nullopt;
  if (is_fixed(node.inputs[1])) return node.inputs[0];
  if (is_fixed(node.inputs[0]) && type != "Div") return node.inputs[1];
  // An integer product is cast, and then scaled by what its input was.
  const NodeProto* first = producer(node.inputs[0]);
  if (type == "Mul" && first != nullptr && first->op_type == "Cast") return node.inputs[0];
  return std::nullopt;
}

}  // namespace spool::onnx

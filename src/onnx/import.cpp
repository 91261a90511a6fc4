#include "onnx/import.hpp"

#include <unordered_map>

#include "compiler/passes.hpp"
#include "onnx/operator.hpp"

namespace spool::onnx {
namespace {

/// A node without a name goes by its first output.
const std::string& name_of(const NodeProto& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
}

void refuse_unsupported_operators(const Model& model) {
  constexpr std::size_t kNodesShown = 3;
  std::map<std::string, std::vector<std::string>> nodes;
  for (const NodeProto& node : model.nodes) {
    if (node.domain.empty() && find_operator(node.op_type) != nullptr) continue;
    nodes[node.domain.empty() ? node.op_type : node.domain + "." + node.op_type].push_back(
        name_of(node));
  }
  if (nodes.empty()) return;
  std::string list;
  for (const auto& [op_type, names] : nodes) {
    const std::size_t shown = std::min(names.size(), kNodesShown);
    list += fmt::format("\n  {}, in {}", printable(op_type),
                        join(std::span(names).first(shown), quote));
    if (shown < names.size()) list += fmt::format(" and {} more", names.size() - shown);
  }
  fail("it has operators that are not supported:{}", list);
}

/// Names the node once, and by its own operator, though the operation that failed has named it too.
[[noreturn]] void refuse(const NodeProto& node, std::string_view why) {
  const std::string named = fmt::format(" {}: ", quote(name_of(node)));
  const std::string_view after_operation = why.substr(std::min(why.find(' '), why.size()));
  if (after_operation.starts_with(named)) why = after_operation.substr(named.size());
  fail("{}: {}", describe(node.op_type, name_of(node)), why);
}

class Importer {
 public:
  explicit Importer(const Model& model) : model_(model) {
    for (const Initializer& initializer : model.initializers)
      initializers_[initializer.name] = &initializer;
  }

  Graph run(const CompileOptions& options) {
    Graph graph;
    for (const auto& [name, type] : model_.inputs) {
      if (initializers_.contains(name)) continue;
      const auto declared = [&, &held = type] { return supported(held); };
      graph.inputs.push_back(input(name, with_context("input " + quote(name), declared)));
    }
    graph = passes::fix_sizes(graph, options.dims);
    for (const Value& value : graph.inputs) define(value.name(), value);

    for (const NodeProto& node : model_.nodes) {
      try {
        convert(node);
      } catch (const Error& error) {
        refuse(node, error.what());
      }
    }
    for (const ValueInfo& output : model_.outputs)
      graph.outputs.push_back({output.name, find(output.name)});
    return graph;
  }

 private:
  void define(const std::string& name, const Value& value) {
    if (!values_.emplace(name, value.named(name)).second) fail("{} is defined twice", quote(name));
    known_.observe(value);
  }

  Value find(const std::string& name) {
    if (values_.contains(name)) return values_.at(name);
    if (!initializers_.contains(name)) fail("nothing before it defines {}", quote(name));
    const auto elements = [&] { return supported(initializers_.at(name)->tensor); };
    define(name, weight(name, with_context("initialiser " + quote(name), elements)));
    return values_.at(name);
  }

  /// PyTorch's exporter stores weights that happen to be equal once, and gives the others as
  /// identities of it. They are different weights, and must train apart.
  bool is_merged_weight(const NodeProto& node, const Values& inputs) const {
    return model_.producer == "pytorch" && node.op_type == "Identity" && node.outputs.size() == 1 &&
           inputs.size() == 1 && initializers_.contains(node.inputs[0]) && inputs[0] &&
           inputs[0].node().is(kWeight);
  }

  void convert(const NodeProto& node) {
    Values inputs;
    for (const std::string& name : node.inputs)
      inputs.push_back(name.empty() ? Value() : find(name));
    if (is_merged_weight(node, inputs))
      return define(node.outputs[0], weight(node.outputs[0], inputs[0].node().tensor));
    const SourceScope scope(name_of(node));
    Call call(node, std::move(inputs), model_.opset, known_);
    const Values results = find_operator(node.op_type)->convert(call).values;
    call.refuse_unread_attributes();
    for (std::size_t number = 0; number < node.outputs.size(); ++number) {
      if (!call.wants_output(number)) continue;
      if (number >= results.size())
        fail("output {}, {}, is not supported", number, quote(node.outputs[number]));
      define(node.outputs[number], results[number]);
    }
  }

  const Model& model_;
  std::unordered_map<std::string, const Initializer*> initializers_;
  std::unordered_map<std::string, Value> values_;
  KnownSizes known_;
};

}  // namespace

Graph import_model(const Model& model, const CompileOptions& options) {
  refuse_unsupported_operators(model);
  if (model.opset < 1 || model.opset > kNewestOpset) {
    fail("it has opset {}, and Spool reads 1 to {}", model.opset, kNewestOpset);
  }
  return Importer(model).run(options);
}

}  // namespace spool::onnx

#include "onnx/new_head.hpp"

#include <algorithm>
#include <cmath>

#include "compiler/evaluate.hpp"
#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/limits.hpp"
#include "core/memory.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"
#include "onnx/ending.hpp"
#include "onnx/import.hpp"

namespace spool::onnx {
namespace {

/// Where Spool and others keep the names or the number of a model's classes.
const NameSet kClassKeys{"spool.data.classes", "categories", "class_names", "classes",
                         "id2label",           "label2id",   "labels",      "names",
                         "num_classes",        "num_labels"};

/// An input of a node.
struct Slot {
  const NodeProto* node;
  std::size_t input;

  const std::string& name() const { return node->inputs[input]; }
};

/// The operands that may hold the number of classes, each of them a part of a shape. Last first.
std::vector<Slot> shape_parts(const Ending& ending, const NodeProto& node) {
  Slot slot{&node, node.op_type == "Resize" ? 3U : 1U};
  if (node.op_type != "Reshape" && node.op_type != "Resize") return {};
  if (slot.input >= node.inputs.size()) return {};
  if (ending.is_fixed(slot.name())) return {slot};
  const NodeProto* from = ending.producer(slot.name());
  if (from != nullptr && from->op_type == "Cast") from = ending.producer(from->inputs[0]);
  if (from == nullptr || from->op_type != "Concat") return {};
  std::vector<Slot> parts;
  for (std::size_t input = from->inputs.size(); input-- > 0;) {
    if (ending.is_fixed(from->inputs[input])) parts.push_back({from, input});
  }
  return parts;
}

/// The values of the old model that the surgery asks about, by name.
std::map<std::string, Value> look_up(Model model, const Ending& ending,
                                     const CompileOptions& options) {
  std::vector<ValueInfo>& wanted = model.graph.outputs;
  std::vector<const NodeProto*> nodes = ending.tail;
  if (ending.layer != nullptr) {
    nodes.push_back(ending.layer);
    wanted.push_back({ending.layer->outputs[0]});
  }
  for (const NodeProto* node : nodes) {
    for (const std::string& input : node->inputs) {
      if (ending.is_fixed(input)) wanted.push_back({input});
    }
    for (const Slot& part : shape_parts(ending, *node)) wanted.push_back({part.name()});
  }
  std::map<std::string, Value> values;
  for (const auto& [name, value] : import_model(model, options).outputs) values[name] = value;
  return values;
}

class Surgery {
 public:
  Surgery(Proto& proto, const Model& model, std::int64_t outputs, std::uint64_t seed)
      : proto_(proto), graph_(proto[kModelGraph]), model_(model), outputs_(outputs), seed_(seed) {}

  void replace(const Ending& ending, const std::map<std::string, Value>& values) {
    const NodeProto& layer = *ending.layer;
    const bool is_conv = layer.op_type == "Conv";
    const Value& scores = values.at(layer.outputs[0]);
    Slot slot{&layer, 1};
    Shape shape = values.at(slot.name()).type().shape();
    if (layer.op_type == "com.microsoft.MatMulNBits") {
      shape = {integer_attribute(layer, "K", 0), integer_attribute(layer, "N", 0)};
      turn_into(layer, "MatMul", 2);
    }
    if (!is_conv && shape.size() != 2)
      fail("the weight of its last layer, {}, is not a matrix", quote(layer.name));
    std::size_t axis = is_conv || integer_attribute(layer, "transB", 0) != 0 ? 0 : 1;
    classes_ = shape[axis];
    shape[axis] = 1;
    fan_in_ = element_count(shape);
    shape[axis] = outputs_;
    if (const NodeProto* from = ending.producer(slot.name());
        !is_conv && from != nullptr && from->op_type == "Transpose" && is_private(slot.name())) {
      // So that it keeps its name and its layout.
      edited(*from).erase(kNodeAttribute);
      slot = {from, 0};
      shape = {shape[1], shape[0]};
    }
    give(slot, "head.weight", fresh(scores.dtype(), shape), true);

    bool has_bias = false;
    const auto give_bias = [&](const Slot& bias) {
      const Value& old = values.at(bias.name());
      Shape sizes = old.type().shape();
      const std::size_t from_end =
          is_conv && old.rank() + 1 >= scores.rank() ? scores.rank() - 1 : 1;
      if (old.rank() == 0 || sizes[old.rank() - from_end] != classes_) return;
      sizes[old.rank() - from_end] = outputs_;
      give(bias, "head.bias", fresh(old.dtype(), sizes), true);
      has_bias = true;
    };
    if ((is_conv || layer.op_type == "Gemm") && layer.inputs.size() > 2 &&
        ending.is_fixed(layer.inputs[2]))
      give_bias({&layer, 2});
    for (const NodeProto* node : ending.tail) {
      if (node->op_type == "Add") give_bias({node, ending.is_fixed(node->inputs[0]) ? 0U : 1U});
      // Their scales were made for the old scores.
      if (node->op_type.ends_with("uantizeLinear")) turn_into(*node, "Identity", 1);
      for (const Slot& part : shape_parts(ending, *node)) {
        if (mend(part, values.at(part.name()), part.node == node || part.input == 0)) break;
      }
    }
    forget_types_after(*slot.node);
    if (!has_bias) add_bias(layer, scores);
  }

  void append(const std::string& output, const Type& features) {
    const bool is_pooled = features.rank() == 4 && features.size(2) == 1 && features.size(3) == 1;
    const bool has_last_axis = features.rank() >= 1 && features.rank() <= 3;
    if (!is_pooled && !has_last_axis) {
      fail("it ends in no layer, and its first output, {}, is {}; pool it to [batch, features]",
           quote(output), features);
    }
    const Size& width = features.size(is_pooled ? 1 : -1);
    if (!width.is_constant())
      fail("it ends in no layer, and the number of its features, {}, is not fixed", width);
    fan_in_ = width.value();

    std::string last = unused("head.input");
    rename(output, last);
    const auto add = [&](const char* op_type, const std::vector<std::string>& inputs,
                         const std::string& result) {
      graph_.add(kGraphNode, make_node(op_type, inputs, result));
      return result;
    };
    if (is_pooled) last = add("Flatten", {last}, unused("head.features"));
    weights = {unused("head.weight"), unused("head.bias")};
    add_initializer(proto_, weights[0], fresh(features.dtype, {outputs_, fan_in_}));
    add_initializer(proto_, weights[1], fresh(features.dtype, {outputs_}));
    const std::string matrix = add("Transpose", {weights[0]}, unused("head.matrix"));
    add("Add", {add("MatMul", {last, matrix}, unused("head.product")), weights[1]}, output);
    forget_types({output});
  }

  /// Takes out what the head no longer reads, and gives its new operands the names that frees.
  void finish() {
    prune(proto_, released_);
    const NameSet taken = names_in_use();
    for (const auto& [input, old_name, own_name, tensor, trains] : operands_) {
      const std::string name = unused(taken.contains(old_name) ? own_name : old_name);
      input->become(name);
      add_initializer(proto_, name, tensor);
      if (trains) weights.push_back(name);
    }
    proto_.erase(kModelMetadata,
                 [](Proto& entry) { return kClassKeys.contains(entry.text(kEntryKey)); });
  }

  std::vector<std::string> weights;

 private:
  struct Operand {
    Proto* input;
    std::string old_name;
    std::string own_name;
    Tensor tensor;
    bool trains;
  };

  Proto& edited(const NodeProto& node) {
    const auto is_it = [&](Proto* each) { return each->texts(kNodeOutput) == node.outputs; };
    const std::vector<Proto*> nodes = graph_.all(kGraphNode);
    return **std::ranges::find_if(nodes, is_it);
  }

  /// The names that nodes read or write, and those of the graphs' outputs.
  std::vector<Proto*> mentions() {
    std::vector<Proto*> found;
    for (Proto* graph : graphs_of(proto_)) {
      for (Proto* node : graph->all(kGraphNode)) {
        for (const Field field : {kNodeInput, kNodeOutput})
          std::ranges::copy(node->all(field), std::back_inserter(found));
      }
      for (Proto* output : graph->all(kGraphOutput)) found.push_back(&(*output)[kValueName]);
    }
    return found;
  }

  /// Whether a node's result has one reader.
  bool is_private(const std::string& name) {
    return std::ranges::count_if(mentions(), [&](Proto* each) { return each->text() == name; }) ==
           2;
  }

  void rename(const std::string& from, const std::string& to) {
    for (Proto* mention : mentions()) {
      if (mention->text() == from) mention->become(to);
    }
    for (Proto* output : graph_.all(kGraphOutput)) {
      if (output->text(kValueName) == to) output->set(kValueName, from);
    }
  }

  NameSet names_in_use() {
    NameSet names;
    for (const Proto* mention : mentions()) names.emplace(mention->text());
    for (Proto* tensor : tensors_of(proto_)) names.insert(tensor->text(kTensorName));
    for (Proto* input : graph_.all(kGraphInput)) names.insert(input->text(kValueName));
    return names;
  }

  std::string unused(std::string name) {
    for (const NameSet taken = names_in_use(); taken.contains(name);) name += "_";
    return name;
  }

  void turn_into(const NodeProto& node, const std::string& op_type, std::size_t inputs) {
    Proto& target = edited(node);
    target.set(kNodeOpType, op_type);
    target.erase(kNodeDomain);
    target.erase(kNodeAttribute);
    std::ranges::copy(truncate(target, kNodeInput, inputs), std::back_inserter(released_));
  }

  /// The old layer may have had none, or one of zeros that an exporter dropped.
  void add_bias(const NodeProto& layer, const Value& scores) {
    Proto* node = &edited(layer);
    Shape shape{outputs_};
    const bool is_conv = layer.op_type == "Conv";
    if ((is_conv || layer.op_type == "Gemm") &&
        (layer.inputs.size() == 2 || layer.inputs[2].empty())) {
      truncate(*node, kNodeInput, 2);
      node->erase(kNodeAttribute, [](Proto& each) { return each.text(kAttributeName) == "beta"; });
    } else {
      while (is_conv && shape.size() + 1 < scores.rank()) shape.push_back(1);
      const std::string product = unused("head.product");
      node->set(kNodeOutput, product);
      const std::vector<Proto*> nodes = graph_.all(kGraphNode);
      const auto next = std::ranges::find(nodes, node) + 1;
      node = &graph_.add(kGraphNode, make_node("Add", {product}, layer.outputs[0]),
                         next != nodes.end() ? *next : nullptr);
    }
    operands_.push_back(
        {&node->add(kNodeInput, {}), "head.bias", "head.bias", fresh(scores.dtype(), shape), true});
  }

  void give(const Slot& slot, const std::string& own_name, const Tensor& tensor, bool trains) {
    Proto* input = edited(*slot.node).all(kNodeInput)[slot.input];
    input->become({});
    released_.push_back(slot.name());
    operands_.push_back({input, slot.name(), own_name, tensor, trains});
  }

  /// Changes the last size that is the number of classes. A shape's first is the batch's.
  bool mend(const Slot& slot, const Value& part, bool is_first) {
    Tensor sizes = evaluate_once({part})[0].clone();
    for (std::int64_t i = sizes.count() - 1; i >= (is_first ? 1 : 0); --i) {
      if (load(sizes.dtype(), sizes.bytes(), i).integer() != classes_) continue;
      store(sizes.dtype(), sizes.mutable_bytes(), i, Scalar::of_integer(sizes.dtype(), outputs_));
      give(slot, "head.shape", sizes, false);
      return true;
    }
    return false;
  }

  /// As PyTorch's layers begin: uniform, within 1 / sqrt(fan_in) of 0.
  Tensor fresh(DType dtype, const Shape& shape) {
    check_limit(Limit::kMemory, byte_size(dtype, shape), "its weights");
    seed_ = mix(seed_, "head");
    const double bound = 1 / std::sqrt(static_cast<double>(fan_in_));
    Tensor tensor = Tensor::uninitialized(dtype, shape);
    for (std::int64_t i = 0; i < tensor.count(); ++i) {
      const auto bits = static_cast<double>(mix(seed_, static_cast<std::uint64_t>(i)) >> 11);
      store(dtype, tensor.mutable_bytes(), i, Scalar::of(dtype, (bits * 0x1p-52 - 1) * bound));
    }
    return tensor;
  }

  void forget_types_after(const NodeProto& first) {
    NameSet stale;
    const auto is_stale = [&](const std::string& name) { return stale.contains(name); };
    for (const NodeProto& node : model_.graph.nodes) {
      if (&node == &first || std::ranges::any_of(node.inputs, is_stale))
        stale.insert(node.outputs.begin(), node.outputs.end());
    }
    forget_types(stale);
  }

  void forget_types(const NameSet& names) {
    graph_.erase(kGraphValueInfo,
                 [&](Proto& info) { return names.contains(info.text(kValueName)); });
  }

  Proto& proto_;
  Proto& graph_;
  const Model& model_;
  std::int64_t outputs_;
  std::uint64_t seed_;
  std::int64_t classes_ = 0;  ///< Of the old layer.
  std::int64_t fan_in_ = 0;
  std::vector<Operand> operands_;
  std::vector<std::string> released_;
};

}  // namespace

Headed replace_head(Proto& proto, std::int64_t outputs, std::uint64_t seed,
                    const CompileOptions& options) {
  const Model model = parse_edited(proto);
  if (model.graph.outputs.empty()) fail("it has no output");
  const std::string& output = model.graph.outputs[0].name;
  const Ending ending(model);
  const std::map<std::string, Value> values = look_up(model, ending, options);
  const Type& before = values.at(output).type();
  if (!is_float(before.dtype) && ending.layer == nullptr)
    fail("its first output, {}, is {}, and not scores or features", quote(output), before);

  Surgery surgery(proto, model, outputs, seed);
  ending.layer != nullptr ? surgery.replace(ending, values) : surgery.append(output, before);
  surgery.finish();
  Headed headed{parse_edited(proto), {}, std::move(surgery.weights)};
  headed.graph = with_context("what follows its last layer needs the old number of outputs",
                              [&] { return import_model(headed.model, options); });

  const Type& after = headed.graph.outputs[0].value.type();
  std::size_t changed = 0;
  for (std::size_t axis = 0; axis < std::min(before.rank(), after.rank()); ++axis) {
    const Size& size = after.axes[axis].size;
    if (size != before.axes[axis].size) changed += size == outputs ? 1U : 2U;
  }
  if (changed > 1 || std::ranges::count(after.sizes(), Size(outputs)) == 0) {
    fail("its first output, {}, would go from {} to {}, and not get an axis of {}", quote(output),
         before, after, outputs);
  }
  return headed;
}

}  // namespace spool::onnx

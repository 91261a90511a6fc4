// The model is converted twice: as it is, and node by node with a symbol for the batch. The types
// of the second then show which axis has the batch, whatever the operator.
#include "onnx/batch_walk.hpp"

#include <algorithm>
#include <numeric>

#include "compiler/evaluate.hpp"
#include "core/checked.hpp"
#include "core/scalar.hpp"
#include "core/size.hpp"
#include "core/text.hpp"
#include "graph/trace.hpp"
#include "onnx/node_editor.hpp"
#include "onnx/scope.hpp"

namespace spool::onnx {
namespace {

const OpTypes kArithmetic{"Add", "Div", "MatMul", "Mul", "PRelu", "Pow", "Sub"};
const OpTypes kSelecting{"And", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual",
                         "Max", "Min",   "Or",      "Where",          "Xor"};
const OpTypes kRecurrent{"GRU", "LSTM", "RNN"};
const OpTypes kKeepingOrder{"Flatten", "Reshape", "Squeeze", "Unsqueeze"};
/// These, and the first two sets, keep examples apart if the batch stays in its axis.
const OpTypes kPerExample{"AveragePool",   "BatchNormalization",
                          "Cast",          "Clip",
                          "Conv",          "Dropout",
                          "Elu",           "Erf",
                          "Flatten",       "Gelu",
                          "Gemm",          "GlobalAveragePool",
                          "GlobalMaxPool", "HardSigmoid",
                          "HardSwish",     "Identity",
                          "LeakyRelu",     "MaxPool",
                          "Relu",          "Sigmoid",
                          "Sqrt",          "Tanh"};

/// Of the sizes from an axis on.
std::int64_t product_from(const Ints& sizes, std::size_t from) {
  return std::accumulate(sizes.begin() + static_cast<std::ptrdiff_t>(from), sizes.end(),
                         std::int64_t{1}, checked_mul);
}

/// How a value holds the batch.
struct Layout {
  Ints sizes;  ///< With the fixed batch.
  std::size_t axis;
  std::int64_t inner = 1;  ///< The batch's stride within that axis: h in `batch * h`.

  std::int64_t stride() const { return inner * product_from(sizes, axis + 1); }
};

class Walk {
 public:
  Walk(Proto& proto, const Model& model, const Batch& batch, Guesses& guesses)
      : proto_(proto), model_(model), batch_(batch), guesses_(guesses) {}

  std::vector<Probe> run(const Values& inputs, const CompileOptions& options) {
    start(inputs, options);
    std::vector<Probe> probes;
    bool is_plain = batch_.size == 1;
    for (const NodeProto& node : model_.graph.nodes) {
      const std::string label = fmt::format("{} {}", printable(node.op_type), quote(node.name));
      step(node, label);
      const bool is_safe = kPerExample.contains(node.op_type) ||
                           kArithmetic.contains(node.op_type) || kSelecting.contains(node.op_type);
      is_plain &= is_safe || node.op_type == "Constant";
      for (const std::string& output : node.outputs) {
        if (!layouts_.contains(output)) continue;
        const Layout& layout = layouts_.at(output);
        is_plain &= layout.axis == 0 && layout.sizes[0] == 1;
        if (is_safe && std::ranges::count(model_.graph.outputs, output, &ValueInfo::name) == 0)
          continue;
        const std::int64_t span = std::max(layout.stride(), std::int64_t{1}) * batch_.size;
        probes.push_back({output, {product_from(layout.sizes, 0) / span, layout.stride()}, label});
      }
    }
    const std::string& output = model_.graph.outputs[0].name;
    const Type type = freed_.find(output).type();
    if (type.rank() == 0 || type.size(0) != Size::symbol(batch_.symbol))
      fail("its first output, {}, would be {}, with no row for each example", quote(output), type);
    forget_types();
    prune(proto_, edit_.released());
    return is_plain && edit_.released().empty() ? std::vector<Probe>{} : probes;
  }

 private:
  void start(const Values& inputs, const CompileOptions& options) {
    for (const auto& [name, tensor] : options.constants) {
      for (Scope* scope : {&fixed_, &freed_}) scope->define(name, constant(tensor));
    }
    for (const Value& fixed : inputs) {
      Sizes sizes = fixed.sizes();
      fixed_.define(fixed.name(), input(fixed.name(), Type::with_sizes(fixed.dtype(), sizes)));
      sizes[0] = Size::symbol(batch_.symbol);
      freed_.define(fixed.name(), input(fixed.name(), Type::with_sizes(fixed.dtype(), sizes)));
      layouts_.emplace(fixed.name(), Layout{measure(fixed, batch_.size), 0});
      edit_.reserve(fixed.name());
    }
    for (const ValueInfo& info : model_.graph.inputs) {
      if (!info.is_optional || options.constants.find(info.name) != nullptr) continue;
      for (Scope* scope : {&fixed_, &freed_}) scope->define(info.name, {});
    }
    fixed_.run(model_.graph);
    freed_.run(weights_);
    first_input_ = inputs[0].name();
  }

  void step(const NodeProto& original, const std::string& label) {
    edit_.start(original);
    const auto has_batch = [&](const std::string& name) { return layouts_.contains(name); };
    const auto carrier = std::ranges::find_if(original.inputs, has_batch);
    const bool is_carried = carrier != original.inputs.end();
    if (is_carried && !node_.outputs.empty()) with_context(label, [&] { mend(*carrier); });
    edit_.finish();
    for (const std::string& output : node_.outputs) {
      const Value value = freed_.find(output);
      if (!value || value.type().is_list) continue;
      with_context(label, [&] { note(output, value); });
      if (is_carried && output == node_.outputs[0] && !has_batch(output) &&
          node_.op_type != "Shape" && node_.op_type != "Size")
        fail("{} makes one result of all the examples", label);
    }
  }

  /// Finds the batch in a result, which must otherwise be as it was.
  void note(const std::string& name, const Value& value) {
    const Value fixed = fixed_.find(name);
    const Ints sizes = measure(value, batch_.size);
    const Ints more = measure(value, checked_mul(7, batch_.size));
    const std::int64_t count = product_from(sizes, 0);
    if (count != product_from(measure(fixed, batch_.size), 0) ||
        (more != sizes && product_from(more, 0) != checked_mul(7, count)))
      fail("its result would go from {} to {}", fixed.type(), value.type());
    if (more == sizes) return;
    const auto axis = std::ranges::mismatch(sizes, more).in1 - sizes.begin();
    Layout layout{sizes, static_cast<std::size_t>(axis)};
    const std::int64_t size = sizes[layout.axis];
    // An axis that has more than the batch keeps the order that it had.
    for (const std::string& input : node_.inputs) {
      if (size == batch_.size || count == 0 || !layouts_.contains(input)) continue;
      const Layout& from = layouts_.at(input);
      layout.inner = kKeepingOrder.contains(node_.op_type)
                         ? from.stride() / product_from(sizes, layout.axis + 1)
                         : from.inner;
      break;
    }
    if (layout.inner == 0 || size % (layout.inner * batch_.size) != 0)
      fail("its result, {}, does not keep the examples apart", value.type());
    layouts_.emplace(name, layout);
  }

  /// `carrier` is the node's first input that has the batch.
  void mend(const std::string& carrier) {
    const std::string type = node_.op_type;
    const Layout& from = layouts_.at(carrier);
    const bool is_first = carrier == node_.inputs[0];
    if (type == "Reshape" && is_first && lacks_batch(1)) {
      mend_reshape(from);
    } else if (type == "Squeeze" && !lacks_batch(1) && !node_.attributes.contains("axes")) {
      mend_squeeze(from);
    } else if (type.starts_with("Gather") && is_first && takes_all_in_order(from)) {
      Ints sizes = measure(fixed_.find(node_.outputs[0]), batch_.size);
      sizes[axis_for(from, sizes)] = -1;
      edit_.turn_into_reshape(edit_.add(sizes));
    } else if (type == "Expand" && is_first && lacks_batch(1) && from.sizes[from.axis] > 1) {
      const std::int64_t position =
          freed_.find(node_.inputs[1]).size(0).value() - std::ssize(from.sizes) + signed_axis(from);
      if (position >= 0) edit_.give(1, edit_.with_size(node_.inputs[1], position, edit_.add({1})));
    } else if (type == "Resize" && is_first && lacks_batch(3) && from.axis == 0 &&
               freed_.find(node_.inputs[3]).size(0) == std::ssize(from.sizes)) {
      edit_.give(3, edit_.with_size(node_.inputs[3], 0, edit_.first_size(carrier)));
    } else if (kRecurrent.contains(type) && is_first) {
      const std::size_t axis = integer_attribute(node_, "layout", 0) == 0 ? 1 : 0;
      if (from.axis != axis) fail("it would take the examples for the steps of one sequence");
      spread(4, 0, from);
      for (const std::size_t state : {5U, 6U}) spread(state, axis, from);
    } else if (type == "Concat") {
      for (std::size_t i = 0; i < node_.inputs.size(); ++i) spread(i, from.axis, from);
    } else if (kArithmetic.contains(type) || kSelecting.contains(type)) {
      mend_broadcast(from);
    }
  }

  void mend_reshape(const Layout& from) {
    const Value fixed = fixed_.find(node_.outputs[0]);
    Ints sizes = measure(fixed, batch_.size);
    if (sizes.empty()) return edit_.give(1, edit_.add({-1}));
    const std::size_t axis = axis_for(from, sizes);
    const auto position = static_cast<std::int64_t>(axis);
    const Sizes given = context_.known.find(freed_.find(node_.inputs[1])).value_or(Sizes{});
    if (!given.empty() && given[axis] == -1) return;
    if (fixed.type().is_static()) {
      sizes[axis] = -1;
      return edit_.give(1, edit_.add(sizes));
    }
    const bool is_batch = fixed.size(position) == batch_.size;
    edit_.give(1, edit_.with_size(node_.inputs[1], position,
                                  is_batch ? edit_.first_size(first_input_) : edit_.add({-1})));
  }

  /// Of those where the batch would have the stride that it has. The likeliest is an axis of its
  /// own; then one that it leads, as in `batch * heads`; and the least likely is the features'.
  std::size_t axis_for(const Layout& from, const Ints& sizes) {
    const std::int64_t stride = from.stride();
    if (stride == 0 || product_from(sizes, 0) == 0) fail("its operand is empty");
    std::vector<std::size_t> own;
    std::vector<std::size_t> shared;
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      if (stride % product_from(sizes, axis + 1) != 0 ||
          product_from(sizes, axis) % (stride * batch_.size) != 0)
        continue;
      if (sizes[axis] == batch_.size) {
        own.push_back(axis);
      } else {
        shared.insert(axis + 1 < sizes.size() ? shared.begin() : shared.end(), axis);
      }
    }
    own.insert(own.end(), shared.begin(), shared.end());
    if (own.empty()) fail("it deals the examples out among several axes");
    const auto text = [](std::int64_t size) { return std::to_string(size); };
    return own[guesses_.choose(
        fmt::format("{} at {} to {}", join(from.sizes, text), stride, join(sizes, text)),
        own.size())];
  }

  /// One without axes would take the batch too, whenever that is 1.
  void mend_squeeze(const Layout& from) {
    if (!fixed_.find(node_.inputs[0]).type().is_static()) return;
    Ints sizes = from.sizes;
    sizes[from.axis] = -1;
    std::erase(sizes, 1);
    edit_.turn_into_reshape(edit_.add(sizes));
  }

  /// Whether a gather only reshapes, as `mask[arange(batch), arange(time)]` does.
  bool takes_all_in_order(const Layout& from) {
    const Value indices = fixed_.find(node_.inputs[1]);
    const bool is_nd = node_.op_type == "GatherND";
    if (node_.op_type == "GatherElements" || !indices.node().is_constant ||
        indices.type().count() == 1 || !fixed_.find(node_.outputs[0]).type().is_static() ||
        integer_attribute(node_, is_nd ? "batch_dims" : "axis", 0) != 0)
      return false;
    const Tensor all = evaluate_once({indices})[0];
    const auto axes = static_cast<std::size_t>(is_nd ? all.shape().back() : 1);
    std::int64_t read = 0;
    std::int64_t offset = 0;
    for (; read < all.count(); offset += product_from(from.sizes, axes)) {
      std::int64_t meant = 0;
      for (std::size_t axis = 0; axis < axes; ++axis) {
        const std::int64_t index = load(all.dtype(), all.bytes(), read++).integer();
        meant = checked_add(meant, checked_mul(index, product_from(from.sizes, axis + 1)));
      }
      if (meant != offset) return false;
    }
    return from.axis < axes && offset == product_from(from.sizes, 0);
  }

  void mend_broadcast(const Layout& from) {
    const std::size_t from_end = from.sizes.size() - from.axis;
    if (node_.op_type == "MatMul" && from_end <= 2) return;
    for (std::size_t i = 0; i < node_.inputs.size(); ++i) {
      const Value operand = freed_.find(node_.inputs[i]);
      if (!lacks_batch(i) || operand.rank() < from_end) continue;
      const std::size_t axis = operand.rank() - from_end;
      if (operand.type().axes[axis].size == 1) continue;
      // Its rows may be equal now, but would train apart.
      if (batch_.size > 1 && kArithmetic.contains(node_.op_type) && operand.node().is(kWeight))
        fail("its weight {} has a part for each example", quote(node_.inputs[i]));
      spread(i, axis, from);
    }
  }

  /// If an input has no batch, gives every example what it held for the first.
  void spread(std::size_t slot, std::size_t axis, const Layout& like) {
    if (!lacks_batch(slot)) return;
    std::string name = node_.inputs[slot];
    const Value operand = freed_.find(name);
    Layout layout{measure(operand, batch_.size), axis, like.inner};
    if (axis >= operand.rank() || layout.sizes[axis] != like.sizes[like.axis]) return;
    const bool is_merged = layout.sizes[axis] != batch_.size;
    if (is_merged)
      name = edit_.add("Reshape", {name, edit_.add({-1, batch_.size, layout.stride()})});
    const std::int64_t position = is_merged ? 1 : signed_axis(layout);
    if (batch_.size > 1) name = edit_.add("Gather", {name, edit_.add({0})}, position);
    const std::string ones = edit_.add(Ints(is_merged ? 3 : operand.rank(), 1));
    name = edit_.add("Expand",
                     {name, edit_.with_size(ones, position, edit_.first_size(first_input_))});
    layout.sizes[axis] = -1;
    edit_.give(slot, is_merged ? edit_.add("Reshape", {name, edit_.add(layout.sizes)}) : name);
  }

  /// Whether the node has this input, and it is the same for a batch of any size.
  bool lacks_batch(std::size_t slot) {
    if (slot >= node_.inputs.size() || layouts_.contains(node_.inputs[slot])) return false;
    const Value value = freed_.find(node_.inputs[slot]);
    if (!value) return false;
    const auto varies = [&](const Size& size) {
      return substitute(size, {{batch_.symbol, 1}}) != size;
    };
    return std::ranges::none_of(context_.known.find(value).value_or(Sizes{}), varies);
  }

  static std::int64_t signed_axis(const Layout& layout) {
    return static_cast<std::int64_t>(layout.axis);
  }

  Ints measure(const Value& value, std::int64_t examples) const {
    std::map<std::string, Size> values(batch_.dims.begin(), batch_.dims.end());
    values[batch_.symbol] = examples;
    Ints sizes;
    for (const Size& size : value.sizes()) {
      const Size number = substitute(size, values);
      if (!number.is_constant()) fail("the size of its result depends on the data");
      sizes.push_back(number.value());
    }
    return sizes;
  }

  /// What the model says of weights stays, since it tells which of them are constants.
  void forget_types() {
    for (Proto* graph : graphs_of(proto_)) {
      const bool is_main = graph == &proto_[kModelGraph];
      graph->erase(kGraphValueInfo, [&](Proto& info) {
        return !is_main || layouts_.contains(info.text(kValueName));
      });
      for (Proto* output : graph->all(kGraphOutput)) {
        Proto* tensor = (*output)[kValueType].find(kTypeTensor);
        if (!is_main && tensor != nullptr) tensor->erase(kTypeShape);
      }
    }
  }

  Proto& proto_;
  const Model& model_;
  const Batch& batch_;
  Guesses& guesses_;
  const GraphProto weights_{{}, model_.graph.initializers, {}, {}};
  const Trace trace_;
  Context fixed_context_{model_};
  Context context_{model_};
  Scope fixed_{fixed_context_};
  Scope freed_{context_};
  std::map<std::string, Layout> layouts_;  ///< Of the values that have the batch.
  std::string first_input_;
  NodeEditor edit_{proto_, freed_};
  const NodeProto& node_ = edit_.node();  ///< The one that is being mended.
};

}  // namespace

std::vector<Probe> follow_batch(Proto& proto, const Model& model, const Values& inputs,
                                const Batch& batch, const CompileOptions& options,
                                Guesses& guesses) {
  return Walk(proto, model, batch, guesses).run(inputs, options);
}

}  // namespace spool::onnx

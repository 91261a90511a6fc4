#include "train/loss.hpp"

#include <spool/ops.hpp>

#include <algorithm>
#include <cmath>

#include "core/text.hpp"
#include "graph/trace.hpp"
#include "ops/control.hpp"
#include "ops/elementwise.hpp"
#include "ops/losses.hpp"
#include "ops/softmax.hpp"
#include "ops/views.hpp"
#include "train/names.hpp"

namespace spool::train {
namespace {

struct Measures {
  Value loss;
  Value weight;
  Value correct{};  ///< Bools, one for each label.
  Value counted{};  ///< Likewise; none if all count.
};

/// A size that the model computes becomes a free size of its own, which the loss checks.
Value target_input(const Graph& model, Type type) {
  for (std::size_t axis = 0; axis < type.rank(); ++axis) {
    Size& size = type.axes[axis].size;
    const std::optional<std::string> symbol = size.symbol_name();
    if (symbol ? std::ranges::count(model.sizes, *symbol, &NamedValue::name) > 0
               : !size.is_constant())
      size = Size::symbol(fmt::format("target_{}", axis));
  }
  std::string name = "target";
  while (std::ranges::count(model.inputs, name, &Value::name) > 0) name += "_";
  return input(name, type);
}

/// What `y` would be if the operation that it ends with were left out; none if it ends otherwise.
Value before(std::string_view operation, const Value& y) {
  std::vector<const Node*> views;
  const Node* node = &y.node();
  for (; node->op->name != operation; node = &node->inputs[0].node()) {
    // Some models clip their probabilities, or give them in a wider type.
    const std::optional<ScalarOp> scalar = node->op->scalar;
    const bool is_bound = (scalar == ScalarOp::kMax || scalar == ScalarOp::kMin) &&
                          ops::filling(node->inputs[1]) && node->inputs[0].type() == node->types[0];
    const bool is_cast = scalar == ScalarOp::kCast && is_float(node->inputs[0].dtype());
    if (node->is(ops::kRename) || is_bound || is_cast) continue;
    if (!node->is(ops::kReshape) && !node->is(ops::kTranspose)) return {};
    views.push_back(node);
  }
  if (node->is(ops::kSoftmax) && node->attributes.flag("log")) return {};
  Value inner = node->inputs[0];
  for (auto view = views.rbegin(); view != views.rend(); ++view) inner = remake(**view, {inner});
  return inner;
}

/// The first output without names, or its logits, if `squashing` made probabilities of them.
Value prediction(const Graph& model, std::string_view squashing = {}) {
  const Value& output = model.outputs[0].value;
  const Value logits = before(squashing, output);
  // The mean of nothing is no loss.
  return ops::require(logits ? logits : ops::bare(output),
                      {min(output.type().count(), 1), 1, "the batch is empty"});
}

Value count_of(const Value& x) { return to_value(x.type().count(), DType::kF32); }

Value class_weights(const CrossEntropy& settings) {
  if (settings.weight.empty()) return {};
  for (const double weight : settings.weight) {
    if (!std::isfinite(weight) || weight < 0) fail("a class cannot have the weight {}", weight);
  }
  const std::vector<float> narrow(settings.weight.begin(), settings.weight.end());
  return constant(view(narrow, {std::ssize(narrow)}));
}

Measures of_classes(const CrossEntropy& settings, const Value& logits, const Value& target) {
  const Value weights = class_weights(settings);
  const Value loss =
      cross_entropy(logits, target, weights, settings.ignore_index, settings.label_smoothing);
  const Value labels = settings.probabilities ? argmax(target, -1) : target;
  const Value is_right = equal(argmax(logits, -1), labels);
  if (settings.probabilities) return {loss, count_of(labels), is_right};
  return {loss, sum(ops::label_weights(labels, weights, settings.ignore_index, DType::kF32)),
          is_right, not_equal(labels, settings.ignore_index)};
}

Measures of_elements(const std::string& name, const Graph& model, const Value& target) {
  if (name == "mse") return {mse(prediction(model), target), count_of(target)};
  if (name == "l1") return {l1(prediction(model), target), count_of(target)};
  const Value logits = prediction(model, "sigmoid");
  return {bce(logits, target), count_of(target), equal(greater(logits, 0), greater(target, 0.5))};
}

Measures of_function(const CustomLoss& custom, const Graph& model, const Value& target) {
  if (!custom.function) fail("the loss has no function");
  const Value loss = custom.function(model, target);
  if (!loss || !is_float(loss.dtype()) || loss.rank() != 0) {
    fail("the loss function must give a float of rank 0, such as a mean, and gives {}",
         loss ? to_string(loss.type()) : "nothing");
  }
  const std::int64_t examples = ops::find_axis(target.type().axes, "batch").value_or(0);
  return {loss, to_value(target.rank() > 0 ? target.size(examples) : Size(1), DType::kF32)};
}

std::string name_of(const Loss& loss) {
  const auto* name = std::get_if<std::string>(&loss);
  if (name == nullptr) return holds_alternative<CustomLoss>(loss) ? "custom" : "cross_entropy";
  const Names known{"cross_entropy", "bce", "mse", "l1"};
  if (std::ranges::count(known, *name) == 0)
    fail("there is no loss {}; there are {}", quote(*name), join(known, quote));
  return *name;
}

}  // namespace

Objective::Objective(const Graph& model, const TrainOptions& options) : graph(model) {
  const std::string name = metadata[kLossName] = name_of(options.loss);
  if (model.outputs.empty()) fail("the model has no output");
  const Value& output = model.outputs[0].value;
  const auto* custom = std::get_if<CustomLoss>(&options.loss);
  const bool has_classes = name == "cross_entropy";
  if (custom == nullptr && (!is_float(output.dtype()) || (has_classes && output.rank() == 0))) {
    fail("the model's first output, {}, is {}, which {} cannot take", quote(model.outputs[0].name),
         output.type(), name);
  }

  const auto* given = std::get_if<CrossEntropy>(&options.loss);
  const CrossEntropy settings = given != nullptr ? *given : CrossEntropy();
  Type type = custom != nullptr ? custom->target : output.type();
  std::int64_t classes = 0;
  if (has_classes) {
    classes = with_context("the axis of the classes",
                           [&] { return ops::position(output, options.class_axis); });
    if (output.size(classes) == 1) {
      fail(
          "the model's first output, {}, is {}; cross_entropy would be 0 for its one class, so "
          "use the loss 'bce' or 'mse'",
          quote(model.outputs[0].name), output.type());
    }
  }
  if (has_classes && !settings.probabilities) {
    type.dtype = DType::kI64;
    type.axes.erase(type.axes.begin() + classes);
    metadata[kIgnoredLabel] = std::to_string(settings.ignore_index);
    if (output.size(classes).is_constant()) metadata[kClassCount] = to_string(output.size(classes));
  }
  if (has_classes || name == "bce") {
    const char* squashing = has_classes ? "softmax" : "sigmoid";
    metadata[kActivation] = before(squashing, output) ? "none" : squashing;
  }
  const Value target = graph.inputs.emplace_back(target_input(model, type));

  const Trace trace(graph);
  const SourceScope scope("loss");
  const Value wanted = ops::bare(target);
  const auto [loss, weight, correct, counted] =
      custom != nullptr ? of_function(*custom, model, target)
      : has_classes
          ? of_classes(settings, ops::move_axis(prediction(model, "softmax"), classes, -1),
                       settings.probabilities ? ops::move_axis(wanted, classes, -1) : wanted)
          : of_elements(name, model, wanted);
  graph.outputs.push_back({"loss", cast(loss, DType::kF32)});
  graph.outputs.push_back({"weight", weight});
  if (correct) {
    const Value counts = counted ? counted : ones_like(correct);
    graph.outputs.push_back({"correct", count_nonzero(logical_and(correct, counts))});
    graph.outputs.push_back({"counted", count_nonzero(counts)});
  }
  graph = ops::counting_random_calls(trace.finish(std::move(graph)));
}

}  // namespace spool::train

#include <spool/train.hpp>

#include <algorithm>

#include "compiler/passes.hpp"
#include "compiler/pipeline.hpp"
#include "core/text.hpp"
#include "graph/trace.hpp"
#include "ops/control.hpp"
#include "ops/views.hpp"
#include "train/optimizer.hpp"
#include "train/weights.hpp"

namespace spool {
namespace {

/// What the loss compares, worked out from the model as it was written.
class Loss {
 public:
  Loss(const Graph& model, const TrainOptions& options) {
    if (options.loss != "cross_entropy" && options.loss != "mse")
      fail("there is no loss {}; there are 'cross_entropy', 'mse'", quote(options.loss));
    if (model.outputs.empty()) fail("the model has no output");
    const auto& [name, output] = model.outputs[0];
    const bool has_classes = options.loss == "cross_entropy";
    if (!is_float(output.dtype()) || (has_classes && output.rank() == 0)) {
      fail("the model's first output, {}, is {}, which {} cannot take", quote(name), output.type(),
           options.loss);
    }
    Type type = output.type();
    if (has_classes) {
      classes_ = with_context("the axis of the classes", [&] {
        return ops::position(model.outputs[0].value, options.class_axis);
      });
      type.dtype = DType::kI64;
      type.axes.erase(type.axes.begin() + *classes_);
    }
    target = target_input(model, type);
  }

  /// The graph from the model's inputs and a target to the loss. It has no names on its axes.
  Graph after(const Graph& model) const {
    Graph graph{model.inputs, {}, model.assignments, model.sizes};
    const Value& wanted = graph.inputs.emplace_back(
        input(target.name(), Type::with_sizes(target.dtype(), target.sizes())));
    const SourceScope scope("loss");
    const Value& output = model.outputs[0].value;
    // The mean of nothing is NaN, which would reach every weight.
    const Value y = ops::require(output, {min(output.type().count(), 1), 1, "the batch is empty"});
    const Value loss =
        classes_ ? cross_entropy(ops::move_axis(y, *classes_, -1), wanted) : mse(y, wanted);
    graph.outputs = {{"loss", cast(loss, DType::kF32)}};
    return graph;
  }

  Value target;

 private:
  /// A size that the model computes becomes a free size of its own, which the loss checks.
  static Value target_input(const Graph& model, Type type) {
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

  std::optional<std::int64_t> classes_;
};

/// The functions "step", "gradients" and "parameters".
struct Training {
  Training(const Graph& forward, const Loss& loss, const std::vector<train::Parameter>& trained,
           const Optimizer& optimizer)
      : step(loss.after(forward)), gradients{step.inputs, {}} {
    const Trace trace(step);
    Values weights;
    for (const train::Parameter& parameter : trained) weights.push_back(parameter.stored);
    const Values slopes = grad(step.outputs[0].value, weights);
    for (std::size_t i = 0; i < trained.size(); ++i) {
      gradients.outputs.push_back(trained[i].in_model_layout(slopes[i]));
      parameters.outputs.push_back(trained[i].in_model_layout(weights[i]));
    }
    gradients.outputs.push_back(step.outputs[0]);  // Computing the loss also checks the labels.
    gradients = trace.finish(std::move(gradients));

    const auto assign = std::back_inserter(step.assignments);
    std::ranges::copy(train::statistics_updates(forward), assign);
    std::ranges::copy(train::optimizer_updates(optimizer, weights, slopes), assign);
    step = trace.finish(std::move(step));
  }

  Graph step;
  Graph gradients;
  Graph parameters;
};

}  // namespace

Tape compile_training(const Graph& model, const TrainOptions& options) {
  std::vector<NamedFunction> given{
      {"predict", model}, {"step", {}}, {"gradients", {}}, {"parameters", {}}};
  const std::size_t own = given.size();
  given.insert(given.end(), options.functions.begin(), options.functions.end());
  given = with_dims(std::move(given), options.compile);
  const Graph& sized = given[0].graph;

  Graph forward = run_throughout(ops::counting_random_calls(sized), passes::drop_axis_names);
  const std::vector<std::string> names = train::make_globals(forward, options.trainable);
  forward = canonicalize(forward, options.compile);
  const std::map<std::string, train::Parameter> stored = train::store_parameters(forward);
  std::vector<train::Parameter> trained;
  for (const std::string& name : names) {
    if (stored.contains(name)) trained.push_back(stored.at(name));
  }
  const Loss loss(sized, options);
  const Training training(forward, loss, trained, options.optimizer);

  // These give the signatures the names of their axes.
  Values inputs = sized.inputs;
  inputs.push_back(loss.target);
  std::vector<NamedValue> weights = training.parameters.outputs;
  const std::map<std::string, Names> axes = train::axes_of_weights(sized);
  for (auto& [name, value] : weights) {
    if (axes.contains(name)) value = ops::named(value, axes.at(name));
  }

  const auto lowered = [&](const Graph& graph) { return lower(graph, options.compile); };
  std::vector<NamedGraph> functions{{"step", lowered(training.step), {inputs, {}}},
                                    {"gradients", lowered(training.gradients), {inputs, weights}},
                                    {"predict", lowered(train::for_inference(forward)), sized},
                                    {"parameters", lowered(training.parameters), {{}, weights}}};
  for (const auto& [name, graph] : std::span(given).subspan(own)) {
    const Graph shared = train::sharing_weights(train::for_inference(graph), sized, stored);
    functions.push_back({name, lowered(canonicalize(shared, options.compile)), graph});
  }
  tape::Program program = generate(functions);
  program.metadata = options.compile.metadata;
  const std::int64_t calls = ops::first_random_call(options.seed);
  for (tape::Stored& each : program.globals) {
    if (each.name == ops::kRandomCalls)
      each = tape::Stored::of(ops::kRandomCalls, Tensor::scalar(calls));
  }
  program.globals.push_back(tape::Stored::of(train::kSeed, Tensor::scalar(options.seed)));
  return make_tape(program);
}

}  // namespace spool

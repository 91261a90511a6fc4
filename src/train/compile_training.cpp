#include <spool/train.hpp>

#include <algorithm>

#include "compiler/passes.hpp"
#include "compiler/pipeline.hpp"
#include "core/text.hpp"
#include "ops/views.hpp"
#include "train/optimizer.hpp"
#include "train/weights.hpp"

namespace spool {
namespace {

/// An input for the target. A size that the model computes becomes a free size of its own, which
/// the loss checks.
Value target_input(const Graph& model, Type type) {
  for (std::size_t axis = 0; axis < type.rank(); ++axis) {
    Size& size = type.axes[axis].size;
    if (!size.is_constant() && !size.symbol_name())
      size = Size::symbol(fmt::format("target_{}", axis));
  }
  std::string name = "target";
  while (std::ranges::count(model.inputs, name, &Value::name) > 0) name += "_";
  return input(name, type);
}

/// The graph from the model's inputs and a target to the loss.
Graph with_loss(const Graph& model, const std::string& loss) {
  if (loss != "cross_entropy" && loss != "mse")
    fail("there is no loss {}; there are 'cross_entropy', 'mse'", quote(loss));
  if (model.outputs.empty()) fail("the model has no output");
  const auto& [name, output] = model.outputs[0];
  const bool has_classes = loss == "cross_entropy";
  if (!is_float(output.dtype()) || (has_classes && output.rank() == 0)) {
    fail("the model's first output, {}, is {}, which {} cannot take", quote(name), output.type(),
         loss);
  }
  Type wanted = output.type();
  if (has_classes) wanted = {DType::kI64, {wanted.axes.begin(), wanted.axes.end() - 1}};

  Graph graph{model.inputs, {}, model.assignments, model.sizes};
  const Value& target = graph.inputs.emplace_back(target_input(model, wanted));
  const SourceScope scope("loss");
  // The mean of nothing is NaN, which would reach every weight.
  const Value y = ops::require(output, {min(output.type().count(), 1), 1, "the batch is empty"});
  graph.outputs = {
      {"loss", cast(has_classes ? cross_entropy(y, target) : mse(y, target), DType::kF32)}};
  return graph;
}

}  // namespace

Tape compile_training(const Graph& model, const TrainOptions& options) {
  Graph sized = passes::fix_sizes(model, options.compile.dims);
  const std::vector<std::string> names = train::make_globals(sized, options.trainable);
  Graph forward = canonicalize(sized, options.compile);
  const std::vector<train::Parameter> parameters = train::store_parameters(forward, names);

  Graph step = with_loss(forward, options.loss);
  Values weights;
  for (const train::Parameter& parameter : parameters) weights.push_back(parameter.stored);
  const Values slopes = grad(step.outputs[0].value, weights);

  Graph gradients{step.inputs, {}, {}, step.sizes};
  Graph current;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    gradients.outputs.push_back(parameters[i].in_model_layout(slopes[i]));
    current.outputs.push_back(parameters[i].in_model_layout(weights[i]));
  }
  gradients.outputs.push_back(step.outputs[0]);  // Computing the loss also checks the labels.
  for (NamedValue& update : train::statistics_updates(forward)) {
    step.assignments.push_back(std::move(update));
  }
  for (NamedValue& update : train::optimizer_updates(options.optimizer, weights, slopes)) {
    step.assignments.push_back(std::move(update));
  }

  const auto lowered = [&](const Graph& graph) { return lower(graph, options.compile); };
  const NamedGraph functions[] = {{"step", lowered(step), {sized.inputs, {}}},
                                  {"gradients", lowered(gradients), {sized.inputs, {}}},
                                  {"predict", lowered(train::for_inference(forward)), sized},
                                  {"parameters", lowered(current)}};
  tape::Program program = generate(functions);
  program.globals.push_back(tape::Stored::of(train::kSeed, Tensor::scalar(options.seed)));
  return make_tape(program);
}

}  // namespace spool

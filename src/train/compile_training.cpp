#include <spool/training_tape.hpp>

#include <algorithm>

#include "compiler/inference.hpp"
#include "compiler/passes.hpp"
#include "compiler/pipeline.hpp"
#include "core/text.hpp"
#include "graph/trace.hpp"
#include "onnx/skeleton.hpp"
#include "ops/control.hpp"
#include "train/digest.hpp"
#include "train/footprint.hpp"
#include "train/lora.hpp"
#include "train/loss.hpp"
#include "train/names.hpp"
#include "train/optimizer.hpp"
#include "train/settings.hpp"
#include "train/steps.hpp"

namespace spool {
namespace train {
namespace {

/// The function that gives some of the outputs of another, from its first inputs.
Graph part_of(const Graph& whole, std::size_t inputs, std::span<const NamedValue> outputs) {
  Graph part = whole;
  part.inputs.resize(inputs);
  part.outputs.assign(outputs.begin(), outputs.end());
  return Trace(part).finish(part);
}

/// Leaves a graph only the calls of the host that `model` makes, and not those of its loss.
Graph with_effects_of(const Graph& model, Graph graph) {
  std::ptrdiff_t left = std::ranges::count(model.sizes, "", &NamedValue::name);
  std::erase_if(graph.sizes,
                [&](const NamedValue& size) { return size.name.empty() && left-- <= 0; });
  return graph;
}

/// The float weights that a name is enough to find, in the order of their use.
std::vector<NamedValue> exported_weights(const Graph& model) {
  std::map<std::string, std::set<const Node*>> by_name;
  std::vector<NamedValue> weights;
  for (const Node* node : in_order_throughout(model)) {
    if (node->is(kWeight) && is_float(node->types[0].dtype) &&
        by_name[node->names[0]].insert(node).second)
      weights.push_back({node->names[0], node->result()});
  }
  std::erase_if(weights, [&](const NamedValue& each) { return by_name[each.name].size() > 1; });
  return weights;
}

/// Has a function read each weight that has adapters with those added.
Graph merging(const Graph& function, const Adapted& adapted) {
  return run_throughout(function, [&](const Graph& graph) {
    return rewrite(graph, [&](const Node& node) -> Replacement {
      const auto found = adapted.merged.find(node.names[0]);
      return node.is(kWeight) && found != adapted.merged.end() ? found->second : Value();
    });
  });
}

std::vector<std::string> trainable_patterns(const TrainOptions& options, const Names& head,
                                            const Names& adapters) {
  std::vector<std::string> patterns = options.trainable;
  if (patterns.empty() && !options.lora) return patterns;
  patterns.insert(patterns.end(), head.begin(), head.end());
  patterns.insert(patterns.end(), adapters.begin(), adapters.end());
  return patterns;
}

/// The function "source", or else the reason why there is none.
void add_source(const onnx::Trainee& model, const std::vector<NamedValue>& weights,
                std::vector<NamedGraph>& functions, std::map<std::string, std::string>& metadata) {
  onnx::WeightNames names;
  for (const NamedValue& weight : weights) names.insert(weight.name);
  try {
    const std::string bytes = model.skeleton(names);
    const Value source = constant(Tensor::borrow(DType::kU8, {std::ssize(bytes)}, bytes.data()));
    functions.push_back({kSource, {{}, {{"onnx", source.named(kSource)}}}});
  } catch (const Error& error) {
    metadata[kWhyNoSource] = error.what();
  }
}

void set_seed(tape::Program& program, std::uint64_t seed) {
  for (tape::Stored& each : program.globals) {
    if (each.name == ops::kRandomCalls)
      each = tape::Stored::of(ops::kRandomCalls, Tensor::scalar(ops::first_random_call(seed)));
  }
  program.globals.push_back(tape::Stored::of(kSeed, Tensor::scalar(seed)));
}

/// `further` are the user's own functions. Their sizes, and the model's, have been fixed.
Tape compile_trainee(const onnx::Trainee& trainee, std::span<const NamedFunction> further,
                     const TrainOptions& options) {
  const Graph& model = trainee.graph;
  const Objective objective(model, options);
  Adapted adapted{run_throughout(objective.graph, passes::drop_axis_names), {}, {}};
  if (options.lora)
    adapted = add_adapters(adapted.graph, *options.lora, trainee.head, options.seed, trainee.notes);

  Graph whole = adapted.graph;
  const Names names = make_globals(
      whole, trainable_patterns(options, trainee.head, adapted.adapters), trainee.notes);
  whole = canonicalize(whole, options.compile);
  const std::map<std::string, Parameter> stored = store_parameters(whole);
  std::vector<Parameter> trained;
  Graph parameters;
  for (const std::string& name : names) {
    if (!stored.contains(name)) continue;
    trained.push_back(stored.at(name));
    parameters.outputs.push_back(trained.back().in_model_layout(trained.back().stored));
  }

  const std::span outputs = std::span(whole.outputs).first(model.outputs.size());
  const std::span measures = std::span(whole.outputs).subspan(model.outputs.size());
  const Steps steps(part_of(whole, whole.inputs.size(), measures.first(2)), trained, options);
  const Graph predict = part_of(with_effects_of(model, whole), model.inputs.size(), outputs);
  const Graph evaluate = part_of(whole, whole.inputs.size(), measures);
  const auto with_present_weights = [&](const Graph& function, std::string_view name) {
    return canonicalize(sharing_weights(merging(function, adapted), adapted.graph, stored),
                        options.compile, name);
  };

  // These give the signatures the names of their axes.
  const Values& inputs = objective.graph.inputs;
  std::vector<NamedValue> weights = parameters.outputs;
  const std::map<std::string, Names> axes = axes_of_weights(model);
  for (auto& [name, value] : weights) {
    if (axes.contains(name)) value = ops::named(value, axes.at(name));
  }

  const std::vector<NamedValue> exported = exported_weights(model);
  std::vector<NamedGraph> functions{{"step", steps.step, {inputs, {}}},
                                    {"gradients", steps.gradients, {inputs, weights}},
                                    {"predict", for_inference(predict), model},
                                    {"parameters", parameters, {{}, weights}},
                                    {kEvaluate, for_inference(evaluate), {inputs, {}}},
                                    {kStepTogether, steps.step_together, {inputs, {}}},
                                    {kWeights, with_present_weights({{}, exported}, kWeights)}};
  if (steps.accumulate) functions.push_back({kAccumulate, *steps.accumulate, {inputs, {}}});
  std::map<std::string, std::string> metadata = options.compile.metadata;
  add_source(trainee, exported, functions, metadata);
  for (const auto& [name, graph] : further) {
    if (name == kAccumulate || name == kSource ||
        std::ranges::count(functions, name, &NamedGraph::name) > 0)
      fail("two functions are called {}: a training tape has one of its own", quote(name));
    functions.push_back({name, with_present_weights(for_inference(graph), name), graph});
  }
  lower(functions, options.compile);

  tape::Program program = generate(functions);
  set_seed(program, options.seed);
  metadata.insert(trainee.metadata.begin(), trainee.metadata.end());
  metadata.insert(objective.metadata.begin(), objective.metadata.end());
  for (const auto& [key, value] : describe_settings(options)) metadata[key] = value;
  metadata[kBatchesPerUpdate] = std::to_string(options.accumulate);
  if (is_open(options.schedule)) metadata[kOpenSchedule] = options.schedule.decay;
  if (!further.empty()) metadata[kFurtherFunctions] = std::to_string(further.size());
  program.metadata = std::move(metadata);
  return make_mapped_tape(program);
}

Tape compile_source(const onnx::Source& source, const TrainOptions& options) {
  check_settings(options);
  // A loss that is written for one size of batch is taken at its word.
  const auto* custom = std::get_if<CustomLoss>(&options.loss);
  std::string why_fixed;
  if (custom != nullptr && custom->target.rank() > 0 && custom->target.size(0).is_constant())
    why_fixed = fmt::format("the loss's target is {}", custom->target);
  const std::string file_digest = digest_text(source.bytes().bytes);
  for (;;) {
    onnx::Trainee trainee = onnx::import_for_training(source, options.compile, options.new_head,
                                                      options.seed, why_fixed);
    trainee.metadata[kOrigin] = "onnx";
    trainee.metadata[kModelDigest] = file_digest;
    trainee.metadata.erase(kActivation);  // That of an earlier training.
    if (!trainee.why_fixed_batch.empty())
      trainee.metadata[kWhyFixedBatch] = trainee.why_fixed_batch;
    try {
      return compile_trainee(trainee, options.functions, options);
    } catch (const Error& error) {
      if (!trainee.has_freed_batch) throw;
      why_fixed = fmt::format("with a free one, {}", error.what());
    }
  }
}

}  // namespace
}  // namespace train

Tape compile_training(const Graph& model, const TrainOptions& options) {
  train::check_settings(options);
  if (options.new_head != 0)
    fail("new_head is for an ONNX file; give a model of your own the last layer that it needs");
  std::vector<NamedFunction> given{{"predict", model}};
  given.insert(given.end(), options.functions.begin(), options.functions.end());
  given = with_dims(std::move(given), options.compile);
  const Graph& sized = given[0].graph;
  const auto skeleton = [&](const onnx::WeightNames& left_out) {
    return onnx::write_skeleton(for_inference(sized), left_out);
  };
  return train::with_heap_trimmed(train::compile_trainee(
      {sized, {{train::kOrigin, "graph"}}, {}, skeleton}, std::span(given).subspan(1), options));
}

Tape compile_training(const std::filesystem::path& onnx, const TrainOptions& options) {
  return train::with_heap_trimmed(train::compile_source(onnx::Source(onnx), options));
}

Tape compile_training(std::span<const std::byte> onnx, const TrainOptions& options) {
  return train::with_heap_trimmed(train::compile_source(onnx::Source(onnx), options));
}

}  // namespace spool

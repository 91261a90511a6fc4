#include "onnx/skeleton.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"
#include "graph/rewrite.hpp"
#include "onnx/external_data.hpp"
#include "onnx/free_batch.hpp"
#include "onnx/new_head.hpp"
#include "onnx/pytorch_weights.hpp"
#include "onnx/tensor_reader.hpp"

namespace spool::onnx {
namespace {

/// Training fills in the zeros of a sparse weight.
void make_dense(Proto& graph) {
  for (const Proto* sparse : graph.all(kGraphSparseInitializer)) {
    const Proto bytes(sparse->serialize());
    const auto [name, tensor] =
        TensorReader(bytes.bytes(), ExternalData()).sparse(Message(bytes.text()));
    if (const Tensor* dense = std::get_if<Tensor>(&tensor))
      graph.add(kGraphInitializer, make_tensor(name, *dense));
  }
  graph.erase(kGraphSparseInitializer);
}

/// Gives each weight that `Scope::is_merged_weight` finds an initialiser of its own.
void separate_merged_weights(Proto& graph, const CompileOptions& options) {
  std::map<std::string, const Proto*> weights;
  for (Proto* tensor : graph.all(kGraphInitializer)) weights[tensor->text(kTensorName)] = tensor;
  for (const auto& [name, tensor] : options.constants) weights.erase(name);
  for (const auto& [name, type] : options.inputs) weights.erase(name);
  std::set<const Proto*> merged;
  for (Proto* node : graph.all(kGraphNode)) {
    if (!is_operator(*node, "Identity") || !weights.contains(node->text(kNodeInput))) continue;
    graph.add(kGraphInitializer, *weights.at(node->text(kNodeInput)))
        .set(kTensorName, node->text(kNodeOutput));
    merged.insert(node);
  }
  graph.erase(kGraphNode, [&](Proto& node) { return merged.contains(&node); });
}

/// The model with all that the importer takes for a weight as a dense initialiser inside it.
Proto with_plain_weights(const Source& source, const CompileOptions& options, Restored& restored) {
  Proto model(source.bytes());
  inline_external_data(model, source.path());
  if (model.text(kModelProducer) == "pytorch") restored = restore_parameters(model, options);
  for (Proto* graph : graphs_of(model)) {
    make_dense(*graph);
    if (model.text(kModelProducer) == "pytorch") separate_merged_weights(*graph, options);
  }
  return model;
}

/// Makes the model take and give what `graph` does.
void bake_in(Proto& model, const CompileOptions& options, const Graph& graph, bool has_new_head) {
  Proto& main = model[kModelGraph];
  for (const auto& [name, tensor] : options.constants) {
    main.erase(kGraphInput, [&, &name = name](Proto& in) { return in.text(kValueName) == name; });
    erase_initializers(main, {name});
    add_initializer(model, name, tensor);
  }
  main.erase(kGraphInitializer,
             [&](Proto& tensor) { return options.inputs.contains(tensor.text(kTensorName)); });
  if (!options.inputs.empty()) main.erase(kGraphValueInfo);

  for (Proto* declared : main.all(kGraphInput)) {
    const auto input = std::ranges::find(graph.inputs, declared->text(kValueName), &Value::name);
    if (input != graph.inputs.end()) declare(*declared, input->type());
  }
  const bool has_changed = has_new_head || !options.dims.empty() || !options.inputs.empty();
  const std::vector<Proto*> outputs = main.all(kGraphOutput);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    Proto* tensor = (*outputs[i])[kValueType].find(kTypeTensor);
    if (has_changed || tensor == nullptr || tensor->find(kTypeShape) == nullptr)
      declare(*outputs[i], graph.outputs[i].value.type());
  }
}

/// Before version 4 of the format, each initialiser had to be an input as well.
void list_initializers_as_inputs(Proto& model) {
  if (model.integer(kModelIrVersion) >= 4) return;
  Proto& graph = model[kModelGraph];
  NameSet listed;
  for (Proto* input : graph.all(kGraphInput)) listed.insert(input->text(kValueName));
  for (Proto* initializer : graph.all(kGraphInitializer)) {
    if (listed.contains(initializer->text(kTensorName))) continue;
    const auto [name, read] = read_tensor(*initializer);
    const Tensor* tensor = std::get_if<Tensor>(&read);
    if (tensor == nullptr) continue;
    Proto& input = graph.add(kGraphInput, {});
    input.add(kValueName, name);
    declare(input, Type::of(tensor->dtype(), tensor->shape()));
  }
}

bool holds(const Proto& proto, const Tensor& elements) {
  const Initializer read = read_tensor(proto);
  const Tensor* tensor = std::get_if<Tensor>(&read.tensor);
  return tensor != nullptr && tensor->dtype() == elements.dtype() &&
         tensor->shape() == elements.shape() &&
         std::equal(tensor->bytes(), tensor->bytes() + tensor->byte_size(), elements.bytes());
}

void leave_out(Proto& model, const WeightNames& names, const Graph& graph) {
  std::map<std::string, std::vector<Proto*>> initializers;
  for (Proto* each : graphs_of(model)) {
    for (Proto* tensor : each->all(kGraphInitializer))
      initializers[tensor->text(kTensorName)].push_back(tensor);
  }
  WeightNames done;
  for (const Node* node : in_order_throughout(graph)) {
    if (!node->is(kWeight)) continue;
    const std::string& name = node->names[0];
    if (!names.contains(name) || !done.insert(name).second) continue;
    // A branch that is never taken may use the name for something else.
    std::vector<Proto*>& found = initializers[name];
    if (found.size() > 1)
      std::erase_if(found, [&](const Proto* tensor) { return !holds(*tensor, node->tensor); });
    if (found.empty()) fail("the weight {} is no initialiser of the model", quote(name));
    for (Proto* tensor : found) clear_elements(*tensor);
  }
}

}  // namespace

void inline_external_data(Proto& model, const std::optional<std::filesystem::path>& path) {
  ExternalData files(path);
  for (Proto* tensor : tensors_of(model)) {
    if (tensor->integer(kTensorLocation) == 0) continue;
    std::map<std::string, std::string> entries;
    for (Proto* entry : tensor->all(kTensorExternalData))
      entries.emplace(entry->text(kEntryKey), entry->text(kEntryValue));
    try {
      const SharedBytes bytes = files.find(entries);
      clear_elements(*tensor);
      tensor->add(kTensorRawData, bytes);
    } catch (const Error&) {
      continue;
    }
  }
}

Trainee import_for_training(const Source& source, const CompileOptions& options,
                            std::int64_t new_head, std::uint64_t seed,
                            const std::string& why_fixed) {
  if (new_head < 0) fail("a new head cannot have {} outputs", new_head);
  const Model model = source.parse();
  Trainee trainee{source.import(model, options), model.metadata, {}, {}};
  Restored restored;
  Proto edited = with_plain_weights(source, options, restored);
  if (new_head > 0) {
    Headed headed = with_context("cannot give the model a new head",
                                 [&] { return replace_head(edited, new_head, seed, options); });
    trainee = {std::move(headed.graph), headed.model.metadata, std::move(headed.weights), {}};
  } else if (restored.has_changed) {
    trainee.graph = source.import(parse_edited(edited), options);
  }
  trainee.notes = std::move(restored.notes);
  if (has_fixed_batch(trainee.graph, options)) {
    try {
      if (!why_fixed.empty()) throw Error(why_fixed);
      trainee.graph = free_batch(edited, trainee.graph, options);
      trainee.has_freed_batch = true;
    } catch (const Error& error) {
      trainee.why_fixed_batch = error.what();
    }
  }
  trainee.skeleton = [options, edited, new_head, graph = trainee.graph](const WeightNames& names) {
    Proto skeleton = edited;
    bake_in(skeleton, options, graph, new_head > 0);
    list_initializers_as_inputs(skeleton);
    leave_out(skeleton, names, graph);
    return skeleton.serialize();
  };
  return trainee;
}

}  // namespace spool::onnx

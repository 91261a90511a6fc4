#include "onnx/editing.hpp"

#include <algorithm>

#include "core/limits.hpp"
#include "onnx/parse.hpp"
#include "onnx/tensor_reader.hpp"
#include "onnx/tensor_writer.hpp"

namespace spool::onnx {
namespace {

constexpr Field kElementFields[] = {kTensorFloats,  kTensorInt32s,       kTensorStrings,
                                    kTensorInt64s,  kTensorRawData,      kTensorDoubles,
                                    kTensorUint64s, kTensorExternalData, kTensorLocation};

/// That field of each.
std::vector<Proto*> of_each(const std::vector<Proto*>& messages, Field field) {
  std::vector<Proto*> found;
  for (Proto* message : messages) std::ranges::copy(message->all(field), std::back_inserter(found));
  return found;
}

std::vector<Proto*> operator+(std::vector<Proto*> a, const std::vector<Proto*>& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

std::vector<Proto*> attributes_in_functions(Proto& model) {
  const std::vector<Proto*> functions = model.all(kModelFunction);
  return of_each(of_each(functions, kFunctionNode), kNodeAttribute) +
         of_each(functions, kFunctionAttribute);
}

/// The graphs, and then those within them.
std::vector<Proto*> with_inner(const std::vector<Proto*>& graphs, std::size_t depth = 0) {
  if (graphs.empty()) return {};
  check_limit(Limit::kNesting, depth, "a graph");
  const std::vector<Proto*> attributes = of_each(of_each(graphs, kGraphNode), kNodeAttribute);
  return graphs + with_inner(of_each(attributes, kAttributeGraph), depth + 1);
}

/// In one graph. What is left of `names` may belong to the graphs around it.
void prune_graph(Proto& graph, std::vector<std::string>& names) {
  std::map<std::string, int> reads;
  const std::vector<Proto*> graphs = with_inner({&graph});
  for (const Proto* input : of_each(of_each(graphs, kGraphNode), kNodeInput))
    ++reads[std::string(input->text())];
  for (Proto* output : of_each(graphs, kGraphOutput)) ++reads[output->text(kValueName)];
  std::map<std::string, Proto*> producers;
  for (Proto* node : graph.all(kGraphNode)) {
    for (const std::string& output : node->texts(kNodeOutput)) producers[output] = node;
  }

  std::set<const Proto*> dead;
  NameSet unread;
  const auto is_unread = [&](const std::string& name) { return name.empty() || reads[name] == 0; };
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i].empty() || !is_unread(names[i])) continue;
    unread.insert(names[i]);
    Proto* node = producers[names[i]];
    if (node == nullptr || !std::ranges::all_of(node->texts(kNodeOutput), is_unread)) continue;
    if (!dead.insert(node).second) continue;
    for (const std::string& input : node->texts(kNodeInput)) --reads[names.emplace_back(input)];
  }
  graph.erase(kGraphNode, [&](Proto& node) { return dead.contains(&node); });
  graph.erase(kGraphValueInfo, [&](Proto& info) { return unread.contains(info.text(kValueName)); });
  erase_initializers(graph, unread);
}

}  // namespace

std::vector<Proto*> graphs_of(Proto& model) {
  return with_inner({&model[kModelGraph]}) +
         with_inner(of_each(attributes_in_functions(model), kAttributeGraph));
}

std::vector<Proto*> tensors_of(Proto& model) {
  const std::vector<Proto*> graphs = graphs_of(model);
  const std::vector<Proto*> attributes =
      of_each(of_each(graphs, kGraphNode), kNodeAttribute) + attributes_in_functions(model);
  const std::vector<Proto*> sparse =
      of_each(graphs, kGraphSparseInitializer) + of_each(attributes, kAttributeSparseTensor);
  return of_each(graphs, kGraphInitializer) + of_each(attributes, kAttributeTensor) +
         of_each(sparse, kSparseValues) + of_each(sparse, kSparseIndices);
}

bool is_operator(Proto& node, std::string_view op_type) {
  const std::string domain = node.text(kNodeDomain);
  return node.text(kNodeOpType) == op_type && (domain.empty() || domain == "ai.onnx");
}

Proto make_node(const std::string& op_type, const std::vector<std::string>& inputs,
                const std::string& output) {
  Proto node;
  for (const std::string& input : inputs) node.add(kNodeInput, input);
  node.add(kNodeOutput, output);
  node.add(kNodeOpType, op_type);
  return node;
}

Proto make_attribute(const std::string& name, std::int64_t number) {
  constexpr std::int64_t kInt = 2;
  Proto attribute;
  attribute.add(kAttributeName, name);
  attribute.add(kAttributeInt, number);
  attribute.add(kAttributeType, kInt);
  return attribute;
}

std::vector<std::string> truncate(Proto& node, Field field, std::size_t count) {
  std::vector<std::string> erased;
  std::size_t seen = 0;
  node.erase(field, [&](Proto& name) {
    if (++seen > count) erased.emplace_back(name.text());
    return seen > count;
  });
  return erased;
}

Proto make_entry(const std::string& key, const std::string& value) {
  Proto entry;
  entry.add(kEntryKey, key);
  entry.add(kEntryValue, value);
  return entry;
}

void clear_elements(Proto& tensor) {
  for (const Field field : kElementFields) tensor.erase(field);
}

bool has_elements(Proto& tensor) {
  return std::ranges::any_of(kElementFields,
                             [&](Field field) { return tensor.find(field) != nullptr; });
}

void set_elements(Proto& tensor, const Tensor& elements) {
  clear_elements(tensor);
  const SharedBytes bytes{elements.storage(), {elements.bytes(), elements.byte_size()}};
  tensor.add(kTensorRawData,
             info(elements.dtype()).bits >= 8 ? Proto(bytes) : Proto(raw_data(elements)));
}

Proto make_tensor(const std::string& name, const Tensor& elements) {
  Proto tensor(tensor_proto(name, elements.dtype(), elements.shape()));
  set_elements(tensor, elements);
  return tensor;
}

Initializer read_tensor(Proto tensor) {
  const Proto raw = tensor[kTensorRawData];
  tensor.erase(kTensorRawData);
  try {
    return TensorReader(raw.bytes(), ExternalData()).dense(Message(tensor.serialize()), raw.text());
  } catch (const protozero::exception&) {
    return {tensor.text(kTensorName), Unsupported{"it is damaged"}};
  }
}

void add_initializer(Proto& model, const std::string& name, const Tensor& tensor) {
  model[kModelGraph].add(kGraphInitializer, make_tensor(name, tensor));
}

void erase_initializers(Proto& graph, const NameSet& names) {
  NameSet erased;
  const auto is_chosen = [&](Proto& tensor) {
    const std::string name = tensor.text(kTensorName);
    if (names.contains(name)) erased.insert(name);
    return names.contains(name);
  };
  graph.erase(kGraphInitializer, is_chosen);
  graph.erase(kGraphSparseInitializer,
              [&](Proto& sparse) { return is_chosen(sparse[kSparseValues]); });
  for (const Field field : {kGraphInput, kGraphValueInfo})
    graph.erase(field, [&](Proto& value) { return erased.contains(value.text(kValueName)); });
}

void prune(Proto& model, std::vector<std::string> names) {
  if (names.empty()) return;
  // From the inside out, since pruning a graph may erase those within it.
  std::vector<Proto*> graphs = graphs_of(model);
  std::ranges::reverse(graphs);
  for (Proto* graph : graphs) prune_graph(*graph, names);
}

void declare(Proto& value, const Type& type) {
  Proto& kind = value[kValueType];
  if (kind.size() > 0 && kind.find(kTypeTensor) == nullptr) return;  // An optional.
  kind[kTypeTensor][kTypeElement].become(dtype_to_onnx(type.dtype));
  Proto& shape = kind[kTypeTensor][kTypeShape];
  const bool is_new = shape.all(kShapeDim).size() != type.rank();
  if (is_new) shape.erase(kShapeDim);
  for (std::size_t axis = 0; axis < type.rank(); ++axis) {
    Proto& dim = is_new ? shape.add(kShapeDim, {}) : *shape.all(kShapeDim)[axis];
    const Size& size = type.axes[axis].size;
    if (!size.is_constant() && !is_new && dim.find(kDimValue) == nullptr) continue;
    dim.erase(kDimParam);
    dim.erase(kDimValue);
    if (size.is_constant()) dim.add(kDimValue, size.value());
    if (const std::optional<std::string> symbol = size.symbol_name()) dim.add(kDimParam, *symbol);
  }
}

Model parse_edited(Proto model) {
  std::vector<Initializer> initializers;
  model[kModelGraph].erase(kGraphInitializer, [&](Proto& tensor) {
    initializers.push_back(read_tensor(tensor));
    return true;
  });
  Model parsed = parse_model(Proto(model.serialize()).bytes());
  std::ranges::move(initializers, std::back_inserter(parsed.graph.initializers));
  return parsed;
}

}  // namespace spool::onnx

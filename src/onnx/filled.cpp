#include "onnx/filled.hpp"

#include "core/error.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"
#include "onnx/editing.hpp"

namespace spool::onnx {
namespace {

constexpr std::size_t kLargestFile = INT32_MAX;

/// In a graph or a function. Adds the values that may now be unread to `released`.
void stop_training(Proto& body, Field nodes, std::vector<std::string>& released) {
  for (Proto* node : body.all(nodes)) {
    if (is_operator(*node, "Dropout")) {
      for (const std::string& name : truncate(*node, kNodeInput, 1)) released.push_back(name);
    }
    if (!is_operator(*node, "BatchNormalization")) continue;
    node->erase(kNodeAttribute,
                [](Proto& attribute) { return attribute.text(kAttributeName) == "training_mode"; });
    // The further outputs are means and variances by turns, which are now those it is given.
    const std::vector<std::string> inputs = node->texts(kNodeInput);
    const std::vector<std::string> outputs = truncate(*node, kNodeOutput, 1);
    for (std::size_t i = 0; inputs.size() == 5 && i < outputs.size(); ++i) {
      if (outputs[i].empty()) continue;
      body.add(nodes, make_node("Identity", {inputs[3 + i % 2]}, outputs[i]), node);
      released.push_back(outputs[i]);
    }
  }
}

void fill(Proto& tensor, const NamedTensors& weights) {
  const std::string name = tensor.text(kTensorName);
  const Tensor* weight = weights.find(name);
  if (weight != nullptr) set_elements(tensor, *weight);
  // One that has no elements to begin with needs none.
  if (weight == nullptr && std::holds_alternative<Unsupported>(read_tensor(tensor).tensor))
    fail("the tape does not give the weight {}", quote(name));
}

/// Moves the larger tensors to a file. Each begins on a page, so that it can be mapped.
void move_tensors_out(Proto& model, const std::filesystem::path& path) {
  constexpr std::size_t kPage = 4096;
  static constexpr std::array<std::byte, kPage> kPadding{};
  std::vector<SharedBytes> owners;
  std::vector<std::span<const std::byte>> pieces;
  std::size_t offset = 0;
  for (Proto* tensor : tensors_of(model)) {
    const Proto* raw = tensor->find(kTensorRawData);
    if (raw == nullptr || raw->size() < kPage) continue;
    const std::span<const std::byte> bytes = owners.emplace_back(raw->bytes()).bytes;
    clear_elements(*tensor);
    tensor->add(kTensorExternalData, make_entry("location", path.filename().string()));
    tensor->add(kTensorExternalData, make_entry("offset", std::to_string(offset)));
    tensor->add(kTensorExternalData, make_entry("length", std::to_string(bytes.size())));
    tensor->add(kTensorLocation, std::int64_t{1});
    const std::size_t padded = ceil_div(bytes.size(), kPage) * kPage;
    pieces.insert(pieces.end(), {bytes, std::span(kPadding).first(padded - bytes.size())});
    offset += padded;
  }
  if (model.size() > kLargestFile)
    fail("even without its weights it takes {}, and ONNX allows 2 GiB", format_bytes(model.size()));
  write_file(path, pieces);
}

}  // namespace

Filled::Filled(const Tensor& skeleton, const NamedTensors& weights)
    : model_(SharedBytes{skeleton.storage(), {skeleton.bytes(), skeleton.byte_size()}}) {
  std::vector<std::string> released;
  for (Proto* function : model_.all(kModelFunction))
    stop_training(*function, kFunctionNode, released);
  for (Proto* graph : graphs_of(model_)) stop_training(*graph, kGraphNode, released);
  prune(model_, std::move(released));
  for (Proto* graph : graphs_of(model_)) {
    for (Proto* tensor : graph->all(kGraphInitializer)) {
      if (!has_elements(*tensor)) fill(*tensor, weights);
    }
  }
}

Model Filled::parse() const { return parse_edited(model_); }

void Filled::save(const std::filesystem::path& path,
                  const std::map<std::string, std::string>& metadata) const {
  Proto model = model_;
  model.erase(kModelMetadata, [&](Proto& entry) {
    const std::string key = entry.text(kEntryKey);
    return metadata.contains(key) || key.starts_with("spool.");
  });
  for (const auto& [key, value] : metadata) model.add(kModelMetadata, make_entry(key, value));
  if (model.size() > kLargestFile) move_tensors_out(model, path.string() + ".data");
  model.save(path);
}

}  // namespace spool::onnx

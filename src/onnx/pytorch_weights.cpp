#include "onnx/pytorch_weights.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace spool::onnx {
namespace {

std::string metadata(Proto& owner, Field field, std::string_view key) {
  for (Proto* entry : owner.all(field)) {
    if (entry->text(kEntryKey) == key) return entry->text(kEntryValue);
  }
  return "";
}

/// The pieces of a text that follow each `start`, up to any letter of `ends`.
std::vector<std::string> pieces(std::string_view text, std::string_view start, const char* ends) {
  std::vector<std::string> found;
  for (std::size_t at = text.find(start); at != text.npos; at = text.find(start)) {
    text.remove_prefix(at + start.size());
    found.emplace_back(text.substr(0, text.find_first_of(ends)));
    text.remove_prefix(std::min(found.back().size() + 1, text.size()));
  }
  return found;
}

/// Whether an exporter made the name up, for the result of folding.
bool is_folded(const std::string& name) {
  return name.starts_with("onnx::") || name.starts_with("val_");
}

/// The module that a node comes from, and a dot; or "". The newer exporter notes it. The older one
/// calls the node "/layer1/layer1.0/conv1/Conv", where a numbered module repeats the name of its
/// list.
std::string module_of(Proto& node) {
  const std::string scopes = metadata(node, kNodeMetadata, "pkg.torch.onnx.name_scopes");
  if (const std::vector<std::string> paths = pieces(scopes, "'", "'"); paths.size() > 2)
    return paths[paths.size() - 2] + ".";
  const std::string name = node.text(kNodeName);
  std::string path, outer;
  for (std::size_t at = 1, end = 0; name[0] == '/' && (end = name.find('/', at)) != name.npos;
       at = end + 1) {
    const std::string scope = name.substr(at, end - at) + ".";
    path += scope != outer && scope.starts_with(outer) ? scope.substr(outer.size()) : scope;
    outer = scope;
  }
  return path;
}

/// What PyTorch's layers call that input of a node.
const char* parameter_name(Proto& node, std::size_t input) {
  const bool is_recurrent =
      is_operator(node, "LSTM") || is_operator(node, "GRU") || is_operator(node, "RNN");
  if (is_recurrent && input < 3) return input == 1 ? "weight_ih" : "weight_hh";
  return input >= 2 || is_operator(node, "Add") ? "bias" : "weight";
}

/// Whether one matrix is the other transposed, and that is no accident of zeros or symmetry.
bool are_transposes(const Tensor& a, const Tensor& b) {
  if (a.rank() != 2 || a.dtype() != b.dtype() || b.shape() != Shape{a.shape()[1], a.shape()[0]})
    return false;
  const std::size_t size = byte_size(a.dtype());
  const auto rows = static_cast<std::size_t>(a.shape()[0]);
  const auto columns = static_cast<std::size_t>(a.shape()[1]);
  for (std::size_t i = 0; i < rows * columns; ++i) {
    const std::size_t mirrored = i % columns * rows + i / columns;
    if (std::memcmp(a.bytes() + i * size, b.bytes() + mirrored * size, size) != 0) return false;
  }
  return !std::equal(a.bytes(), a.bytes() + a.byte_size(), b.bytes());
}

class Restorer {
 public:
  Restorer(Proto& model, const CompileOptions& options)
      : model_(model), graph_(model[kModelGraph]) {
    for (Proto* tensor : graph_.all(kGraphInitializer)) {
      const auto [name, elements] = read_tensor(*tensor);
      const Tensor* floats = std::get_if<Tensor>(&elements);
      if (floats != nullptr && floats->rank() > 0 && is_float(floats->dtype()))
        weights_.emplace(name, *floats);
    }
    for (Proto* input : graph_.all(kGraphInput)) taken_.insert(input->text(kValueName));
    for (const auto& [name, tensor] : options.constants) weights_.erase(name);
    for (const auto& [name, type] : options.inputs) weights_.erase(name);
    for (Proto* tensor : tensors_of(model)) taken_.insert(tensor->text(kTensorName));
    for (Proto* graph : graphs_of(model)) {
      for (Proto* node : graph->all(kGraphNode)) {
        for (const std::string& output : node->texts(kNodeOutput)) taken_.insert(output);
      }
    }
    // Its lines are such as "p_fc_weight: PARAMETER target='fc.weight'".
    const std::string signature =
        metadata(graph_, kGraphMetadata, "pkg.torch.export.ExportedProgram.graph_signature");
    for (std::string_view rest = signature; !rest.empty();) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      rest.remove_prefix(std::min(line.size() + 1, rest.size()));
      for (const std::string& target : pieces(line, " target='", "'")) {
        targets_[std::string(line.substr(0, line.find(':')))] = target;
        is_parameter_[target] = line.find(": PARAMETER") != line.npos;
      }
    }
  }

  /// The newer exporter says what each initialiser is, or what it was folded from.
  void find_constants() {
    const auto is_parameter = [&](const std::string& name) {
      return is_parameter_.contains(name) && is_parameter_.at(name);
    };
    for (const auto& [name, trains] : is_parameter_) {
      if (!trains) result.notes.constants.insert(name);
    }
    if (targets_.empty()) return;
    for (Proto* info : graph_.all(kGraphValueInfo)) {
      const std::vector<std::string> sources =
          pieces(metadata(*info, kValueMetadata, "pkg.onnxscript.optimizer.folded_from"), "'", "'");
      const std::string name = info->text(kValueName);
      if (!sources.empty() && std::ranges::none_of(sources, is_parameter) && !is_parameter(name))
        result.notes.constants.insert(name);
      for (const std::string& source : sources) {
        if (is_parameter(source)) result.notes.module_names[name].insert(source);
      }
    }
  }

  /// It also keeps only the first of equal initialisers, but notes what each node was given.
  void part_merged() {
    std::map<std::string, std::map<std::string, std::vector<Proto*>>> readers;
    for (Proto* node : graph_.all(kGraphNode)) {
      std::vector<Proto*> inputs = node->all(kNodeInput);
      std::erase_if(inputs, [&](Proto* in) { return !weights_.contains(std::string(in->text())); });
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        const std::string name(inputs[i]->text());
        if (!is_parameter_.contains(name) && !is_operator(*node, "MatMul")) continue;
        if (const auto meant = meaning(*node, i, inputs.size()))
          readers[name][*meant].push_back(inputs[i]);
      }
    }
    for (auto& [name, by_meaning] : readers) {
      const bool is_own = is_parameter_.contains(name);
      const std::string kept = is_own ? name : by_meaning.begin()->first;
      if (!is_own && !kept.empty()) result.notes.module_names[name] = {kept};
      by_meaning.erase(kept);
      for (const auto& [meant, inputs] : by_meaning) {
        std::string copy = is_own && !meant.empty() ? meant : name;
        while (!taken_.insert(copy).second) copy += "_";
        add_initializer(model_, copy, weights_.at(name));
        for (Proto* input : inputs) input->become(copy);
        if (!meant.empty()) result.notes.module_names[copy] = {meant};
        if (meant.empty() || !is_parameter_.at(meant)) result.notes.constants.insert(copy);
        result.has_changed = true;
      }
    }
  }

  /// The older exporter folds a layer's weight once for each call, and then gives all but the first
  /// as identities, as it does for equal layers. But it calls the nodes "/fc/MatMul",
  /// "/fc_1/MatMul" and so on.
  void tie_repeated_calls() {
    std::map<std::string, std::string> originals;
    std::map<std::string, Proto*> nodes;
    for (Proto* node : graph_.all(kGraphNode)) {
      nodes[node->text(kNodeName)] = node;
      const std::string input = node->text(kNodeInput);
      if (is_operator(*node, "Identity") && weights_.contains(input))
        originals[node->text(kNodeOutput)] = input;
    }
    const auto original = [&](const std::string& name) {
      return originals.contains(name) ? originals.at(name) : name;
    };
    std::vector<std::string> released;
    for (const auto& [name, node] : nodes) {
      const std::size_t end = name.rfind('/');
      if (end == name.npos || end == 0) continue;
      const std::size_t suffix = name.find_last_not_of("0123456789", end - 1);
      if (suffix == name.npos || suffix + 1 == end || name[suffix] != '_') continue;
      const auto first = nodes.find(name.substr(0, suffix) + name.substr(end));
      if (first == nodes.end()) continue;
      const std::vector<std::string> firsts = first->second->texts(kNodeInput);
      const std::vector<Proto*> inputs = node->all(kNodeInput);
      for (std::size_t i = 0; i < std::min(inputs.size(), firsts.size()); ++i) {
        const std::string input(inputs[i]->text());
        if (!is_folded(input) || input == firsts[i] || original(input) != original(firsts[i]))
          continue;
        inputs[i]->become(firsts[i]);
        released.push_back(input);
      }
    }
    result.has_changed |= !released.empty();
    prune(model_, released);
  }

  /// What the file does not say of a folded weight, the module of the node that reads it does.
  void name_by_modules() {
    std::vector<Proto*> nodes;
    for (Proto* graph : graphs_of(model_))
      std::ranges::copy(graph->all(kGraphNode), std::back_inserter(nodes));
    // The bias that is added to a product has kept its name, which is the surest guide.
    std::map<std::pair<std::string, std::string>, std::string> stems;
    for (Proto* node : nodes) {
      const std::vector<std::string> inputs = node->texts(kNodeInput);
      if (is_operator(*node, "Add") && inputs.size() == 2 && inputs[0].ends_with("bias"))
        stems[{module_of(*node), inputs[1]}] = inputs[0].substr(0, inputs[0].rfind("bias"));
    }
    const auto stated = result.notes.module_names;
    for (Proto* node : nodes) {
      const std::vector<std::string> inputs = node->texts(kNodeInput);
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (!is_folded(inputs[i]) || stated.contains(inputs[i])) continue;
        std::string stem = module_of(*node);
        if (const auto found = stems.find({stem, node->text(kNodeOutput)}); found != stems.end())
          stem = found->second;
        if (!stem.empty())
          result.notes.module_names[inputs[i]].insert(stem + parameter_name(*node, i));
      }
    }
  }

  /// Both fold the transposition of a tied weight, such as a language model's last, into a copy.
  void tie_transposed_copies() {
    NameSet copies;
    for (Proto* node : graph_.all(kGraphNode)) {
      const std::string name = node->text(kNodeInput);
      if (is_operator(*node, "MatMul") && is_folded(name) && weights_.contains(name))
        copies.insert(name);
    }
    for (const std::string& name : copies) {
      const auto source = std::ranges::find_if(weights_, [&](const auto& other) {
        return are_transposes(other.second, weights_.at(name));
      });
      if (source == weights_.end()) continue;
      erase_initializers(graph_, {name});
      graph_.add(kGraphNode, make_node("Transpose", {source->first}, name),
                 graph_.all(kGraphNode).front());
      result.notes.module_names[source->first].merge(result.notes.module_names[name]);
      weights_.erase(name);
      result.has_changed = true;
    }
  }

  Restored result;

 private:
  /// The parameter or buffer that a node means by one of the `count` initialisers that it reads.
  /// "" for the ones and zeros that a norm gets if it has no weights.
  std::optional<std::string> meaning(Proto& node, std::size_t which, std::size_t count) const {
    const std::string call = metadata(node, kNodeMetadata, "pkg.torch.onnx.fx_node");
    std::vector<std::string> given;
    for (const std::string& argument : pieces(call, "%", " ,)]")) {
      if (targets_.contains(argument)) given.push_back(targets_.at(argument));
    }
    const bool is_of_groups =
        is_operator(node, "InstanceNormalization") && call.find("group_norm") != call.npos;
    if (is_of_groups) return "";
    if (given.empty())
      return call.find(", None") != call.npos && node.text(kNodeOpType).ends_with("Normalization")
                 ? std::optional<std::string>("")
                 : std::nullopt;
    if (given.size() == count) return given[which];
    if (given.size() < count) return which < given.size() ? given[which] : "";
    // A layer has become several nodes, of which the addition has the bias.
    if (count > 1 || given.size() > 2) return std::nullopt;
    return is_operator(node, "Add") ? given.back() : given.front();
  }

  Proto& model_;
  Proto& graph_;
  std::map<std::string, Tensor> weights_;
  NameSet taken_;
  std::map<std::string, std::string> targets_;  ///< The module's name for each placeholder.
  std::map<std::string, bool> is_parameter_;    ///< Of each of those names.
};

}  // namespace

Restored restore_parameters(Proto& model, const CompileOptions& options) {
  Restorer restorer(model, options);
  restorer.find_constants();
  restorer.part_merged();
  restorer.tie_repeated_calls();
  restorer.name_by_modules();
  restorer.tie_transposed_copies();
  return std::move(restorer.result);
}

}  // namespace spool::onnx

#include "compiler/evaluate.hpp"

#include <list>

#include "compiler/passes.hpp"
#include "compiler/pipeline.hpp"
#include "devices/registry.hpp"
#include "graph/fingerprint.hpp"
#include "ops/control.hpp"
#include "vm/machine.hpp"

namespace spool {
namespace {

bool is_stored(const Node& node) { return node.is_literal() || node.is(kGlobal); }

/// What `with_stored_as_inputs` takes.
std::vector<Tensor> stored_tensors(const Graph& graph) {
  std::optional<Tensor> this_call;
  std::vector<Tensor> tensors;
  for (const Node* node : in_order(graph)) {
    if (node->is(kInput))
      fail("{} is from a trace that has ended, or from none", ops::mention(node->result()));
    if (node->is(kGlobal) && node->names[0] == ops::kRandomCalls) {
      if (!this_call) this_call = Tensor::scalar(ops::next_random_call());
      tensors.push_back(*this_call);
    } else if (is_stored(*node)) {
      tensors.push_back(node->tensor);
    }
  }
  return tensors;
}

/// That spares copying them into the tape, and lets it serve other elements.
Graph with_stored_as_inputs(const Graph& graph) {
  Values inputs;
  std::set<std::string> names;
  Graph result = rewrite(graph, [&](const Node& node) -> Replacement {
    if (!is_stored(node)) return {};
    std::string name = node.names[0];
    while (name.empty() || !names.insert(name).second) name += fmt::format("#{}", inputs.size());
    return inputs.emplace_back(input(name, node.types[0]));
  });
  result.inputs = inputs;
  return result;
}

Graph with_constants_lifted(const Graph& graph) {
  const auto is_plain = [](const Node* node) { return node->bodies.empty(); };
  if (std::ranges::all_of(in_order(graph), is_plain)) return graph;
  return rewrite(graph, [&](const Node& node) -> Replacement {
    if (is_plain(&node)) return {};
    return ops::lift(node, [](const Value& value) { return value.node().is_literal(); });
  });
}

std::shared_ptr<const vm::Module> module_of(const Graph& lowered) {
  const NamedGraph function{"evaluate", lowered};
  return std::make_shared<vm::Module>(tape::serialize(generate({&function, 1})));
}

/// The machines that were last used. One that is running is not among them.
class Machines {
 public:
  struct Entry {
    std::uint64_t key;
    std::unique_ptr<vm::Machine> machine{};
    std::size_t bytes = 0;
  };

  /// Without a machine, if there is none for this key.
  Entry take(std::uint64_t key) {
    const std::lock_guard lock(mutex_);
    const auto found = places_.find(key);
    if (found == places_.end()) return {key};
    const auto place = found->second;
    places_.erase(found);
    Entry entry = std::move(*place);
    latest_first_.erase(place);
    bytes_ -= entry.bytes;
    return entry;
  }

  void keep(Entry entry) {
    entry.bytes = entry.machine->workspace_bytes();
    const std::lock_guard lock(mutex_);
    if (entry.bytes > kMostBytes || places_.contains(entry.key)) return;
    bytes_ += entry.bytes;
    latest_first_.push_front(std::move(entry));
    places_[latest_first_.front().key] = latest_first_.begin();
    while (places_.size() > kMost || bytes_ > kMostBytes) {
      bytes_ -= latest_first_.back().bytes;
      places_.erase(latest_first_.back().key);
      latest_first_.pop_back();
    }
  }

 private:
  static constexpr std::size_t kMost = 1024;
  static constexpr std::size_t kMostBytes = std::size_t{1} << 30;  ///< Of their temporaries.

  std::mutex mutex_;
  std::list<Entry> latest_first_;
  std::unordered_map<std::uint64_t, std::list<Entry>::iterator> places_;
  std::size_t bytes_ = 0;
};

}  // namespace

std::vector<Tensor> evaluate_once(const Values& values) {
  Graph graph;
  for (const Value& value : values) graph.outputs.push_back({"", value});
  graph = passes::fuse_maps(passes::lower_elementwise(passes::expand(graph)));
  return vm::Machine(module_of(with_stored_as_inputs(graph)), open_device("cpu", 1))
      .call(0, stored_tensors(graph));
}

std::vector<Tensor> evaluate(const Graph& graph, const std::string& device, std::size_t threads,
                             const std::map<std::string, vm::Import>& imports) {
  static auto& machines =
      *new Machines();  // Its threads must not be joined while the process ends.
  Graph lifted = with_constants_lifted(graph);
  lifted.assignments.clear();
  const std::vector<Tensor> arguments = stored_tensors(lifted);

  Machines::Entry entry = machines.take(mix(mix(fingerprint(lifted), device), threads));
  if (!entry.machine) {
    entry.machine = std::make_unique<vm::Machine>(
        module_of(lower(canonicalize(with_stored_as_inputs(lifted), {}), {})),
        open_device(device, threads));
  }
  const std::vector<tape::Signature>& wanted = entry.machine->module().program().imports;
  for (const tape::Signature& import : wanted) {
    if (imports.contains(import.name)) entry.machine->bind(import.name, imports.at(import.name));
  }
  std::vector<Tensor> results = entry.machine->call(0, arguments);
  for (const tape::Signature& import : wanted) entry.machine->bind(import.name, {});
  machines.keep(std::move(entry));
  return results;
}

}  // namespace spool

#include "compiler/evaluate.hpp"

#include <algorithm>
#include <array>
#include <mutex>
#include <unordered_set>

#include "compiler/passes.hpp"
#include "compiler/pipeline.hpp"
#include "core/recently_used.hpp"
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
  std::unordered_set<std::string> names;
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

/// The machines that were last used.
class Machines {
 public:
  /// Null if there is none for this key.
  std::unique_ptr<vm::Machine> take(std::uint64_t key) {
    const std::lock_guard lock(mutex_);
    return machines_.take(key).value_or(nullptr);
  }

  void keep(std::uint64_t key, std::unique_ptr<vm::Machine> machine) {
    const std::size_t bytes = machine->workspace_bytes();
    const std::lock_guard lock(mutex_);
    if (bytes <= kMostBytes) machines_.keep(key, std::move(machine), bytes);
  }

 private:
  static constexpr std::size_t kMost = 1024;
  static constexpr std::size_t kMostBytes = std::size_t{1} << 30;  ///< Of their temporaries.

  std::mutex mutex_;
  RecentlyUsed<std::uint64_t, std::unique_ptr<vm::Machine>> machines_{kMost, kMostBytes};
};

}  // namespace

std::vector<Tensor> evaluate_once(const Values& values) {
  const SharedWalks shared;
  Graph graph;
  for (const Value& value : values) graph.outputs.push_back({"", value});
  graph = passes::fuse_maps(passes::lower_elementwise(passes::expand(graph)));
  const std::vector<Tensor> arguments = stored_tensors(graph);
  return vm::Machine(module_of(with_stored_as_inputs(graph)), open_device("cpu", 1))
      .call(0, arguments);
}

std::vector<Tensor> evaluate(const Graph& graph, const std::string& device, std::size_t threads,
                             const std::map<std::string, vm::Import>& imports) {
  // Never destroyed: its threads must not be joined while the process ends.
  static auto& machines = *new Machines();
  const SharedWalks shared;
  Graph lifted = with_constants_lifted(graph);
  lifted.assignments.clear();
  const std::vector<Tensor> arguments = stored_tensors(lifted);

  const vm::Limits limits;  // A machine keeps those with which it was made.
  std::uint64_t key = mix(fingerprint(lifted), device);
  for (const std::uint64_t setting :
       std::array<std::uint64_t, 4>{threads, limits.memory, limits.call_depth, limits.steps})
    key = mix(key, setting);
  // It goes back only after a call that succeeds, so none is kept that a failure has touched.
  std::unique_ptr<vm::Machine> machine = machines.take(key);
  if (!machine) {
    const PassWatcher hidden(nullptr);  // An importer gets here in the midst of a compilation.
    machine = std::make_unique<vm::Machine>(
        module_of(lower(canonicalize(with_stored_as_inputs(lifted), {}), {})),
        open_device(device, threads), limits);
  }
  const std::vector<tape::Signature>& wanted = machine->module().program().imports;
  for (const tape::Signature& import : wanted) {
    if (imports.contains(import.name)) machine->bind(import.name, imports.at(import.name));
  }
  std::vector<Tensor> results = machine->call(0, arguments);
  for (const tape::Signature& import : wanted) machine->bind(import.name, {});
  machines.keep(key, std::move(machine));
  return results;
}

}  // namespace spool

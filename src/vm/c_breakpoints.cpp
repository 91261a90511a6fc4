// The C API for breakpoints, each of which is an observer.
#include <algorithm>

#include "core/forms.hpp"
#include "vm/c_guards.hpp"
#include "vm/handles.hpp"
#include "vm/names.hpp"

using spool::NamedTensors;
using spool::vm::guarded;
using spool::vm::Moment;
using spool::vm::required;

struct spool_stop {
  /// `asked` is the breakpoint's text.
  spool_stop(const Moment& moment, const std::string& asked) : now(moment) {
    for (std::size_t out = 0; out < now.depth(); ++out) {
      const spool::tape::Instruction& instruction = now.instruction(out);
      std::string_view operation = layout(instruction.opcode).name;
      std::string node;
      if (out == 0 && now.kernel() != nullptr) {
        operation = now.kernel()->primitive->name;
        // Of fused nodes, the one that was asked for, or else the one whose result is stored.
        const std::vector<std::string> nodes = spool::vm::nodes_of(*now.kernel());
        if (!nodes.empty()) node = std::ranges::count(nodes, asked) > 0 ? asked : nodes.back();
      }
      locations.push_back({now.function(out).signature.name.c_str(), now.offset(out),
                           texts.emplace_back(operation).c_str(),
                           texts.emplace_back(std::move(node)).c_str()});
    }
  }

  const Moment& now;
  std::deque<std::string> texts;
  std::vector<spool_location> locations;
};

namespace {

class Breakpoint final : public spool::vm::Observer {
 public:
  Breakpoint(const spool::tape::Program& program, std::string where, spool_break_fn function,
             void* context)
      : where_(std::move(where)),
        sites_(spool::vm::find_sites(program, where_)),
        function_(function),
        context_(context) {}

  const std::string& where() const { return where_; }

  bool keeps_values() const override { return true; }
  void before(const Moment& now) override { arrive(now); }
  void after(const Moment& now) override { arrive(now); }

 private:
  void arrive(const Moment& now) const {
    if (!sites_.contains(spool::vm::Site::of(now))) return;
    const spool_stop stop(now, where_);
    if (const char* message = function_(context_, &stop))
      spool::fail("breakpoint {}: {}", spool::quote(where_), message);
  }

  std::string where_;
  std::set<spool::vm::Site> sites_;
  spool_break_fn function_;
  void* context_;
};

/// Gives the caller copies of the tensors that `read` finds.
template <class Read>
spool_status give(const spool_stop* stop, spool_results** results, const Read& read) {
  return guarded([&] {
    *required(results, "the place for the results") = nullptr;
    const NamedTensors found = read(required(stop, "the stop")->now);
    std::vector<spool::Tensor> copies;
    for (const auto& [name, tensor] : found) copies.push_back(tensor.clone());
    *results = new spool_results(std::move(copies),
                                 [&](std::size_t i) -> std::string_view { return found[i].name; });
  });
}

/// What a launch reads through a view is not the value that its place is named for.
NamedTensors inputs_of(const Moment& now) {
  NamedTensors inputs = now.inputs();
  for (std::size_t i = 0; now.kernel() != nullptr && i < inputs.size(); ++i) {
    std::string& name = inputs[i].name;
    if (!now.instruction().tensors[i].view || name.empty()) continue;
    name = spool::HeldName{spool::HeldName::parse(name).name, spool::form::kRearranged}.text();
  }
  return inputs;
}

}  // namespace

spool_status spool_session_break(spool_session* session, const char* where, spool_break_fn function,
                                 void* context) {
  return guarded([&] {
    spool::vm::Machine& machine = required(session, "the session")->machine;
    machine.observe(std::make_shared<Breakpoint>(machine.module().program(),
                                                 required(where, "the place to stop"),
                                                 required(function, "the function"), context));
  });
}

spool_status spool_session_unbreak(spool_session* session, const char* where) {
  return guarded([&] {
    const auto is_meant = [&](const spool::vm::Observer& observer) {
      const auto* breakpoint = dynamic_cast<const Breakpoint*>(&observer);
      return breakpoint != nullptr && (where == nullptr || breakpoint->where() == where);
    };
    if (required(session, "the session")->machine.forget_observers(is_meant) == 0 &&
        where != nullptr)
      spool::fail("no breakpoint was set at {}", spool::quote(where));
  });
}

const spool_location* spool_stop_location(const spool_stop* stop, size_t frame) {
  return stop != nullptr && frame < stop->locations.size() ? &stop->locations[frame] : nullptr;
}

spool_status spool_stop_inputs(const spool_stop* stop, spool_results** results) {
  return give(stop, results, inputs_of);
}

spool_status spool_stop_results(const spool_stop* stop, spool_results** results) {
  return give(stop, results, [](const Moment& now) { return now.results(); });
}

spool_status spool_stop_value(const spool_stop* stop, const char* name, spool_results** results) {
  return give(stop, results, [&](const Moment& now) {
    return NamedTensors{{required(name, "the name"), spool::vm::find_tensor(now, name)}};
  });
}

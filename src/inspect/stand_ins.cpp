#include "inspect/stand_ins.hpp"

#include <algorithm>

#include "core/checked.hpp"
#include "core/nearest.hpp"
#include "vm/handles.hpp"

namespace spool {
namespace {

std::optional<std::int64_t> size_in_call(const Size& size, const tape::Signature& import,
                                         std::span<const Tensor> inputs) {
  if (size.is_constant()) return size.value();
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    for (std::size_t axis = 0; axis < inputs[input].rank(); ++axis) {
      if (import.inputs[input].type.axes[axis].size == size) return inputs[input].shape()[axis];
    }
  }
  return std::nullopt;
}

std::vector<Tensor> zeros_for(const tape::Signature& import, std::span<const Tensor> inputs,
                              const vm::Limits& limits) {
  std::vector<Tensor> tensors;
  std::size_t bytes = 0;
  for (const tape::Port& port : import.outputs) {
    Shape shape;
    // `host_call` names each size apart, though its result is most often shaped as an argument.
    const auto like = std::ranges::find(inputs, port.type.rank(), &Tensor::rank);
    for (const Size& size : port.type.sizes()) {
      const std::int64_t guess = like != inputs.end() ? like->shape()[shape.size()] : 1;
      shape.push_back(size_in_call(size, import, inputs).value_or(guess));
    }
    bytes = saturating_add(bytes, byte_size(port.type.dtype, shape));
    limits.check_memory(bytes, "its results");
    tensors.push_back(Tensor::zeros(port.type.dtype, shape));
  }
  return tensors;
}

/// Ends a call before its first instruction, by throwing all its inputs.
struct InputTaker final : vm::Observer {
  struct Taken {
    NamedTensors inputs;
  };

  void before(const vm::Moment& now) override {
    NamedTensors inputs;
    for (const tape::Port& port : now.function().signature.inputs) {
      const auto index = static_cast<std::uint32_t>(inputs.size());
      inputs.push_back({port.name, now.read({tape::Place::Space::kRegister, index}).value()});
    }
    throw Taken{std::move(inputs)};
  }
};

}  // namespace

std::uint64_t trial_steps() { return std::min<std::uint64_t>(10'000'000, limit_of(Limit::kSteps)); }

void bind_zeros(vm::Machine& machine) {
  for (const tape::Signature& import : machine.module().program().imports) {
    machine.bind(import.name, [&import, limits = machine.limits()](auto inputs) {
      return zeros_for(import, inputs, limits);
    });
  }
}

std::set<std::string> state_inputs(const Tape& tape, const vm::Links& patterns) {
  if (patterns.empty()) return {};
  const Session session(tape, {.device = "reference", .state = patterns});
  std::set<std::string> names;
  for (const auto& [output, input] : session.handle()->feedback.links()) names.insert(input);
  return names;
}

NamedTensors first_state(const Tape& tape, const std::string& function, const NamedTensors& inputs,
                         const vm::Links& patterns) {
  if (patterns.empty()) return {};
  const Session session(tape, {.device = "reference", .state = patterns});
  vm::Machine& machine = session.handle()->machine;
  vm::Feedback& feedback = session.handle()->feedback;
  const std::size_t index = machine.module().find_function(function);
  std::vector<std::optional<Tensor>> given;
  for (const tape::Port& port : machine.module().program().functions[index].signature.inputs) {
    const Tensor* tensor = inputs.find(port.name);
    if (tensor == nullptr && !feedback.gives(port.name)) return {};
    given.push_back(tensor != nullptr ? std::optional(*tensor) : std::nullopt);
  }

  bind_zeros(machine);
  NamedTensors state;
  try {
    InputTaker taker;
    feedback.call(index, given, {}, &taker);
  } catch (const InputTaker::Taken& taken) {
    for (const auto& [name, tensor] : taken.inputs) {
      if (inputs.find(name) == nullptr) state.push_back({name, tensor.clone()});
    }
  }
  return state;
}

void refuse_unknown_inputs(const NamedTensors& inputs, std::span<const tape::Port> ports) {
  std::vector<std::string> names;
  for (const tape::Port& port : ports) names.push_back(port.name);
  for (const auto& [name, tensor] : inputs) {
    if (std::ranges::count(names, name) == 0)
      fail("there is no input {}; {}", quote(name), nearest_names(name, names));
  }
}

std::vector<Tensor> in_port_order(const tape::Signature& signature, const NamedTensors& inputs) {
  refuse_unknown_inputs(inputs, signature.inputs);
  std::vector<Tensor> tensors;
  for (const tape::Port& port : signature.inputs) {
    const Tensor* tensor = inputs.find(port.name);
    if (tensor == nullptr) fail("input {} ({}) is missing", quote(port.name), port.type);
    tensors.push_back(*tensor);
  }
  return tensors;
}

}  // namespace spool

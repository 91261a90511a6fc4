#include "inspect/stand_ins.hpp"

#include <algorithm>

#include "core/nearest.hpp"

namespace spool {
namespace {

std::optional<std::int64_t> settle(const Size& size, const tape::Signature& import,
                                   std::span<const Tensor> inputs) {
  if (size.is_constant()) return size.value();
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    for (std::size_t axis = 0; axis < inputs[input].rank(); ++axis) {
      if (import.inputs[input].type.axes[axis].size == size) return inputs[input].shape()[axis];
    }
  }
  return std::nullopt;
}

std::vector<Tensor> zeros_for(const tape::Signature& import, std::span<const Tensor> inputs) {
  std::vector<Tensor> tensors;
  for (const tape::Port& port : import.outputs) {
    Shape shape;
    // `host_call` names each size apart, though its result is most often shaped as an argument.
    const auto like = std::ranges::find(inputs, port.type.rank(), &Tensor::rank);
    for (const Size& size : port.type.sizes()) {
      const std::int64_t guess = like != inputs.end() ? like->shape()[shape.size()] : 1;
      shape.push_back(settle(size, import, inputs).value_or(guess));
    }
    tensors.push_back(Tensor::zeros(port.type.dtype, shape));
  }
  return tensors;
}

}  // namespace

void bind_zeros(vm::Machine& machine) {
  for (const tape::Signature& import : machine.module().program().imports)
    machine.bind(import.name, [&import](auto inputs) { return zeros_for(import, inputs); });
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

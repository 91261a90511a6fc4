#include "vm/observer.hpp"

namespace spool::vm {

using Space = tape::Place::Space;

Tensor made_dense(const Tensor& whole, const View& view) {
  check_limit(Limit::kMemory, byte_size(whole.dtype(), view.sizes), "a copy of the operand");
  Tensor dense = Tensor::uninitialized(whole.dtype(), view.sizes);
  const TensorRef from{whole.dtype(), view, whole.bytes()};
  const TensorRef to{dense.dtype(), View::dense(view.sizes), dense.bytes()};
  primitives::kCopy.reference({{}, {&from, 1}, {}, {&to, 1}});
  return dense;
}

Moment::Moment(State& state, const std::deque<Frame>& frames, std::size_t depth)
    : state_(state), frames_(frames), depth_(depth), offset_(frames[depth - 1].at) {
  for (const tape::TensorOperand& operand : instruction().tensors)
    operands_.push_back(held(operand.place, 0));
}

const Kernel* Moment::kernel() const {
  if (instruction().opcode != tape::Opcode::kLaunch) return nullptr;
  return &program().kernels[instruction().target];
}

DeviceTensor Moment::held(tape::Place place, std::size_t out) const {
  if (place.space == Space::kRegister) return frame(out).tensors[place.index];
  return (place.space == Space::kGlobal ? state_.globals : state_.constants)[place.index];
}

std::optional<Tensor> Moment::read(tape::Place place, std::size_t out) const {
  if (place.space == Space::kConstant) return program().constants[place.index].tensor();
  const DeviceTensor tensor = held(place, out);
  if (tensor.buffer != nullptr) return device().download(tensor);
  // A caller's empty input may have no memory at all.
  const bool is_empty = !tensor.shape.empty() && element_count(tensor.shape) == 0;
  return is_empty ? std::optional(Tensor::zeros(tensor.dtype, tensor.shape)) : std::nullopt;
}

NamedTensors Moment::inputs() const {
  NamedTensors all;
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    const auto& [place, view] = instruction().tensors[i];
    const tape::Register declared = program().declared(function(), place);
    if (declared.is_list) continue;
    Tensor tensor = device().download(operands_[i]);
    if (view) tensor = made_dense(tensor, bounded(frame()[*view], tensor.count()));
    all.push_back({declared.name, std::move(tensor)});
  }
  return all;
}

NamedTensors Moment::results() const {
  NamedTensors all;
  if (!has_run_) return all;
  for (const tape::Place place : instruction().tensor_results) {
    const tape::Register declared = program().declared(function(), place);
    if (!declared.is_list) all.push_back({declared.name, device().download(held(place, 0))});
  }
  return all;
}

}  // namespace spool::vm

#include "devices/cpu/planning.hpp"

#include "devices/cpu/strided_copy.hpp"

namespace spool::cpu {

View Planning::view(std::size_t input) const {
  View seen = step.launch.inputs[input].view;
  seen.offset = 0;
  return seen;
}

const float* Planning::constant(std::size_t input) const {
  const bool is_whole = step.launch.inputs[input].view == View::dense(slot(input).shape);
  return is_whole && slot(input).role == Slot::Role::kConstant
             ? static_cast<const float*>(slot(input).constant)
             : nullptr;
}

std::optional<std::int64_t> Planning::recurring_floats(std::size_t input) const {
  constexpr std::size_t kMostSlots = 64;
  if (slots_.size() > kMostSlots) return std::nullopt;
  std::size_t bytes = 0;
  for (const Slot& each : slots_)
    bytes += each.role == Slot::Role::kConstant || &each == &slot(input) ? each.bytes() : 0;
  return bytes / sizeof(float);
}

void Planning::make_dense(std::size_t input) {
  if (view(input).is_dense()) {
    step.launch.inputs[input].view.strides = View::dense(shape(input)).strides;
  } else {
    replace(input, shape(input), copy_body(engine, slot(input).dtype, view(input)));
  }
}

void Planning::pad(std::size_t input, const Shape& before, const Shape& padded) {
  if (padded == shape(input)) return make_dense(input);
  View interior = View::dense(padded);
  interior.offset = interior.at(before);
  interior.sizes = shape(input);
  replace(input, padded,
          pad_body(engine, slot(input).dtype, view(input), padded, interior, Scalar()));
}

void Planning::replace(std::size_t input, const Shape& new_shape, Body body) {
  const Slot made{Slot::Role::kTemporary, slot(input).dtype, new_shape};
  slots_.push_back(made);
  SlotView& operand = step.launch.inputs[input];
  const RunLaunch part{step.launch.kernel, {operand}, {}, {slots_.size() - 1}};
  steps_.push_back({{part}, std::move(body), /*launches=*/0});
  operand = {slots_.size() - 1, View::dense(new_shape)};
}

}  // namespace spool::cpu

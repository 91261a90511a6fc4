#pragma once

#include <functional>

#include "core/text.hpp"
#include "devices/device.hpp"
#include "vm/limits.hpp"
#include "vm/list.hpp"
#include "vm/module.hpp"

namespace spool::vm {

/// The host's side of an import. What it returns must own its memory.
using Import = std::function<std::vector<Tensor>(std::span<const Tensor>)>;

/// What all the calls of one session share.
struct State {
  std::shared_ptr<const Module> module;
  std::unique_ptr<Device> device;
  Limits limits;
  std::vector<DeviceTensor> constants{};  ///< Each is empty until a function that reads it runs.
  std::vector<DeviceTensor> globals{};
  std::vector<Import> imports{};
};

/// The registers of one running function.
struct Frame {
  std::size_t function = 0;
  std::size_t at = 0;  ///< The instruction that is running.
  std::vector<DeviceTensor> tensors;
  std::vector<List> lists;  ///< Numbered as the tensors are; empty if the function has none.
  std::vector<std::int64_t> integers;

  /// Of the registers themselves, without what they hold.
  std::size_t bytes() const {
    return tensors.capacity() * sizeof(DeviceTensor) + lists.capacity() * sizeof(List) +
           integers.capacity() * sizeof(std::int64_t);
  }

  std::int64_t operator[](const tape::Int& integer) const {
    return integer.is_register ? integers[static_cast<std::size_t>(integer.value)] : integer.value;
  }

  /// Nothing has bounded it yet.
  View operator[](const tape::ViewOperand& operand) const {
    View view{(*this)[operand.offset], {}, {}};
    for (const tape::Int& size : operand.sizes) view.sizes.push_back((*this)[size]);
    for (const tape::Int& stride : operand.strides) view.strides.push_back((*this)[stride]);
    return view;
  }
};

inline DeviceTensor& tensor_at(State& state, Frame& frame, tape::Place place) {
  if (place.space == tape::Place::Space::kRegister) return frame.tensors[place.index];
  return (place.space == tape::Place::Space::kConstant ? state.constants
                                                       : state.globals)[place.index];
}

}  // namespace spool::vm

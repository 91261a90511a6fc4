#include "tape/program.hpp"

#include <cstring>

namespace spool::tape {

Stored Stored::of(std::string name, const Tensor& tensor) {
  const std::size_t element = byte_size(tensor.dtype());
  const bool uniform = tensor.count() > 1 && std::memcmp(tensor.bytes(), tensor.bytes() + element,
                                                         tensor.byte_size() - element) == 0;
  return {std::move(name), tensor.shape(),
          uniform ? Tensor(tensor.dtype(), {}, tensor.storage()) : tensor};
}

Tensor Stored::tensor() const {
  if (!is_splat()) return elements;
  Tensor whole = Tensor::uninitialized(dtype(), shape);
  for (std::size_t at = 0; at < whole.byte_size(); at += elements.byte_size()) {
    std::memcpy(whole.mutable_bytes() + at, elements.bytes(), elements.byte_size());
  }
  return whole;
}

std::set<std::size_t> jump_targets(const Function& function) {
  std::set<std::size_t> targets;
  for (const Instruction& instruction : function.code) {
    if (layout(instruction.opcode).target == Target::kInstruction) {
      targets.insert(instruction.target);
    }
  }
  return targets;
}

Register Program::declared(const Function& function, Place place, std::size_t longest) const {
  if (place.space == Place::Space::kRegister) {
    const auto& [dtype, rank, name, is_list] = function.registers[place.index];
    return {dtype, rank, name.substr(0, longest), is_list};
  }
  const Stored& stored =
      (place.space == Place::Space::kConstant ? constants : globals)[place.index];
  return {stored.dtype(), stored.shape.size(), stored.name.substr(0, longest)};
}

}  // namespace spool::tape

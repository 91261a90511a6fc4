// Where in a function a NaN is final. It is not if only maps and moves lie between it and a
// `select` or a comparison. The steps of an expression are judged as registers are, so that the
// answer does not depend on what was fused.
#pragma once

#include "tape/program.hpp"

namespace spool::vm {

class Exposure {
 public:
  /// A step whose NaN would be final, and the step that would turn it into a number, as a cast to
  /// an integer does. No result would show it.
  struct Hidden {
    std::uint16_t step;
    std::uint16_t reader;
  };

  /// With `outputs`, the function's other results count as read by nobody.
  Exposure(const tape::Program& program, const tape::Function& function,
           const std::vector<std::string>& outputs);

  bool has(tape::Place place) const {
    return place.space != tape::Place::Space::kRegister || registers_[place.index];
  }
  /// In the expression of the launch at that offset, in order.
  const std::vector<Hidden>& hidden(std::size_t offset) const { return hidden_[offset]; }

 private:
  void expose(tape::Place place);
  void add_launch(const Kernel& kernel, const tape::Instruction& launch, std::size_t offset);

  std::vector<bool> registers_;
  std::vector<std::vector<Hidden>> hidden_;
};

}  // namespace spool::vm

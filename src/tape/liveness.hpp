// Which registers may still be read. The integer ones are numbered on from the tensor ones.
#pragma once

#include <functional>

#include "tape/program.hpp"
#include "tape/register_set.hpp"

namespace spool::tape {

template <class Visit>
void for_each_read(const Function& function, const Instruction& instruction, Visit visit) {
  for (const auto& [place, view] : instruction.tensors) {
    if (place.space == Place::Space::kRegister) visit(std::size_t{place.index});
  }
  for_each_integer(instruction, [&](const Int& integer) {
    if (integer.is_register)
      visit(function.registers.size() + static_cast<std::size_t>(integer.value));
  });
}

template <class Visit>
void for_each_written(const Function& function, const Instruction& instruction, Visit visit) {
  for (const Place& place : instruction.tensor_results) {
    if (place.space == Place::Space::kRegister) visit(std::size_t{place.index});
  }
  for (const std::uint32_t index : instruction.integer_results)
    visit(function.registers.size() + index);
}

/// For each instruction, the tensor registers that can be let go when control arrives there.
using Releases = std::vector<std::vector<std::uint32_t>>;

struct Liveness {
  RegisterSet at_entry;
  /// Of the registers that one way out of a branch needs and the other does not.
  Releases releases;
};

/// Calls `visit`, if there is one, for each instruction from the last to the first, with the
/// registers that may still be read after it. The function's registers and jumps must be in range,
/// and its last instruction must not fall through. Refuses one that would take too long to analyse.
Liveness trace_liveness(const Function& function,
                        const std::function<void(std::size_t, const RegisterSet&)>& visit = {});

}  // namespace spool::tape

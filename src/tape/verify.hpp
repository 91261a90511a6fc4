#pragma once

#include "tape/program.hpp"

namespace spool::tape {

/// Where the verifier is, and so, after a refusal, where the fault is. It points into the program.
struct Site {
  const Function* function = nullptr;
  const Instruction* instruction = nullptr;
  /// The register that the instruction may read before it is written, if that is the fault. The
  /// integer ones are counted on from the tensor ones.
  std::optional<std::size_t> unwritten{};
};

/// Refuses a program unless every index is in range, every register is written before it is read,
/// no path runs off the end of a function, and all element types, ranks, counts, attributes and
/// expressions agree. So the interpreter checks none of those again. Sizes are left to run time,
/// and nothing is said about whether the program ends or how much memory it needs.
/// The instructions must match their layouts, as those from `decode` do.
void verify(const Program& program);
void verify(const Program& program, Site& site);

/// The element types and ranks of what a kernel gives. Runs its shape rule with every size unknown,
/// which refuses all that does not fit but the sizes.
std::vector<Register> launch_results(const Kernel& kernel, std::span<const Register> operands,
                                     std::size_t integers);

}  // namespace spool::tape

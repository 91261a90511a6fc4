// What a user's words mean in a tape: where a breakpoint stops, and which tensor has a name.
//
// A register or a constant with a plain name holds just that value of the model. One that holds
// another form of it says so, as in "x (channels last)" or "w (packed)": see core/forms.hpp.
#pragma once

#include "vm/observer.hpp"

namespace spool::vm {

/// An instruction to stop at.
struct Site {
  std::size_t function = 0;
  std::size_t offset = 0;
  bool is_after = false;  ///< Otherwise, before it runs.

  /// The site that an observer's `before` or `after` is at.
  static Site of(const Moment& now) { return {now.frame().function, now.offset(), now.has_run()}; }

  auto operator<=>(const Site&) const = default;
};

/// Where the breakpoint with this text stops. It is the first of these that fits:
/// - a node: after its last launch in each function, though it be one step of a fused expression;
/// - a value: after the instruction that writes it, or for an input, before the function's first;
/// - a function: before its first instruction;
/// - "function:offset": before that instruction;
/// - a pattern with `*`: as each node, and each value but an input, that matches.
/// Never empty. The refusal gives the nearest names, and says why a node may have no launch.
std::set<Site> find_sites(const tape::Program& program, std::string_view where);

/// The nodes of the model that a launch does work for, each once, in the order of that work. So
/// its result is the last one's.
std::vector<std::string> nodes_of(const Kernel& kernel);

/// A register that a loop carries is named for the loop's result, which it is only at the end. This
/// is what to put after that name at an offset: " (so far)" inside the loop, and otherwise nothing.
std::string_view loop_remark(const tape::Function& function, std::size_t offset, tape::Place place);

/// The value with this name, in the model's own layout: an input, a register or a result of a
/// running function, from frame `out` outward, and then a global or a constant. As `Moment::read`,
/// it must not be written. The refusal tells a value that is not computed yet, or is a list, or was
/// optimised away, from a mistyped name, for which it gives the nearest.
Tensor find_tensor(const Moment& now, std::string_view name, std::size_t out = 0);

/// For completion. Each list is sorted, and has no name twice.
/// The nodes, values and functions that `find_sites` takes.
std::vector<std::string> site_names(const tape::Program& program);
/// Those that `find_tensor` takes at some moment.
std::vector<std::string> tensor_names(const tape::Program& program);

}  // namespace spool::vm

#include "tape/liveness.hpp"

#include <unordered_map>

#include "core/error.hpp"
#include "core/limits.hpp"

namespace spool::tape {
namespace {

/// Of the sets at all the jumps and their targets, which is what one sweep handles.
constexpr std::size_t kMaxWords = std::size_t{1} << 23;
constexpr std::size_t kReleasesPerInstruction = 16;

class Tracer {
 public:
  explicit Tracer(const Function& function) : function_(function) {
    for (const std::size_t target : jump_targets(function)) entries_[target];
  }

  bool has_jumps() const { return !entries_.empty(); }

  /// Walks the code backward, and returns whether it learnt anything about a target.
  template <class Branch, class Visit>
  bool sweep(Branch at_branch, Visit visit) {
    bool has_learnt = false;
    std::size_t words = 0;
    live = {};
    for (std::size_t at = function_.code.size(); at-- > 0;) {
      const Instruction& instruction = function_.code[at];
      const Layout& operands = layout(instruction.opcode);
      if (!operands.falls_through) live = {};
      if (operands.target == Target::kInstruction) {
        const RegisterSet& there = entries_.at(instruction.target);
        if (operands.falls_through) at_branch(at, there);
        live.unite(there);
        words += live.words();
      }
      visit(at);
      for_each_written(function_, instruction, [&](std::size_t each) { live.remove(each); });
      for_each_read(function_, instruction, [&](std::size_t each) { live.add(each); });
      if (const auto entry = entries_.find(at); entry != entries_.end()) {
        has_learnt |= entry->second.unite(live);
        words += live.words();
      }
      if (words > kMaxWords) fail("it has too many jumps and registers to analyse");
    }
    return has_learnt;
  }

  RegisterSet live;  ///< Where the sweep has got to.

 private:
  const Function& function_;
  std::unordered_map<std::size_t, RegisterSet> entries_;  ///< What is live at each target.
};

}  // namespace

Liveness trace_liveness(const Function& function,
                        const std::function<void(std::size_t, const RegisterSet&)>& visit) {
  Tracer tracer(function);
  const auto pass_by = [](const auto&...) {};
  // The first sweep learns all that no loop carries, and each further one gets through a level.
  for (std::size_t level = 0; tracer.has_jumps() && tracer.sweep(pass_by, pass_by); ++level)
    check_limit(Limit::kNesting, level, "a loop");
  Releases releases(function.code.size());
  // They only spare memory, so those that would outgrow the code are left for the function's end.
  std::size_t room = kReleasesPerInstruction * function.code.size();
  const auto release = [&](std::size_t at, const std::vector<std::size_t>& registers) {
    room -= std::min(room, registers.size());
    for (const std::size_t each : registers) {
      if (each < function.registers.size())
        releases[at].push_back(static_cast<std::uint32_t>(each));
    }
  };
  tracer.sweep(
      [&](std::size_t at, const RegisterSet& there) {
        if (room == 0) return;
        release(at + 1, there.without(tracer.live));
        release(function.code[at].target, tracer.live.without(there));
      },
      [&](std::size_t at) {
        if (visit) visit(at, tracer.live);
      });
  return {std::move(tracer.live), std::move(releases)};
}

}  // namespace spool::tape

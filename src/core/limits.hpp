// The bounds on what a file or a call may ask for. docs/limits.md says what each counts.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace spool {

enum class Limit : std::uint8_t {
  kRank,
  kNesting,
  kNodes,
  kDecompressedSize,
  kMemory,
  kCallDepth,
  kSteps,
};

/// "max_rank" and the rest, in the order of `Limit`.
std::span<const char* const> limit_names();
/// Refuses an unknown name, and lists those there are.
Limit find_limit(std::string_view name);

/// The process's own. Any thread may read or set it.
std::uint64_t limit_of(Limit limit);
/// 0 restores the default. Refuses more than the code can bear.
void set_limit(Limit limit, std::uint64_t value);

/// "`what` has 13 axes, and max_rank is 12", in the words that suit the limit.
[[noreturn]] void refuse_excess(Limit limit, std::uint64_t amount, std::uint64_t most,
                                std::string_view what);

/// "`what` passed max_steps, 100", where the whole amount is not known.
[[noreturn]] void refuse_passing(Limit limit, std::uint64_t most, std::string_view what);

/// Refuses an amount that is above the process's limit.
inline void check_limit(Limit limit, std::uint64_t amount, std::string_view what) {
  if (const std::uint64_t most = limit_of(limit); amount > most)
    refuse_excess(limit, amount, most, what);
}

}  // namespace spool

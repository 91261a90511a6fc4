#include "core/limits.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include "core/error.hpp"
#include "core/resources.hpp"
#include "core/text.hpp"

namespace spool {
namespace {

struct LimitInfo {
  const char* name;
  const char* excess;  ///< Follows what passed the limit, with a place for the amount.
  bool counts_bytes;
  std::uint64_t initial;  ///< 0 stands for the memory that the process may use.
  std::uint64_t ceiling = UINT64_MAX;
};

/// Indexed by `Limit`. Each level of nesting takes some of the host's stack, hence that ceiling.
constexpr std::array<LimitInfo, 7> kLimits{{
    {"max_rank", "has {} axes", false, kMaxRank, kMaxRank},
    {"max_nesting", "is nested {} deep", false, 64, 256},
    {"max_nodes", "has {} nodes", false, 2'000'000},
    {"max_decompressed_size", "would take {} once decompressed", true, std::uint64_t{8} << 30},
    {"max_memory", "would take {}", true, 0},
    {"max_call_depth", "is {} calls deep", false, 1024},
    {"max_steps", "would take {} steps", false, UINT64_MAX},
}};

std::array<std::atomic<std::uint64_t>, kLimits.size()> chosen_limits{};

const LimitInfo& info(Limit limit) { return kLimits[static_cast<std::size_t>(limit)]; }

}  // namespace

std::span<const char* const> limit_names() {
  static constexpr auto kNames = [] {
    std::array<const char*, kLimits.size()> names{};
    std::ranges::transform(kLimits, names.begin(), &LimitInfo::name);
    return names;
  }();
  return kNames;
}

Limit find_limit(std::string_view name) {
  const auto found = std::ranges::find(kLimits, name, &LimitInfo::name);
  if (found == kLimits.end())
    fail("there is no limit {}; the limits are {}", quote(name), join(kLimits, &LimitInfo::name));
  return static_cast<Limit>(found - kLimits.begin());
}

std::uint64_t limit_of(Limit limit) {
  if (const std::uint64_t chosen = chosen_limits[static_cast<std::size_t>(limit)]; chosen != 0)
    return chosen;
  return info(limit).initial != 0 ? info(limit).initial : usable_memory();
}

void set_limit(Limit limit, std::uint64_t value) {
  if (value > info(limit).ceiling)
    fail("{} may be at most {}, not {}", info(limit).name, info(limit).ceiling, value);
  chosen_limits[static_cast<std::size_t>(limit)] = value;
}

void refuse_excess(Limit limit, std::uint64_t amount, std::uint64_t most, std::string_view what) {
  const auto text = [&](std::uint64_t number) {
    if (!info(limit).counts_bytes) return std::to_string(number);
    return format_bytes(amount) != format_bytes(most) ? format_bytes(number)
                                                      : fmt::format("{} B", number);
  };
  throw LimitExceeded(fmt::format("{} {}, and {} is {}", what,
                                  fmt::format(fmt::runtime(info(limit).excess), text(amount)),
                                  info(limit).name, text(most)));
}

void refuse_passing(Limit limit, std::uint64_t most, std::string_view what) {
  throw LimitExceeded(fmt::format("{} passed {}, {}", what, info(limit).name, most));
}

}  // namespace spool

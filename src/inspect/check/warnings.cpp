#include "inspect/check/warnings.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/statistics.hpp"
#include "core/text.hpp"

namespace spool::check {
namespace {

template <class Show>
std::string first_few(std::span<const std::string> items, Show show) {
  constexpr std::size_t kListed = 4;
  const std::string text = join(items.first(std::min(items.size(), kListed)), show);
  return items.size() > kListed ? fmt::format("{} and {} more", text, items.size() - kListed)
                                : text;
}

}  // namespace

std::optional<std::string> warn_of_nans(const std::string& function, const NamedTensors& results) {
  std::vector<std::string> found;
  for (const auto& [name, tensor] : results) {
    if (const std::int64_t nans = Statistics(tensor).nans; nans > 0)
      found.push_back(fmt::format("{} ({} of {})", quote(name), nans, tensor.count()));
  }
  if (found.empty()) return {};
  return fmt::format(
      "{} gives NaN in {}, and a NaN agrees with any other. `spool run --trap-nan` finds the "
      "first.",
      quote(function), first_few(found, std::identity()));
}

std::optional<std::string> warn_of_unreached(const std::string& function,
                                             std::span<const std::string> nodes) {
  if (nodes.empty()) return {};
  return fmt::format(
      "On these inputs a branch or a loop of {} never ran, which leaves {} unchecked.",
      quote(function), first_few(nodes, quote));
}

}  // namespace spool::check

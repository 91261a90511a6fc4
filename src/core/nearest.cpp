#include "core/nearest.hpp"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "core/text.hpp"

namespace spool {

bool matches(std::string_view pattern, std::string_view name) {
  std::size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  if (!name.starts_with(pattern.substr(0, star))) return false;
  for (std::size_t at = star;;) {
    pattern.remove_prefix(star + 1);
    star = pattern.find('*');
    if (star == std::string_view::npos) return name.substr(at).ends_with(pattern);
    at = name.find(pattern.substr(0, star), at);
    if (at == std::string_view::npos) return false;
    at += star;
  }
}

std::size_t distance(std::string_view pattern, std::string_view name) {
  std::vector<std::size_t> row(name.size() + 1, 0);
  for (const char letter : pattern) {
    const std::size_t cost = letter == '*' ? 0 : 1;
    std::size_t diagonal = std::exchange(row[0], row[0] + cost);
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t changed = diagonal + (letter == name[i - 1] ? 0 : cost);
      diagonal = std::exchange(row[i], std::min({changed, row[i] + cost, row[i - 1] + cost}));
    }
  }
  return std::ranges::min(row);
}

std::string nearest_names(std::string_view wanted, std::span<const std::string> names) {
  constexpr std::size_t kShown = 4;
  constexpr std::size_t kLongest = 256;  // The work is the product of the lengths.
  std::set<std::tuple<std::size_t, std::size_t, std::string_view>> best;
  for (const std::string_view name : names) {
    if (name.empty()) continue;
    best.emplace(distance(wanted.substr(0, kLongest), name), name.size(), name);
    if (best.size() > kShown) best.erase(std::prev(best.end()));
  }
  if (best.empty()) return "there are none";
  return (best.size() == 1 ? "the nearest is " : "the nearest are ") +
         join(best, [](const auto& each) { return quote(std::get<2>(each)); });
}

}  // namespace spool

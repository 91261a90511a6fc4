#include "core/forms.hpp"

#include <algorithm>
#include <numeric>
#include <sstream>

namespace spool {
namespace {

using Order = std::vector<std::int64_t>;

constexpr std::string_view kChannelsLast = "channels last";
constexpr std::string_view kAxes = "axes";
/// Follows a name that would otherwise be read as another's with a form.
constexpr std::string_view kAsItIs = "as it is";
/// Comes before a further form, lest that be taken to have the value's own numbers.
constexpr std::string_view kScaledFirst = "scaled, ";

Order identity(std::size_t rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order second_moved_last(std::size_t rank) {
  Order order = identity(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

bool is_form(std::string_view text) {
  if (text.starts_with(kScaledFirst)) text.remove_prefix(kScaledFirst.size());
  if (text.starts_with(kAxes))
    return text.size() > kAxes.size() &&
           text.find_first_not_of(" 0123456789", kAxes.size()) == std::string_view::npos;
  return std::ranges::count(
             std::initializer_list<std::string_view>{kChannelsLast, form::kRearranged,
                                                     form::kPacked, form::kCast, form::kScaled,
                                                     kAsItIs},
             text) > 0;
}

}  // namespace

std::string form::transposed(std::span<const std::int64_t> order) {
  if (std::ranges::is_sorted(order)) return {};
  // Of three axes, the second is as often a sequence's.
  if (order.size() > 3 && std::ranges::equal(order, second_moved_last(order.size())))
    return std::string(kChannelsLast);
  std::string text(kAxes);
  for (const std::int64_t axis : order) text += " " + std::to_string(axis);
  return text;
}

std::string form::channels_last(std::size_t rank) { return transposed(second_moved_last(rank)); }

std::optional<Order> form::order(std::string_view form, std::size_t rank) {
  if (form.empty()) return identity(rank);
  if (form == kChannelsLast) return second_moved_last(rank);
  if (!form.starts_with(kAxes)) return std::nullopt;
  std::istringstream numbers{std::string(form.substr(kAxes.size()))};
  Order order;
  for (std::int64_t axis = 0; numbers >> axis;) order.push_back(axis);
  if (!std::ranges::is_permutation(order, identity(rank))) return std::nullopt;
  return order;
}

std::string form::combined(std::string_view first, std::string_view second, std::size_t rank) {
  if (first.empty() || second.empty()) return std::string(first.empty() ? second : first);
  const std::optional<Order> before = order(first, rank);
  std::optional<Order> after = order(second, rank);
  if (!after) {
    const bool stays_scaled = first.starts_with(kScaled) && !second.starts_with(kScaled);
    return std::string(stays_scaled ? kScaledFirst : "").append(second);
  }
  if (!before) return std::string(first);
  for (std::int64_t& axis : *after) axis = (*before)[static_cast<std::size_t>(axis)];
  return transposed(*after);
}

HeldName HeldName::parse(std::string_view text) {
  const std::size_t open = text.rfind(" (");
  if (open == std::string_view::npos || !text.ends_with(')')) return {text};
  const std::string_view form = text.substr(open + 2, text.size() - open - 3);
  if (!is_form(form)) return {text};
  return {text.substr(0, open), form == kAsItIs ? std::string_view() : form};
}

std::string HeldName::text() const {
  if (form.empty() && parse(name).name == name) return std::string(name);
  return std::string(name) + " (" + std::string(form.empty() ? kAsItIs : form) + ")";
}

}  // namespace spool

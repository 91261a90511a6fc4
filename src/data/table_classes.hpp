// The names of classes in a column, as labels.
#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <unordered_map>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/table_numbers.hpp"
#include "data/text_file.hpp"

namespace spool::data {

/// Numbers the names in the order in which they come. Its refusals go on from the cell's text.
class ClassNames {
 public:
  /// If any are known, there are no others.
  explicit ClassNames(std::span<const std::string> known) : is_closed_(!known.empty()) {
    for (const std::string& name : known) {
      if (!numbers_.emplace(composed(trimmed(name)), names_.size()).second) {
        fail("the class {} is named twice", quote(name));
      }
      if (const auto number = parse_number(name)) by_value_.emplace(number->value, names_.size());
      names_.push_back(name);
    }
  }

  const std::vector<std::string>& names() const { return names_; }
  bool is_closed() const { return is_closed_; }
  bool contains(std::string_view cell) const { return numbers_.contains(cell); }
  /// Whether a number is the name of a class, and so cannot be a label.
  bool has_numbers() const { return !by_value_.empty(); }

  std::int64_t number(std::string_view cell, std::int64_t row) {
    auto found = numbers_.find(cell);
    if (found == numbers_.end()) found = numbers_.emplace(cell, first_seen(cell, row)).first;
    return found->second;
  }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::int64_t first_seen(std::string_view cell, std::int64_t row) {
    const std::string name = composed(cell);
    if (const auto found = numbers_.find(name); found != numbers_.end()) return found->second;
    if (is_closed_) {
      const std::optional<Number> number = parse_number(cell);
      if (number && by_value_.count(number->value) == 1)
        return by_value_.find(number->value)->second;
      constexpr std::size_t kListed = 30;
      fail("is not one of the classes: {}{}",
           join(std::span(names_).first(std::min(names_.size(), kListed)), quote),
           names_.size() > kListed ? ", ..." : "");
    }
    if (is_missing(cell))
      fail("is a missing value; if it is a class, list them all with classes= or --class");

    std::string key = folded(name);
    if (key.ends_with('.')) key.pop_back();
    const auto [twin, is_new] = by_key_.try_emplace(key, names_.size(), row);
    if (!is_new) {
      fail(
          "differs only in case, spacing or a full stop from {} in row {}; spell them alike, or "
          "list both with classes= or --class",
          quote(names_[twin->second.first]), twin->second.second);
    }
    names_.push_back(name);
    return numbers_[name] = std::ssize(names_) - 1;
  }

  bool is_closed_;
  std::vector<std::string> names_;
  /// Of each spelling.
  std::unordered_map<std::string, std::int64_t, Hash, std::equal_to<>> numbers_;
  std::multimap<double, std::int64_t> by_value_;  ///< So that 3.0 finds the class 3.
  std::map<std::string, std::pair<std::size_t, std::int64_t>> by_key_;  ///< Number and first row.
};

}  // namespace spool::data

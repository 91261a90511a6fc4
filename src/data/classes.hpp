#pragma once

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "core/error.hpp"
#include "core/text.hpp"

namespace spool::data {

/// Gives each name of a class its label: its place among those `given`, or else among those
/// `found`. But if none are given and all that are found are whole numbers, those are the labels.
class Classes {
 public:
  Classes(const std::set<std::string>& found, const std::vector<std::string>& given)
      : names_(given) {
    const auto as_label = [](const std::string& name) { return number(name).value_or(-1); };
    if (given.empty() &&
        std::ranges::all_of(found, [&](auto& name) { return as_label(name) >= 0; })) {
      for (const std::string& name : found) labels_[name] = as_label(name);
      return;
    }
    if (given.empty()) names_.assign(found.begin(), found.end());
    for (const std::string& name : names_) {
      if (!labels_.emplace(name, std::ssize(labels_)).second)
        fail("the class {} is named twice", quote(name));
    }
  }

  /// As `Preparation::classes`.
  const std::vector<std::string>& names() const { return names_; }

  std::int64_t label(const std::string& name) const {
    if (const auto found = labels_.find(name); found != labels_.end()) return found->second;
    const std::size_t shown = std::min<std::size_t>(names_.size(), 20);
    fail("the class {} is not among {}{}", quote(name), join(std::span(names_).first(shown), quote),
         shown < names_.size() ? " and so on" : "");
  }

  /// If the name is a whole number.
  static std::optional<std::int64_t> number(const std::string& name) {
    std::int64_t value = 0;
    const char* end = name.data() + name.size();
    const auto [stop, error] = std::from_chars(name.data(), end, value);
    return stop == end && error == std::errc() ? std::optional(value) : std::nullopt;
  }

 private:
  std::vector<std::string> names_;
  std::map<std::string, std::int64_t> labels_;
};

}  // namespace spool::data

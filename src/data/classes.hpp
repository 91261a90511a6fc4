#pragma once

#include <algorithm>
#include <charconv>
#include <map>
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
    if (given.empty() && std::ranges::all_of(found, [](auto& name) { return number(name) >= 0; })) {
      for (const std::string& name : found) labels_[name] = number(name);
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

 private:
  /// Negative if it is no whole number.
  static std::int64_t number(const std::string& name) {
    std::int64_t value = -1;
    const char* end = name.data() + name.size();
    return std::from_chars(name.data(), end, value).ptr == end ? value : -1;
  }

  std::vector<std::string> names_;
  std::map<std::string, std::int64_t> labels_;
};

}  // namespace spool::data

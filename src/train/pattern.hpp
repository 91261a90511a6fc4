// Which weights a user means by such as "encoder.*.bias".
#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <span>
#include <string>

#include "core/nearest.hpp"

namespace spool::train {

/// Exporters put brackets and question marks in names. So only `*` is special if any of the model's
/// names matches that way, and otherwise the pattern is a glob.
class Pattern {
 public:
  Pattern(std::string text, std::span<const std::string> all_names) : text_(std::move(text)) {
    is_glob_ = std::ranges::none_of(all_names, [&](const auto& name) { return fits(name); });
  }

  bool fits(const std::string& name) const {
    return is_glob_ ? ::fnmatch(text_.c_str(), name.c_str(), 0) == 0 : matches(text_, name);
  }

 private:
  std::string text_;
  bool is_glob_ = false;
};

}  // namespace spool::train

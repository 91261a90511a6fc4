#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/nearest.hpp"
#include "core/text.hpp"
#include "inspect/assembly/scanner.hpp"

namespace spool::assembly {

/// "there is no label 'lop'; the nearest is 'loop'".
[[noreturn]] inline void refuse_unknown(const Token& token, std::string_view what,
                                        const std::vector<std::string>& known) {
  const std::string name = token.name();
  token.refuse("there is no {} {}; {}", what, quote(name), nearest_names(name, known));
}

/// The names that a text declares for one kind of thing.
template <class Meaning>
class Names {
 public:
  /// `what` is a literal, such as "label".
  explicit Names(std::string_view what) : what_(what) {}

  /// Refuses a name that is taken.
  void add(const Token& token, Meaning meaning) { add(token, token.name(), meaning); }
  void add(const Token& where, const std::string& name, Meaning meaning) {
    if (!meanings_.emplace(name, meaning).second)
      where.refuse("there is already one {} called {}", what_, quote(name));
  }

  std::optional<Meaning> find(std::string_view name) const {
    const auto found = meanings_.find(name);
    return found != meanings_.end() ? std::optional(found->second) : std::nullopt;
  }

  /// Refuses an unknown name, with the nearest ones.
  Meaning at(const Token& token) const {
    if (const std::optional<Meaning> meaning = find(token.name())) return *meaning;
    refuse_unknown(token, what_, all());
  }

  /// Appended to `names`.
  std::vector<std::string> all(std::vector<std::string> names = {}) const {
    for (const auto& [name, meaning] : meanings_) names.push_back(name);
    return names;
  }

 private:
  std::string_view what_;
  std::map<std::string, Meaning, std::less<>> meanings_;
};

}  // namespace spool::assembly

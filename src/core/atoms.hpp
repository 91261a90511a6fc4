// Working through sizes, which may be nested to any depth and share their parts.
#pragma once

#include <functional>
#include <unordered_map>

#include "core/size.hpp"

namespace spool {

/// Calls `finish` on each atom within the size that is not `is_finished`, after those within that
/// atom. It must then be finished. This does not recurse.
template <class IsFinished, class Finish>
void finish_atoms(const Size& size, IsFinished is_finished, Finish finish) {
  std::vector<const Atom*> pending;
  const auto add_unfinished = [&](const Size& part) {
    if (part.is_constant()) return;
    for (const Term& term : part.polynomial()->terms) {
      for (const auto& factor : term.factors) {
        if (!is_finished(*factor)) pending.push_back(factor.get());
      }
    }
  };
  for (add_unfinished(size); !pending.empty();) {
    const Atom& atom = *pending.back();
    const std::size_t count = pending.size();
    if (!is_finished(atom)) {
      for (const Size& operand : atom.operands) add_unfinished(operand);
      if (pending.size() > count) continue;
      finish(atom);
    }
    pending.pop_back();
  }
}

/// Rebuilds any number of sizes with values for their symbols, and each of their parts only once.
class Substitution {
 public:
  /// Is given a symbol's name, and gives its value, or none to leave it.
  using Lookup = std::function<std::optional<Size>(const std::string&)>;

  explicit Substitution(Lookup lookup) : lookup_(std::move(lookup)) {}
  /// The values must outlive this.
  explicit Substitution(const std::map<std::string, Size>& values);

  Size operator()(const Size& size);

 private:
  Size rebuilt(const Atom& atom) const;
  /// Of a size whose atoms have all been rebuilt.
  Size summed(const Size& size) const;

  Lookup lookup_;
  std::unordered_map<std::uint64_t, Size> atoms_;  ///< By their hashes.
};

}  // namespace spool

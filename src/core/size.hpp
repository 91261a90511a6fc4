// The canonical form behind `Size`, and what can be proved about one.
#pragma once

#include <spool/size.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace spool {

/// A factor that sums and products cannot express.
struct Atom {
  enum class Kind : std::uint8_t { kSymbol, kDiv, kMin, kMax, kBroadcast };

  Kind kind;
  std::string name;  ///< Of a symbol.
  Sizes operands;    ///< Two for kDiv; two or more for the rest.
  bool never_negative;
  std::uint64_t hash;
};

struct Term {
  std::int64_t coefficient;
  std::vector<std::shared_ptr<const Atom>> factors;  ///< In order of hash.
};

/// A sum of terms, each with different factors and a coefficient that is not zero.
struct Polynomial {
  std::vector<Term> terms;
  std::uint64_t hash;
};

/// Identifies the expression. Sizes share their parts, so walking one can take exponential time;
/// they are compared and ordered by this alone.
std::uint64_t hash(const Size& size);

/// Each of these is true only if it holds for every value of the symbols.
bool surely_at_most(const Size& a, const Size& b);
bool surely_less(const Size& a, const Size& b);
bool surely_differ(const Size& a, const Size& b);

/// The size to which two sizes broadcast, if they do: `b` where `a` is 1, and otherwise `a`.
Size broadcast(const Size& a, const Size& b);

Size product(std::span<const Size> sizes);

/// Rebuilds the expression with `symbol(name)` for each symbol.
Size substitute(const Size& size, const std::function<Size(const std::string&)>& symbol);

}  // namespace spool

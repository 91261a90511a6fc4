// The canonical form behind `Size`, and what can be proved about one.
#pragma once

#include <spool/size.hpp>

#include <cstdint>
#include <map>
#include <memory>
#include <set>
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

/// A symbol that, unlike the others, may stand for a negative number.
Size signed_symbol(std::string name);

/// Each is 1 where it holds and 0 where it does not.
Size is_less(const Size& a, const Size& b);
Size is_equal(const Size& a, const Size& b);
/// `a` where the condition is 1, and `b` where it is 0.
Size choose(const Size& condition, const Size& a, const Size& b);

/// Rebuilds the expression with these values for the symbols of their names.
Size substitute(const Size& size, const std::map<std::string, Size>& values);

/// Gathers the names of the symbols in any number of sizes.
class Symbols {
 public:
  void add(const Size& size);

  std::set<std::string> names;

 private:
  std::set<std::uint64_t> seen_;
};

}  // namespace spool

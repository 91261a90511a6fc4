#include "core/size.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/checked.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "core/unknown_size.hpp"

namespace spool {
namespace {

using Kind = Atom::Kind;
using Terms = std::vector<Term>;

bool hash_less(const std::shared_ptr<const Atom>& a, const std::shared_ptr<const Atom>& b) {
  return a->hash < b->hash;
}

/// 0 for the constant term.
std::uint64_t factors_hash(const Term& term) {
  std::uint64_t result = 0;
  for (const auto& factor : term.factors) result = mix(result, factor->hash);
  return result;
}

Terms terms_of(const Size& size) {
  return size.is_constant() ? Terms{{size.value(), {}}} : size.polynomial()->terms;
}

/// The sum in canonical form.
Size sum_of(Terms terms) {
  std::ranges::sort(terms, {}, factors_hash);
  Polynomial sum{};
  sum.terms.reserve(terms.size());
  for (Term& term : terms) {
    if (!sum.terms.empty() && factors_hash(sum.terms.back()) == factors_hash(term)) {
      sum.terms.back().coefficient = checked_add(sum.terms.back().coefficient, term.coefficient);
    } else {
      sum.terms.push_back(std::move(term));
    }
  }
  std::erase_if(sum.terms, [](const Term& term) { return term.coefficient == 0; });
  if (sum.terms.empty()) return 0;
  if (sum.terms.back().factors.empty()) return sum.terms.back().coefficient;
  for (const Term& term : sum.terms) {
    sum.hash = mix(mix(sum.hash, factors_hash(term)), static_cast<std::uint64_t>(term.coefficient));
  }
  return Size(std::make_shared<const Polynomial>(std::move(sum)));
}

/// A long chain would overflow the stack if each atom destroyed those within it.
void destroy(const Atom* atom) {
  thread_local std::vector<const Atom*>* waiting = nullptr;
  if (waiting != nullptr) return waiting->push_back(atom);
  std::vector<const Atom*> others;
  waiting = &others;
  for (delete atom; !others.empty(); delete atom) {
    atom = others.back();
    others.pop_back();
  }
  waiting = nullptr;
}

Size make_atom(Kind kind, std::string name, Sizes operands, bool never_negative) {
  std::uint64_t identity = mix(static_cast<std::uint64_t>(kind), name);
  for (const Size& operand : operands) identity = mix(identity, hash(operand));
  const std::shared_ptr<const Atom> atom(
      new Atom{kind, std::move(name), std::move(operands), never_negative, identity}, destroy);
  return sum_of({{1, {atom}}});
}

/// The atom, if the size is nothing but one of this kind.
const Atom* lone_atom(const Size& size, Kind kind) {
  if (size.is_constant()) return nullptr;
  const Terms& terms = size.polynomial()->terms;
  if (terms.size() != 1 || terms[0].coefficient != 1 || terms[0].factors.size() != 1)
    return nullptr;
  return terms[0].factors[0]->kind == kind ? terms[0].factors[0].get() : nullptr;
}

/// The operands of an operation for which neither order nor repetition matters.
Sizes operand_set(Kind kind, const Size& a, const Size& b) {
  Sizes operands;
  for (const Size& side : {a, b}) {
    const Atom* nested = lone_atom(side, kind);
    for (const Size& operand : nested != nullptr ? nested->operands : Sizes{side}) {
      if (std::ranges::find(operands, operand) == operands.end()) operands.push_back(operand);
    }
  }
  std::ranges::sort(operands, {}, hash);
  return operands;
}

bool never_negative(const Size& size) {
  if (size.is_constant()) return size.value() >= 0;
  return std::ranges::all_of(size.polynomial()->terms, [](const Term& term) {
    return term.coefficient > 0 && std::ranges::all_of(term.factors, &Atom::never_negative);
  });
}

std::int64_t constant_term(const Size& size) {
  if (size.is_constant()) return size.value();
  const Term& first = size.polynomial()->terms.front();
  return first.factors.empty() ? first.coefficient : 0;
}

std::span<const Term> variable_terms(const Size& size) {
  if (size.is_constant()) return {};
  const Terms& terms = size.polynomial()->terms;
  return std::span(terms).subspan(terms.front().factors.empty() ? 1 : 0);
}

/// `never_negative(b - a - margin)`. Every shape rule asks this, so the difference is not built.
bool exceeds_by(const Size& b, const Size& a, std::int64_t margin) {
  if (checked_sub(constant_term(b), constant_term(a)) < margin) return false;
  std::span<const Term> added = variable_terms(b);
  std::span<const Term> taken = variable_terms(a);
  while (!added.empty() || !taken.empty()) {
    const Term& term =
        taken.empty() || (!added.empty() && factors_hash(added[0]) < factors_hash(taken[0]))
            ? added[0]
            : taken[0];
    const auto pop_like = [&](std::span<const Term>& terms) -> std::int64_t {
      if (terms.empty() || factors_hash(terms[0]) != factors_hash(term)) return 0;
      return std::exchange(terms, terms.subspan(1))[0].coefficient;
    };
    const std::int64_t left = checked_sub(pop_like(added), pop_like(taken));
    if (left < 0 || (left > 0 && !std::ranges::all_of(term.factors, &Atom::never_negative)))
      return false;
  }
  return true;
}

/// The single term `q` with `q * divisor == dividend`, or such a sum if the divisor is one term.
std::optional<Size> divide_exactly(const Size& dividend, const Size& divisor) {
  const Term by = terms_of(divisor).back();
  Terms quotients;
  for (const Term& term : terms_of(dividend)) {
    if (!std::ranges::includes(term.factors, by.factors, hash_less)) continue;
    Term quotient{checked_div(term.coefficient, by.coefficient), {}};
    std::ranges::set_difference(term.factors, by.factors, std::back_inserter(quotient.factors),
                                hash_less);
    if (Size alone = sum_of({quotient}); alone * divisor == dividend) return alone;
    quotients.push_back(std::move(quotient));
  }
  if (Size whole = sum_of(std::move(quotients)); whole * divisor == dividend) return whole;
  return std::nullopt;
}

/// True if `limited` is min(size, c) for a constant c above 1: it is then 1 only if `size` is.
bool is_capped(const Size& limited, const Size& size) {
  const Atom* atom = lone_atom(limited, Kind::kMin);
  return atom != nullptr && std::ranges::all_of(atom->operands, [&](const Size& operand) {
           return operand == size || (operand.is_constant() && operand.value() > 1);
         });
}

std::string print(const Size& size, int depth);

std::string print(const Atom& atom, int depth) {
  if (atom.kind == Kind::kSymbol) return printable(atom.name);
  if (depth == 0) return "...";
  constexpr std::array kNames{"", "div", "min", "max", "broadcast"};
  return fmt::format("{}({})", kNames[static_cast<std::size_t>(atom.kind)],
                     join(atom.operands, [&](const Size& size) { return print(size, depth - 1); }));
}

std::string print(const Size& size, int depth) {
  if (size.is_constant()) return std::to_string(size.value());
  std::string text;
  const Terms& terms = size.polynomial()->terms;
  for (auto term = terms.rbegin(); term != terms.rend(); ++term) {  // The constant comes last.
    std::vector<std::string> factors;
    for (const auto& factor : term->factors) factors.push_back(print(*factor, depth));
    std::ranges::sort(factors);
    const bool negative = term->coefficient < 0;
    const std::string magnitude = std::to_string(term->coefficient).substr(negative ? 1 : 0);
    if (magnitude != "1" || factors.empty()) factors.insert(factors.begin(), magnitude);
    if (!text.empty()) text += negative ? " - " : " + ";
    if (text.empty() && negative) text += "-";
    text += join(factors, std::identity(), "*");
  }
  return text;
}

}  // namespace

Size Size::symbol(std::string name) { return make_atom(Kind::kSymbol, std::move(name), {}, true); }

std::optional<std::string> Size::symbol_name() const {
  const Atom* atom = lone_atom(*this, Kind::kSymbol);
  return atom != nullptr ? std::optional(atom->name) : std::nullopt;
}

std::int64_t Size::refuse_value() const { throw UnknownSize(*this); }

std::uint64_t hash(const Size& size) {
  return size.is_constant() ? static_cast<std::uint64_t>(size.value()) : size.polynomial()->hash;
}

bool operator==(const Size& a, const Size& b) {
  return a.is_constant() == b.is_constant() && hash(a) == hash(b);
}

Size operator+(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return checked_add(a.value(), b.value());
  if (a == 0 || b == 0) return a == 0 ? b : a;
  Terms terms = terms_of(a);
  for (Term& term : terms_of(b)) terms.push_back(std::move(term));
  return sum_of(std::move(terms));
}

Size operator-(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return checked_sub(a.value(), b.value());
  return a + b * -1;
}

Size operator*(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return checked_mul(a.value(), b.value());
  if (a == 0 || b == 1) return a;
  if (b == 0 || a == 1) return b;
  // Squaring again and again would otherwise take exponential time and memory.
  constexpr std::size_t kMostTerms = 4096;
  constexpr std::size_t kMostFactors = 64;
  const Terms lefts = terms_of(a);
  const Terms rights = terms_of(b);
  if (std::min(lefts.size(), rights.size()) > 1 && lefts.size() * rights.size() > kMostTerms)
    fail("a product of sizes would have over {} terms", kMostTerms);
  Terms terms;
  for (const Term& left : lefts) {
    for (const Term& right : rights) {
      if (left.factors.size() + right.factors.size() > kMostFactors)
        fail("a product of sizes would have over {} factors", kMostFactors);
      Term term{checked_mul(left.coefficient, right.coefficient), {}};
      std::ranges::merge(left.factors, right.factors, std::back_inserter(term.factors), hash_less);
      terms.push_back(std::move(term));
    }
  }
  return sum_of(std::move(terms));
}

Size operator/(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return checked_div(a.value(), b.value());
  if (const std::optional<Size> exact = divide_exactly(a, b)) return *exact;
  if (!b.is_constant() || b.value() < 0) {
    return make_atom(Kind::kDiv, "", {a, b}, never_negative(a) && never_negative(b));
  }
  // Take out every whole multiple of the divisor, so that (n - 1) / 2 + 1 and (n + 1) / 2 agree.
  Terms multiples = terms_of(a);
  for (Term& term : multiples) term.coefficient = checked_div(term.coefficient, b.value());
  const Size whole = sum_of(std::move(multiples));
  const Size rest = a - whole * b;
  if (rest.is_constant()) return whole;
  return whole + make_atom(Kind::kDiv, "", {rest, b}, never_negative(rest));
}

Size min(const Size& a, const Size& b) {
  if (surely_at_most(a, b)) return a;
  if (surely_at_most(b, a)) return b;
  return make_atom(Kind::kMin, "", operand_set(Kind::kMin, a, b),
                   never_negative(a) && never_negative(b));
}

Size max(const Size& a, const Size& b) {
  if (surely_at_most(a, b)) return b;
  if (surely_at_most(b, a)) return a;
  return make_atom(Kind::kMax, "", operand_set(Kind::kMax, a, b),
                   never_negative(a) || never_negative(b));
}

Size broadcast(const Size& a, const Size& b) {
  if (a == 1) return b;
  if (b == 1 || a == b || a.is_constant() || is_capped(b, a)) return a;
  if (b.is_constant() || is_capped(a, b)) return b;
  return make_atom(Kind::kBroadcast, "", operand_set(Kind::kBroadcast, a, b), true);
}

bool surely_at_most(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return a.value() <= b.value();
  if (exceeds_by(b, a, 0)) return true;
  const Atom* least = lone_atom(a, Kind::kMin);
  const Atom* most = lone_atom(b, Kind::kMax);
  const auto below_b = [&](const Size& size) { return exceeds_by(b, size, 0); };
  const auto above_a = [&](const Size& size) { return exceeds_by(size, a, 0); };
  return (least != nullptr && std::ranges::any_of(least->operands, below_b)) ||
         (most != nullptr && std::ranges::any_of(most->operands, above_a));
}

bool surely_less(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return a.value() < b.value();
  if (exceeds_by(b, a, 1)) return true;
  // Only a lone minimum in `a + 1`, or a lone maximum in `b`, could prove more.
  return (constant_term(a) == -1 || lone_atom(b, Kind::kMax) != nullptr) &&
         surely_at_most(a + 1, b);
}

bool surely_differ(const Size& a, const Size& b) {
  return a != b && (surely_less(a, b) || surely_less(b, a));
}

Size product(std::span<const Size> sizes) {
  Size result = 1;
  for (const Size& size : sizes) result = result * size;
  return result;
}

Size signed_symbol(std::string name) {
  return make_atom(Kind::kSymbol, std::move(name), {}, false);
}

Size is_less(const Size& a, const Size& b) {
  if (surely_less(a, b)) return 1;
  return surely_at_most(b, a) ? 0 : min(max(b - a, 0), 1);
}

Size is_equal(const Size& a, const Size& b) {
  return surely_differ(a, b) ? 0 : 1 - is_less(a, b) - is_less(b, a);
}

Size choose(const Size& condition, const Size& a, const Size& b) {
  if (condition.is_constant()) return condition != 0 ? a : b;
  return a == b ? a : condition * a + (1 - condition) * b;
}

std::string to_string(const Size& size) {
  constexpr int kDepthShown = 4;
  return print(size, kDepthShown);
}

}  // namespace spool

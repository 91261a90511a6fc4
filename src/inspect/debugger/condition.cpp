// any        = all {"or" all}
// all        = single {"and" single}
// single     = "not" single | "(" any ")" | term comparison term
// term       = number | "hits" | statistic "(" reference ")" | reference
#include "inspect/debugger/condition.hpp"

#include <algorithm>

#include "core/scalar.hpp"
#include "core/statistics.hpp"

namespace spool::debugger {
namespace {

template <auto kMember>
double statistic(const Tensor& tensor) {
  return static_cast<double>(Statistics(tensor).*kMember);
}

struct NamedStatistic {
  std::string_view name;
  Measure::Statistic of;
};

constexpr NamedStatistic kStatistics[] = {
    {"min", statistic<&Statistics::min>},
    {"max", statistic<&Statistics::max>},
    {"mean", statistic<&Statistics::mean>},
    {"std", statistic<&Statistics::deviation>},
    {"nans", statistic<&Statistics::nans>},
    {"infs", statistic<&Statistics::infinities>},
    {"zeros", statistic<&Statistics::zeros>},
    {"size", [](const Tensor& tensor) { return static_cast<double>(tensor.count()); }},
};

struct Comparison {
  std::string_view symbol;
  bool (*holds)(double, double);
};

/// Each comes before any that it begins with.
constexpr Comparison kComparisons[] = {
    {"==", [](double a, double b) { return a == b; }},
    {"!=", [](double a, double b) { return a != b; }},
    {"<=", [](double a, double b) { return a <= b; }},
    {">=", [](double a, double b) { return a >= b; }},
    {"<", [](double a, double b) { return a < b; }},
    {">", [](double a, double b) { return a > b; }},
};

class Parser {
 public:
  Parser(Scanner& in, const Outline& outline, const std::set<vm::Site>& sites)
      : in_(in), outline_(outline), sites_(sites) {}

  Condition any() {
    Condition first = all();
    if (!in_.take_word("or") && !in_.take("||")) return first;
    return [first, second = any()](const Scope& scope, std::int64_t hits) {
      return first(scope, hits) || second(scope, hits);
    };
  }

 private:
  using Term = std::function<double(const Scope&, std::int64_t hits)>;

  Condition all() {
    Condition first = single();
    if (!in_.take_word("and") && !in_.take("&&")) return first;
    return [first, second = all()](const Scope& scope, std::int64_t hits) {
      return first(scope, hits) && second(scope, hits);
    };
  }

  Condition single() {
    constexpr int kMostParts = 200;  // Each takes some stack.
    if (++parts_ > kMostParts) fail("the condition has more than {} parts", kMostParts);
    if (Reference::is_named(in_, outline_)) return comparison();
    if (in_.take_word("not")) return std::not_fn(single());
    if (!in_.take("(")) return comparison();
    Condition inner = any();
    in_.expect(")");
    return inner;
  }

  Condition comparison() {
    const Term left = term();
    for (const auto& [symbol, holds] : kComparisons) {
      if (!in_.take(symbol)) continue;
      return [left, holds = holds, right = term()](const Scope& scope, std::int64_t hits) {
        return holds(left(scope, hits), right(scope, hits));
      };
    }
    in_.refuse("one of " + join(kComparisons, &Comparison::symbol, " "));
  }

  Term term() {
    // Exporters name values "5", and that number is likelier to be meant.
    if (const std::optional<double> number = in_.number())
      return [value = *number](const Scope&, std::int64_t) { return value; };
    if (!Reference::is_named(in_, outline_) && in_.take_word("hits"))
      return [](const Scope&, std::int64_t hits) { return static_cast<double>(hits); };
    if (std::optional<Measure> measure = Measure::parse(in_, outline_)) {
      for (const vm::Site& site : sites_) measure->of.rank_at(outline_.program, site);
      return [of = std::move(*measure)](const Scope& scope, std::int64_t) { return of(scope); };
    }
    return element(Reference::parse(in_, outline_));
  }

  Term element(const Reference& reference) const {
    const auto check_rank = [text = printable(reference.text())](std::size_t rank) {
      if (rank == 0) return;
      fail("'{}' has rank {}; compare one element, or a statistic such as max({})", text, rank,
           text);
    };
    for (const vm::Site& site : sites_)
      check_rank(reference.rank_at(outline_.program, site).value_or(0));
    return [reference, check_rank](const Scope& scope, std::int64_t) {
      const Tensor tensor = reference.read(scope);
      check_rank(tensor.rank());
      return load(tensor.dtype(), tensor.bytes(), 0).to_double(tensor.dtype());
    };
  }

  Scanner& in_;
  const Outline& outline_;
  const std::set<vm::Site>& sites_;
  int parts_ = 0;
};

}  // namespace

std::optional<Measure> Measure::parse(Scanner& in, const Outline& outline) {
  Scanner ahead = in;
  const std::string_view name = ahead.word();
  if (name.empty() || !ahead.take("(") || Reference::is_named(in, outline)) return std::nullopt;
  const auto* found = std::ranges::find(kStatistics, name, &NamedStatistic::name);
  if (found == std::end(kStatistics))
    fail("there is no statistic {}; there are {}", quote(name), quote_names(kStatistics));
  in = ahead;
  Measure measure{found->of, Reference::parse(in, outline)};
  in.expect(")");
  return measure;
}

Condition parse_condition(Scanner& in, const Outline& outline, const std::set<vm::Site>& sites) {
  Condition condition = Parser(in, outline, sites).any();
  if (!in.done()) in.refuse("'and', 'or' or the end of the line");
  return condition;
}

}  // namespace spool::debugger

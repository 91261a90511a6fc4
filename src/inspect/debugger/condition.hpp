#pragma once

#include "inspect/debugger/reference.hpp"

namespace spool::debugger {

/// A statistic of a tensor: "max(y[0])".
struct Measure {
  using Statistic = double (*)(const Tensor&);

  /// Nothing, unless a word and a parenthesis come next. Refuses an unknown statistic.
  static std::optional<Measure> parse(Scanner& in, const Outline& outline);

  double operator()(const Scope& scope) const { return statistic(of.read(scope)); }

  Statistic statistic;
  Reference of;
};

/// Whether to stop, at a breakpoint that has been reached `hits` times. It may refuse to say, as of
/// a value that has not been computed.
using Condition = std::function<bool(const Scope& scope, std::int64_t hits)>;

/// Reads the rest of the line. Refuses a condition that at one of the sites could never be decided.
Condition parse_condition(Scanner& in, const Outline& outline, const std::set<vm::Site>& sites);

}  // namespace spool::debugger

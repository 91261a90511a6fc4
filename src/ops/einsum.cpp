// Einstein's notation, read into contractions.
#include <algorithm>
#include <map>

#include "core/text.hpp"
#include "ops/contraction.hpp"
#include "ops/elementwise.hpp"
#include "ops/products.hpp"

namespace spool {
namespace ops::contraction {
namespace {

constexpr std::string_view kEllipsis = "...";
/// As in NumPy. The work of planning grows with the cube of their number.
constexpr std::size_t kMostFactors = 64;

AxisLabels parse_labels(std::string_view text, std::int64_t ellipsis_rank) {
  const std::size_t ellipsis = text.find(kEllipsis);
  AxisLabels labels;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (at == ellipsis) {
      for (std::int64_t label = -ellipsis_rank; label < 0; ++label) labels.push_back(label);
      at += kEllipsis.size() - 1;
    } else if ((text[at] >= 'a' && text[at] <= 'z') || (text[at] >= 'A' && text[at] <= 'Z')) {
      labels.push_back(text[at]);
    } else {
      fail("{} is not letters with at most one ellipsis", quote(text));
    }
  }
  return labels;
}

/// Without an arrow: the ellipsis, then the letters that occur once, in order.
AxisLabels implied_result(const AxisLabels& all) {
  AxisLabels result;
  for (const std::int64_t label : all) {
    if (label < 0 ? !has(result, label) : std::ranges::count(all, label) == 1) {
      result.push_back(label);
    }
  }
  std::ranges::sort(result);
  return result;
}

/// Takes the diagonal of every two axes that have the same label.
Factor diagonals(Factor x) {
  for (std::int64_t axis = 0; axis < std::ssize(x.labels); ++axis) {
    const std::int64_t label = x.labels[static_cast<std::size_t>(axis)];
    const std::int64_t first = x.axes({label})[0];
    if (first == axis) continue;
    const std::int64_t last = std::ssize(x.labels) - 1;
    const Value square = ops::move_axis(ops::move_axis(x.value, axis, last), first, last - 1);
    x.value = ops::move_axis(ops::main_diagonal(square), -1, first);
    x.labels.erase(x.labels.begin() + axis--);
  }
  return x;
}

Factor summed_down_to(const Factor& x, const AxisLabels& kept) {
  const AxisLabels dropped = without(x.labels, kept);
  return dropped.empty() ? x : Factor{sum(x.value, x.axes(dropped)), among(x.labels, kept)};
}

/// `terms` is the equation's left side.
std::vector<Factor> parse_factors(std::string_view terms, const Values& operands) {
  if (operands.size() > kMostFactors)
    fail("it takes at most {} operands, not {}", kMostFactors, operands.size());
  const std::int64_t count = std::ranges::count(terms, ',') + 1;
  if (count != std::ssize(operands)) {
    fail("{} is for {} operands, and there are {}", quote(terms), count, operands.size());
  }
  std::vector<Factor> factors;
  for (const Value& operand : operands) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const auto rank = static_cast<std::int64_t>(operand.rank());
    AxisLabels labels = parse_labels(term, rank - std::ssize(parse_labels(term, 0)));
    if (std::ssize(labels) != rank) fail("{} does not fit {}", quote(term), operand.type());
    Value value = operand;
    for (const Value& other : operands) value = ops::beside(value, other);
    factors.push_back({value, std::move(labels)});
  }
  return factors;
}

/// Refuses a label with two sizes, unless one of them is 1 and they are in different factors.
void expect_sizes_agree(const std::vector<Factor>& factors) {
  std::map<std::int64_t, std::pair<const Factor*, std::int64_t>> sized;
  for (const Factor& factor : factors) {
    for (std::int64_t axis = 0; axis < std::ssize(factor.labels); ++axis) {
      const std::int64_t label = factor.labels.begin()[axis];
      ops::expect_equal(factor.value, factor.axes({label})[0], factor.value, axis);
      if (!surely_differ(factor.value.size(axis), 1)) continue;
      const auto [first, its_axis] = sized.try_emplace(label, &factor, axis).first->second;
      ops::expect_equal(first->value, its_axis, factor.value, axis);
    }
  }
}

Value contract_all(const std::string& equation, const Values& operands) {
  std::string text = equation;
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  const std::vector<Factor> factors = parse_factors(text.substr(0, arrow), operands);
  expect_sizes_agree(factors);

  AxisLabels all;
  for (const Factor& factor : factors) all = joined(all, factor.labels);
  AxisLabels result = implied_result(all);
  if (arrow != std::string::npos) {
    result = parse_labels(text.substr(arrow + 2), result.empty() ? 0 : -result[0]);
  }
  for (const std::int64_t label : result) {
    if (!has(all, label) || std::ranges::count(result, label) > 1) {
      fail("the result of {} repeats '{}', or no operand has it", quote(equation),
           static_cast<char>(label));
    }
  }

  const Names names = names_in(factors, result);
  Factor total;
  for (std::size_t i = 0; i < factors.size(); ++i) {
    AxisLabels kept = result;
    for (std::size_t later = i + 1; later < factors.size(); ++later) {
      kept = joined(kept, factors[later].labels);
    }
    const Factor next = summed_down_to(diagonals(factors[i].bare()), joined(kept, total.labels));
    total = i == 0 ? next : contract(total, next, kept);
  }
  return ops::named(total.arranged(result), names);
}

}  // namespace
}  // namespace ops::contraction

Value einsum(const std::string& equation, const Values& operands) {
  return ops::written("einsum", {operands.begin(), operands.end()},
                      [&] { return ops::contraction::contract_all(equation, operands); });
}

}  // namespace spool

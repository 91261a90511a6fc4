#include "ops/einsum.hpp"

#include <algorithm>

#include "core/size.hpp"
#include "core/text.hpp"
#include "ops/elementwise.hpp"
#include "ops/views.hpp"

namespace spool::ops {
namespace {

/// One for each axis: a letter, or for the axes of an ellipsis -1, -2, ... from its end.
using Labels = Ints;

constexpr std::string_view kEllipsis = "...";

bool has(const Labels& labels, std::int64_t label) { return std::ranges::count(labels, label) > 0; }

Labels joined(Labels front, const Labels& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Labels among(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](std::int64_t label) { return !has(others, label); });
  return labels;
}

Labels without(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](std::int64_t label) { return has(others, label); });
  return labels;
}

Labels parse_labels(std::string_view text, std::int64_t ellipsis_rank) {
  const std::size_t ellipsis = text.find(kEllipsis);
  Labels labels;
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
Labels implied_result(const Labels& all) {
  Labels result;
  for (const std::int64_t label : all) {
    if (label < 0 ? !has(result, label) : std::ranges::count(all, label) == 1) {
      result.push_back(label);
    }
  }
  std::ranges::sort(result);
  return result;
}

struct Factor {
  /// The first axis of each label.
  Ints axes(const Labels& some) const {
    Ints found;
    for (const std::int64_t label : some) {
      found.push_back(std::ranges::find(labels, label) - labels.begin());
    }
    return found;
  }
  Sizes sizes(const Labels& some) const { return permuted<Size>(value.sizes(), axes(some)); }
  Value arranged(const Labels& order) const { return transpose(value, axes(order)); }

  Value value;
  Labels labels;
};

/// Takes the diagonal of every two axes that have the same label.
Factor diagonals(Factor x) {
  for (std::int64_t axis = 0; axis < std::ssize(x.labels); ++axis) {
    const std::int64_t label = x.labels[static_cast<std::size_t>(axis)];
    const std::int64_t first = x.axes({label})[0];
    if (first == axis) continue;
    const Size side = x.value.size(first);
    const Value square = require(move_axis(x.value, axis, first + 1),
                                 {x.value.size(axis), side, "a diagonal needs equal sizes"});
    Sizes sizes = square.sizes();
    sizes.erase(sizes.begin() + first);
    sizes[static_cast<std::size_t>(first)] = side * side;
    x.value = gather(reshape(square, sizes), arange(side) * to_value(side + 1), first);
    x.labels.erase(x.labels.begin() + axis--);
  }
  return x;
}

Factor summed_down_to(const Factor& x, const Labels& kept) {
  const Labels dropped = without(x.labels, kept);
  return dropped.empty() ? x : Factor{sum(x.value, x.axes(dropped)), among(x.labels, kept)};
}

/// The product, summed over the labels that are not `kept`, each of which both factors have.
Factor contract(const Factor& a, const Factor& b, const Labels& kept) {
  const Labels batch = among(among(a.labels, b.labels), kept);
  const Labels inner = without(a.labels, kept);
  const Labels rows = without(a.labels, b.labels);
  const Labels columns = without(b.labels, a.labels);

  Sizes depths = a.sizes(inner);
  std::ranges::transform(depths, b.sizes(inner), depths.begin(), broadcast);
  const auto matrices = [&](const Factor& x, const Labels& outer) {
    Sizes whole = x.sizes(joined(batch, outer));
    whole.insert(whole.end(), depths.begin(), depths.end());
    Sizes merged = x.sizes(batch);
    merged.insert(merged.end(), {product(x.sizes(outer)), product(depths)});
    return reshape(broadcast_to(x.arranged(joined(joined(batch, outer), inner)), whole), merged);
  };
  const Value left = matrices(a, rows);
  const Value right = transpose_matrices(matrices(b, columns));
  const Value result = inner.empty() ? left * right : matmul(left, right);

  Sizes sizes = result.sizes();
  sizes.resize(batch.size());
  for (const Sizes& outer : {a.sizes(rows), b.sizes(columns)}) {
    sizes.insert(sizes.end(), outer.begin(), outer.end());
  }
  return {reshape(result, sizes), joined(joined(batch, rows), columns)};
}

/// `terms` is the equation's left side.
std::vector<Factor> parse_factors(std::string_view terms, const Values& operands) {
  const std::int64_t count = std::ranges::count(terms, ',') + 1;
  if (count != std::ssize(operands)) {
    fail("{} is for {} operands, and there are {}", quote(terms), count, operands.size());
  }
  std::vector<Factor> factors;
  for (const Value& operand : operands) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const auto rank = static_cast<std::int64_t>(operand.rank());
    Labels labels = parse_labels(term, rank - std::ssize(parse_labels(term, 0)));
    if (std::ssize(labels) != rank) fail("{} does not fit {}", quote(term), operand.type());
    factors.push_back({operand, std::move(labels)});
  }
  return factors;
}

}  // namespace

Value einsum(std::string_view equation, const Values& operands) {
  std::string text(equation);
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  const std::vector<Factor> factors = parse_factors(text.substr(0, arrow), operands);

  Labels all;
  for (const Factor& factor : factors) all = joined(all, factor.labels);
  Labels result = implied_result(all);
  if (arrow != std::string::npos) {
    result = parse_labels(text.substr(arrow + 2), result.empty() ? 0 : -result[0]);
  }
  for (const std::int64_t label : result) {
    if (!has(all, label) || std::ranges::count(result, label) > 1) {
      fail("the result of {} repeats '{}', or no operand has it", quote(equation),
           static_cast<char>(label));
    }
  }

  Factor total;
  for (std::size_t i = 0; i < factors.size(); ++i) {
    Labels kept = result;
    for (std::size_t later = i + 1; later < factors.size(); ++later) {
      kept = joined(kept, factors[later].labels);
    }
    const Factor next = summed_down_to(diagonals(factors[i]), joined(kept, total.labels));
    total = i == 0 ? next : contract(total, next, kept);
  }
  return total.arranged(result);
}

}  // namespace spool::ops

// Contractions: each gives labels to the axes of its operands, and becomes matrix products.
#include <algorithm>
#include <map>

#include "core/size.hpp"
#include "core/text.hpp"
#include "ops/products.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

/// One for each axis. In an equation it is a letter, or for the axes of an ellipsis -1, -2, ...
/// from its end.
using Labels = Ints;

constexpr std::string_view kEllipsis = "...";

bool has(const Labels& labels, std::int64_t label) { return std::ranges::count(labels, label) > 0; }

template <class T>
std::vector<T> joined(std::vector<T> front, const std::vector<T>& back) {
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
  Sizes sizes(const Labels& some) const { return ops::permuted<Size>(value.sizes(), axes(some)); }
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
    const std::int64_t last = std::ssize(x.labels) - 1;
    const Value square = moveaxis(moveaxis(x.value, axis, last), first, last - 1);
    x.value = moveaxis(ops::main_diagonal(square), -1, first);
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
  const auto arranged = [&](const Factor& x, const Labels& before, const Labels& after) {
    const Sizes whole = joined(joined(x.sizes(before), depths), x.sizes(after));
    return broadcast_to(x.arranged(joined(joined(before, inner), after)), whole);
  };
  // One matrix serves any number of axes of rows, which then need not be merged.
  Sizes heights = a.sizes(rows);
  if (!batch.empty() || rows.empty()) heights = {product(heights)};
  const Value left = reshape(arranged(a, joined(batch, rows), {}),
                             joined(joined(a.sizes(batch), heights), {product(depths)}));
  const Value right = reshape(arranged(b, batch, columns),
                              joined(b.sizes(batch), {product(depths), product(b.sizes(columns))}));
  const Value result = inner.empty() ? left * right : matmul(left, right);

  Sizes sizes = result.sizes();
  sizes.resize(batch.size());
  sizes = joined(joined(sizes, a.sizes(rows)), b.sizes(columns));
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

/// The name that each label has in the factors, if it has just one that no other has too.
Names names_of(const Labels& labels, const std::vector<Factor>& factors) {
  Names names;
  for (const std::int64_t label : labels) {
    std::set<std::string> found;
    for (const Factor& factor : factors) {
      for (std::size_t axis = 0; axis < factor.labels.size(); ++axis) {
        if (factor.labels[axis] == label) found.insert(factor.value.type().axes[axis].name);
      }
    }
    found.erase("");
    names.push_back(found.size() == 1 ? *found.begin() : "");
  }
  Names distinct = names;
  for (std::string& name : distinct) {
    if (std::ranges::count(names, name) > 1) name.clear();
  }
  return distinct;
}

Factor bare(const Factor& x) { return {ops::bare(x.value), x.labels}; }

Value evaluate(const std::string& equation, const Values& operands) {
  std::string text = equation;
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  const std::vector<Factor> factors = parse_factors(text.substr(0, arrow), operands);
  expect_sizes_agree(factors);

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
    const Factor next = summed_down_to(diagonals(bare(factors[i])), joined(kept, total.labels));
    total = i == 0 ? next : contract(total, next, kept);
  }
  return ops::named(total.arranged(result), names_of(result, factors));
}

/// For each axis of b, its position in a if it is summed over or has a name that a has too; or else
/// a label of its own.
Labels label_against(const Value& a, const Value& b, const Ints& over_a, const Ints& over_b) {
  const Names names = ops::names_of(b);
  Labels labels;
  for (const std::int64_t axis : ops::all_axes(b.rank())) {
    const std::string& name = names.begin()[axis];
    const std::int64_t own = std::ssize(a.type().axes) + axis;
    if (!has(over_b, axis)) {
      labels.push_back(name.empty() ? own : ops::find_axis(a.type().axes, name).value_or(own));
      continue;
    }
    const std::int64_t partner = over_a.begin()[std::ranges::find(over_b, axis) - over_b.begin()];
    if (ops::names_of(a).begin()[partner] != name) {
      fail("{} would be summed with {}, which has another name", ops::mention(a, partner),
           ops::mention(b, axis));
    }
    labels.push_back(partner);
  }
  return labels;
}

/// An axis that has no name and is not summed over.
std::optional<std::int64_t> loose_axis(const Value& x, const Ints& summed) {
  for (const std::int64_t axis : without(ops::all_axes(x.rank()), summed)) {
    if (x.type().axes.begin()[axis].name.empty()) return axis;
  }
  return std::nullopt;
}

Value dot_over(const Value& a, const Value& b, const Ints& over_a, const Ints& over_b) {
  const auto loose_a = loose_axis(a, over_a);
  const auto loose_b = loose_axis(b, over_b);
  if (loose_a && loose_b && (ops::has_names(a) || ops::has_names(b))) {
    fail("it is ambiguous whether {} is {}; name one with `with_axes`", ops::mention(a, *loose_a),
         ops::mention(b, *loose_b));
  }
  const std::vector<Factor> factors{{a, ops::all_axes(a.rank())},
                                    {b, label_against(a, b, over_a, over_b)}};
  Factor left = bare(factors[0]);
  Factor right = bare(factors[1]);
  const Labels shared = among(left.labels, right.labels);
  const Labels batch = without(shared, over_a);
  const Labels result =
      joined(joined(batch, without(left.labels, shared)), without(right.labels, shared));

  // Weights are packed only as the second operand, and only if no check comes between.
  if (a.node().is_constant && !b.node().is_constant && batch.empty()) std::swap(left, right);
  Value& checked = left.value.node().is_constant ? right.value : left.value;
  for (const std::int64_t axis : shared) {
    const std::int64_t partner = factors[1].axes({axis})[0];
    ops::expect_equal(a, axis, b, partner);
    if (a.size(axis) == b.size(partner)) continue;
    checked = ops::require(checked, {a.size(axis), b.size(partner),
                                     fmt::format("{} must equal {}", ops::mention(a, axis),
                                                 ops::mention(b, partner))});
  }
  return ops::named(contract(left, right, result).arranged(result), names_of(result, factors));
}

}  // namespace

Value einsum(const std::string& equation, const Values& operands) {
  return ops::written("einsum", {operands.begin(), operands.end()},
                      [&] { return evaluate(equation, operands); });
}

Value dot(const Value& a, const Value& b, const AxisRefs& over) {
  return ops::written("dot", {a, b}, [&] {
    if (over.given) {
      const Ints over_a = ops::positions(a, over);
      return dot_over(a, b, over_a, ops::positions(b, over));
    }
    if (ops::has_names(a) || ops::has_names(b)) fail("`over` must say which axes are summed");
    if (a.rank() == 0 || b.rank() == 0) return a * b;
    return dot_over(a, b, {ops::position(a, -1)}, {ops::position(b, b.rank() == 1 ? -1 : -2)});
  });
}

}  // namespace spool

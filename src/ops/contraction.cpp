#include "ops/contraction.hpp"

#include <map>

#include "core/size.hpp"
#include "ops/elementwise.hpp"
#include "ops/products.hpp"

namespace spool {
namespace ops::contraction {

Factor contract(const Factor& a, const Factor& b, const AxisLabels& kept) {
  const AxisLabels batch = among(among(a.labels, b.labels), kept);
  const AxisLabels inner = without(a.labels, kept);
  const AxisLabels rows = without(a.labels, b.labels);
  const AxisLabels columns = without(b.labels, a.labels);

  Sizes depths = a.sizes(inner);
  std::ranges::transform(depths, b.sizes(inner), depths.begin(), broadcast);
  const auto arranged = [&](const Factor& x, const AxisLabels& before, const AxisLabels& after) {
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

Names names_in(const std::vector<Factor>& factors, const AxisLabels& result) {
  std::map<std::int64_t, std::string> names;
  std::map<std::int64_t, std::pair<const Value*, std::int64_t>> origins;
  for (const auto& [value, labels] : factors) {
    for (const std::int64_t axis : all_axes(value.rank())) {
      const std::int64_t label = labels.begin()[axis];
      const std::string& name = value.type().axes.begin()[axis].name;
      if (name.empty()) continue;
      const auto [first, its_axis] = origins.try_emplace(label, &value, axis).first->second;
      if (names.try_emplace(label, name).first->second == name) continue;
      fail("{} would meet {}, which has another name; to go by position, use `without_axes`",
           mention(*first, its_axis), mention(value, axis));
    }
  }
  Names distinct;
  for (const std::int64_t label : result) {
    const auto is_namesake = [&](std::int64_t other) { return names[other] == names[label]; };
    distinct.push_back(std::ranges::count_if(result, is_namesake) > 1 ? "" : names[label]);
  }
  return distinct;
}

namespace {

/// For each axis of b, its position in a if it is summed over or has a name that a has too; or else
/// a label of its own.
AxisLabels label_against(const Value& a, const Value& b, const Ints& over_a, const Ints& over_b) {
  const Names names = ops::names_of(b);
  AxisLabels labels;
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

/// The product of two factors whose shared labels have equal sizes: the batch, then the rest of
/// each.
Value product_over(const std::vector<Factor>& factors, const AxisLabels& summed) {
  const Value& a = factors[0].value;
  const Value& b = factors[1].value;
  Factor left{ops::beside(ops::bare(a), b), factors[0].labels};
  Factor right{ops::beside(ops::bare(b), a), factors[1].labels};
  const AxisLabels shared = among(left.labels, right.labels);
  const AxisLabels batch = without(shared, summed);
  const AxisLabels result =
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
  return ops::named(contract(left, right, result).arranged(result), names_in(factors, result));
}

Value dot_over(const Value& a, const Value& b, const Ints& over_a, const Ints& over_b) {
  const auto loose_a = loose_axis(a, over_a);
  const auto loose_b = loose_axis(b, over_b);
  if (loose_a && loose_b && (ops::has_names(a) || ops::has_names(b))) {
    fail("it is ambiguous whether {} is {}; name one with `with_axes`", ops::mention(a, *loose_a),
         ops::mention(b, *loose_b));
  }
  return product_over({{a, ops::all_axes(a.rank())}, {b, label_against(a, b, over_a, over_b)}},
                      over_a);
}

std::pair<Ints, Ints> paired(const Value& a, const Value& b, const AxisPairs& axes) {
  if (const auto* lists = std::get_if<std::pair<AxisRefs, AxisRefs>>(&axes.held))
    return {ops::positions(a, lists->first), ops::positions(b, lists->second)};
  const std::int64_t count = std::get<std::int64_t>(axes.held);
  if (count < 0 || std::cmp_greater(count, std::min(a.rank(), b.rank())))
    fail("they do not both have {} axes to sum over", count);
  const Ints all = ops::all_axes(a.rank());
  return {{all.end() - count, all.end()}, {all.begin(), all.begin() + count}};
}

}  // namespace
}  // namespace ops::contraction

Value dot(const Value& a, const Value& b, const AxisRefs& over) {
  using ops::contraction::dot_over;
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

Value tensordot(const Value& a, const Value& b, const AxisPairs& axes) {
  using namespace ops::contraction;
  return ops::written("tensordot", {a, b}, [&] {
    const auto [over_a, over_b] = paired(a, b, axes);
    if (over_a.size() != over_b.size())
      fail("it lists {} axes of one and {} of the other", over_a.size(), over_b.size());
    AxisLabels labels = without(ops::all_axes(a.rank() + b.rank()), ops::all_axes(a.rank()));
    for (std::size_t i = 0; i < over_b.size(); ++i) labels.begin()[over_b[i]] = over_a[i];
    return product_over({{a, ops::all_axes(a.rank())}, {b, labels}}, over_a);
  });
}

}  // namespace spool

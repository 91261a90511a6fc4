// Attention on any axes, with rotary positions and a paged cache.
#include "ops/attention.hpp"

#include <spool/ops/index.hpp>

#include <algorithm>
#include <cmath>

#include "core/text.hpp"
#include "ops/create.hpp"
#include "ops/elementwise.hpp"
#include "ops/linear.hpp"
#include "ops/softmax.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

using ops::bare;
using ops::mention;

/// Merges the axes before the last two into a batch and heads, of which there are `head_axes`.
Value fold_heads(const Value& x, std::size_t head_axes) {
  const Sizes sizes = x.sizes();
  const std::span outer = std::span(sizes).first(sizes.size() - 2);
  return reshape(x, {product(outer.first(outer.size() - head_axes)), product(outer.last(head_axes)),
                     x.size(-2), x.size(-1)});
}

/// `fold_heads` for a mask, which is stretched only where merging needs it.
Value fold_mask(const Value& mask, const Sizes& scores, std::size_t head_axes) {
  const Value whole = ops::with_rank(mask, scores.size());
  Sizes sizes = whole.sizes();
  const std::size_t batch_axes = sizes.size() - 2 - head_axes;
  for (const auto& [first, count] : {std::pair{0UL, batch_axes}, {batch_axes, head_axes}}) {
    const std::span group = std::span(sizes).subspan(first, count);
    if (count > 1 && product(group) != 1)
      std::ranges::copy(std::span(scores).subspan(first, count), group.begin());
  }
  return fold_heads(broadcast_to(whole, sizes), head_axes);
}

/// On bare operands: q is [batch..., head..., query, feature], and k and v have as many axes.
Value attend_in_order(Value q, const Value& k, const Value& v, const Value& mask,
                      std::size_t head_axes, const AttentionOptions& options) {
  if (!is_float(q.dtype())) fail("it takes floats, not {}", q.dtype());
  Sizes sizes = q.sizes();
  const Size queries = q.size(-2);
  const Size keys = sizes.back() = k.size(-2);
  Value bias;
  if (mask) {
    if (is_integer(mask.dtype())) fail("the mask must hold bools or floats, not {}", mask.dtype());
    bias = fold_mask(mask, sizes, head_axes);
    bias = mask.dtype() == DType::kBool ? where(bias, ops::scalar(q.dtype(), 0), -HUGE_VAL)
                                        : cast(bias, q.dtype());
  }

  const Size features = q.size(-1);
  double scale = options.scale.value_or(1);
  if (!options.scale && features.is_constant())
    scale = 1 / std::sqrt(std::max<std::int64_t>(features.value(), 1));
  if (!options.scale && !features.is_constant()) q = q * rsqrt(to_value(features, q.dtype()));

  const bool may_see_none = mask || (options.causal && !surely_at_most(queries, keys));
  const Value y = ops::attend(
      fold_heads(q, head_axes), fold_heads(k, head_axes), fold_heads(v, head_axes), bias,
      {.scale = scale, .zero_masked_rows = may_see_none, .causal = options.causal});
  sizes.back() = v.size(-1);
  return reshape(y, sizes);
}

void expect_whole_groups(const Value& q, std::int64_t q_axis, const Value& k, std::int64_t k_axis) {
  const Size& heads = q.size(q_axis);
  const Size& shared = k.size(k_axis);
  if (heads != shared && (shared == 0 || surely_differ(heads / shared * shared, heads)))
    fail("{} must be a multiple of {}", mention(q, q_axis), mention(k, k_axis));
}

/// Refuses axes that meet by position, but have different names or surely different sizes.
void expect_same(const Value& a, std::int64_t a_axis, const Value& b, std::int64_t b_axis) {
  const std::string& name = ops::name_of(a, a_axis);
  if (!name.empty() && !ops::name_of(b, b_axis).empty() && ops::name_of(b, b_axis) != name)
    fail("{} meets {}, which has another name", mention(a, a_axis), mention(b, b_axis));
  ops::expect_equal(a, a_axis, b, b_axis);
}

Value attend_by_position(const Value& q, const Value& k, const Value& v, const Value& mask,
                         const AttentionOptions& options) {
  if (!(options.over + options.axis + options.query).empty() ||
      ops::has_names(q) != ops::has_names(k) || ops::has_names(k) != ops::has_names(v)) {
    fail("to go by name, name every axis of q, k and v; to go by position, use `without_axes`");
  }
  if (q.rank() < 2 || k.rank() != q.rank() || v.rank() != q.rank() ||
      (mask && mask.rank() > q.rank())) {
    fail("it takes [..., head, position, feature] of one rank, or a name for every axis");
  }
  const auto rank = static_cast<std::int64_t>(q.rank());
  for (std::int64_t axis = 0; axis < rank - 1; ++axis) expect_same(k, axis, v, axis);
  for (std::int64_t axis = 0; axis < rank - 3; ++axis) expect_same(q, axis, k, axis);
  if (rank > 2) expect_whole_groups(q, -3, k, -3);
  expect_same(q, -1, k, -1);
  for (std::int64_t back = 1; mask && back <= std::ssize(mask.sizes()); ++back) {
    if (!surely_differ(mask.size(-back), 1)) continue;
    ops::expect_equal(mask, -back, back == 1 ? k : q, back == 1 ? -2 : -back);
  }
  Names names = ops::names_of(q);
  names.back() = ops::name_of(v, -1);
  return ops::named(
      attend_in_order(bare(q), bare(k), bare(v), bare(mask), rank > 2 ? 1 : 0, options), names);
}

bool has_name(const Value& x, const std::string& name) {
  return ops::find_axis(x.type().axes, name).has_value();
}

Names names_lacked(const Value& x, const Value& by) {
  Names names = ops::names_of(x);
  std::erase_if(names, [&](const std::string& name) { return has_name(by, name); });
  return names;
}

/// What each name is for. Without an axis for it, there is one query, or one feature of v.
struct Roles {
  Roles(const Value& q, const Value& k, const Value& v, const AttentionOptions& options)
      : feature(options.over), key(options.axis), query(options.query) {
    if (feature.empty()) {
      feature = ops::name_of(q, -1);
      if (ops::name_of(k, -1) != feature) fail("q and k end differently, so it needs `over`");
    }
    ops::expect_equal(q, ops::position(q, feature), k, ops::position(k, feature));

    const Names of_keys = names_lacked(k, q);
    if (key.empty() && of_keys.size() != 1) fail("it needs `axis`, to tell which holds the keys");
    if (key.empty()) key = of_keys[0];
    ops::expect_equal(k, ops::position(k, key), v, ops::position(v, key));

    heads = names_lacked(q, k);
    if (query.empty() && has_name(q, key)) query = key;
    if (query.empty()) {
      const auto found = std::ranges::find_if(heads, [&](auto& n) { return n != options.head; });
      if (heads.size() - std::ranges::count(heads, options.head) > 1)
        fail("it needs `query`, to tell which of {} holds the queries", join(heads, quote));
      if (found != heads.end()) query = *found;
    }
    if (!query.empty()) ops::position(q, query);
    if (key == feature || query == feature ||
        (query != key && (has_name(k, query) || has_name(q, key))))
      fail("the features, the keys and the queries cannot be {}",
           join(Names{feature, key, query}, quote));
    std::erase(heads, query);

    for (const std::string& name : ops::names_of(k)) {
      if (name == feature || name == key) continue;
      const std::int64_t axis = ops::position(k, name);
      ops::expect_equal(k, axis, v, ops::position(v, name));
      if (name == options.head) {
        expect_whole_groups(q, ops::position(q, name), k, axis);
        heads.insert(heads.begin(), name);
      } else {
        ops::expect_equal(q, ops::position(q, name), k, axis);
        batch.push_back(name);
      }
    }
    Names of_values = names_lacked(v, k);
    if (has_name(v, feature)) of_values.push_back(feature);
    if (of_values.size() > 1) fail("the features of v could be any of {}", join(of_values, quote));
    if (!of_values.empty()) value = of_values[0];
  }

  /// The batch, the heads, and these two.
  Names with(const std::string& row, const std::string& column) const {
    Names names = batch;
    names.insert(names.end(), heads.begin(), heads.end());
    names.insert(names.end(), {row, column});
    return names;
  }

  std::string feature, key, query, value;
  Names batch, heads;
};

/// x, bare, with these axes. It has size 1 on those that it lacks.
Value laid_out(const Value& x, const Names& names) {
  std::vector<Axis> axes;
  for (const std::string& name : names) axes.push_back({1, name});
  return ops::arranged(x, axes);
}

Value attend_by_name(const Value& q, const Value& k, const Value& v, const Value& mask,
                     const AttentionOptions& options) {
  const Roles roles(q, k, v, options);
  const Names scores = roles.with(roles.query == roles.key ? "" : roles.query, roles.key);
  for (const std::string& name : mask ? ops::names_of(mask) : Names()) {
    if (name.empty()) fail("every axis of the mask needs a name, as those of q, k and v have");
    const Value& owner = name == roles.key ? k : q;
    const std::int64_t axis = ops::position(mask, name);
    if (surely_differ(mask.size(axis), 1))
      ops::expect_equal(mask, axis, owner, ops::position(owner, name));
  }
  const Value y =
      attend_in_order(laid_out(q, roles.with(roles.query, roles.feature)),
                      laid_out(k, roles.with(roles.key, roles.feature)),
                      laid_out(v, roles.with(roles.key, roles.value)),
                      mask ? laid_out(mask, scores) : mask, roles.heads.size(), options);

  Ints absent;
  if (roles.query.empty()) absent.push_back(-2);
  if (roles.value.empty()) absent.push_back(-1);
  Names order = ops::names_of(q);
  std::ranges::replace(order, roles.feature, roles.value);
  std::erase(order, "");
  return transpose(squeeze(ops::named(y, roles.with(roles.query, roles.value)), absent), order);
}

/// The position of each of the rows, which are [..., feature], in a shape that broadcasts to them.
Value row_positions(const Value& rows, std::int64_t axis, const Operand& positions, DType dtype) {
  const Value given =
      positions.value() ? cast(*positions.value(), dtype) : ops::lone(positions, dtype);
  Sizes along(rows.rank(), 1);
  along[static_cast<std::size_t>(axis)] = rows.size(axis);
  if (given.rank() == 0) return reshape(ops::indices_up_to(rows.size(axis), dtype) + given, along);
  if (given.rank() == 1 && !ops::has_names(given))
    return reshape(ops::fitted(given, rows, {axis}), along);
  const std::vector<Axis>& axes = rows.type().axes;
  const ops::Met met = ops::meet({zeros(std::vector(axes.begin(), axes.end() - 1), dtype), given});
  if (met.axes.size() >= rows.rank()) fail("the positions have axes that x lacks");
  for (std::size_t i = 0; i < met.axes.size(); ++i) {
    if (surely_differ(met.axes[i].size, axes[i].size))
      fail("there are more positions than {} has", mention(rows, static_cast<std::int64_t>(i)));
  }
  return expand_dims(met[1], -1);
}

}  // namespace

Value ops::turn_pairs(const Value& x, const Value& cosines, const Value& sines, bool interleaved) {
  const Size& pairs = cosines.size(-1);
  const std::int64_t within = interleaved ? -1 : -2;
  const Value turning = narrow(x, -1, 0, pairs * 2);
  Sizes sizes = x.sizes();
  sizes.back() = pairs;
  sizes.insert(sizes.end() + within + 1, 2);
  const Value paired = reshape(turning, sizes);
  const Value signs =
      reshape(indices_up_to(2, x.dtype()) * 2 - 1, interleaved ? Sizes{2} : Sizes{2, 1});
  const Value turned = paired * expand_dims(cosines, within) +
                       reverse(paired, within) * (expand_dims(sines, within) * signs);
  const Value y = reshape(turned, turning.sizes());
  if (y.size(-1) == x.size(-1)) return y;
  return concatenate({y, narrow(x, -1, pairs * 2, x.size(-1) - pairs * 2)}, -1);
}

Value rotary(const Value& x, const Operand& positions, const RotaryOptions& options) {
  return ops::written("rotary", {x, positions}, [&] {
    if (!is_float(x.dtype())) fail("it takes floats, not {}", x.dtype());
    if (!(options.base > 0)) fail("base must be positive, not {}", options.base);
    const Ints axes = ops::positions(x, {options.axis, options.over});
    const Value rows = named_after(moveaxis(x, axes[1], -1), x, form::kRearranged);
    const Size pairs = rows.size(-1) / 2;
    const std::string odd = mention(x, axes[1]) + " must be even";
    const Value wide = ops::widened(ops::require(bare(rows), {rows.size(-1), pairs * 2, odd}));
    const DType dtype = wide.dtype();

    const Value speeds = pow(ops::scalar(dtype, options.base),
                             -ops::indices_up_to(pairs, dtype) / to_value(pairs, dtype));
    const Value angles =
        row_positions(rows, axes[0] - (axes[0] > axes[1] ? 1 : 0), positions, dtype) * speeds;
    const Value y = ops::turn_pairs(wide, cos(angles), sin(angles), options.interleaved);
    return moveaxis(ops::named_like(cast(y, x.dtype()), rows), -1, axes[1]);
  });
}

Appended paged_append(const Value& cache, const Value& src, const Value& block_table,
                      const Size& block_size, const Size& start, const AxisRef& axis) {
  return ops::written("paged_append", {cache, src, block_table}, [&] {
    const std::int64_t batch_axes = std::ssize(src.sizes()) - std::ssize(cache.sizes());
    if (cache.rank() == 0 || (batch_axes != 0 && batch_axes != 1))
      fail("src must have as many axes as the cache, or one more for a batch");
    const std::int64_t along = ops::position(src, axis);
    for (std::int64_t i = 1; i < std::ssize(cache.sizes()); ++i)
      expect_same(cache, i, src, batch_axes + i - (batch_axes + i <= along ? 1 : 0));
    const Value rows = ops::require_at_most(ops::move_axis(bare(src), along, batch_axes), 0, start,
                                            "start must not be negative");
    const Value table = batch_axes == 1 ? ops::with_rank(bare(block_table), 2) : bare(block_table);
    const Value fresh = ops::indices_up_to(src.size(along)) + ops::as_tensor(start);
    const Value slots =
        cast(take(table, floor_divide(fresh, block_size), -1), DType::kI64) * block_size +
        fresh % block_size;
    Sizes flat = cache.sizes();
    flat[0] = slots.type().count();
    const Value written =
        paged_update(bare(cache), flatten(slots), reshape(rows, flat), CacheLayout::kFlat);

    Sizes seen = slots.sizes();
    seen.back() = start + src.size(along);
    const Value tokens = iota(seen, -1);
    seen.insert(seen.end(), flat.begin() + 1, flat.end());
    const Value all = reshape(paged_gather(written, tokens, table, block_size), seen);
    return Appended{ops::named_like(written, cache),
                    ops::named_like(ops::move_axis(all, batch_axes, along), src)};
  });
}

Value attention(const Value& q, const Value& k, const Value& v, const Value& mask,
                const AttentionOptions& options) {
  return ops::written("attention", {q, k, v, mask}, [&] {
    const bool by_name = !has_name(q, "") && !has_name(k, "") && !has_name(v, "");
    return (by_name ? attend_by_name : attend_by_position)(q, k, v, mask, options);
  });
}

}  // namespace spool

// Single elements along an axis, sums by index, and paged caches.
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

void expect_no_longer(const Value& a, const Value& b, std::int64_t axis) {
  if (surely_less(b.size(axis), a.size(axis)))
    fail("{} must not be longer than {}", ops::mention(a, axis), ops::mention(b, axis));
}

/// Indices of single elements of x, with their axes in its order.
Value element_indices(const Value& idx, const Value& x, std::int64_t along) {
  Value indices = ops::aligned_along(ops::as_indices(idx), x, along);
  for (const std::int64_t axis : ops::all_axes(x.rank())) {
    if (axis != along) expect_no_longer(indices, x, axis);
  }
  return indices;
}

/// The indices as i64, where one that is not from 0 up to `size` is an error about `subject`.
Value within(const Value& indices, const Size& size, std::string subject) {
  const SourceScope scope(std::move(subject));
  return cast(indices, DType::kI64) + ops::zeros_if_in_range(indices, size, false);
}

/// `src`, bare, as a list with one of these rows for each slot. It has the axes of the slots, or
/// one for them all.
Value rows_for_slots(const Value& src, const Value& slots, const Value& cache,
                     std::size_t row_rank) {
  const std::span<const Axis> row = std::span(cache.type().axes).last(row_rank);
  if (src.rank() != row_rank + 1 && src.rank() != row_rank + slots.rank())
    fail("{} cannot hold a row of {} for each slot", ops::mention(src), ops::mention(cache));
  const std::size_t lead = src.rank() - row_rank;
  const bool by_slot = lead == slots.rank();
  std::vector<Axis> target = by_slot && ops::has_names(slots) ? slots.type().axes : src.type().axes;
  std::erase_if(
      target, [&](const Axis& own) { return !own.name.empty() && ops::find_axis(row, own.name); });
  target.resize(lead);
  target.insert(target.end(), row.begin(), row.end());

  const Value placed = ops::aligned(src, target);
  Value rows = ops::bare(placed);
  const auto expect_equal = [&](std::int64_t axis, const Value& other, std::int64_t other_axis) {
    ops::expect_equal(placed, axis, other, other_axis);
    rows = ops::require(rows, {placed.size(axis), other.size(other_axis),
                               "the rows do not fit the slots and the cache"});
  };
  for (const std::int64_t axis : ops::all_axes(by_slot ? lead : 0)) expect_equal(axis, slots, axis);
  for (const std::int64_t axis : ops::all_axes(row_rank)) expect_equal(-1 - axis, cache, -1 - axis);
  Sizes sizes = Type{src.dtype(), {row.begin(), row.end()}}.sizes();
  sizes.insert(sizes.begin(), slots.type().count());
  if (surely_differ(sizes[0], placed.size(0)) && !by_slot)
    fail("{} must equal the {} slots of {}", ops::mention(placed, 0), sizes[0],
         ops::mention(slots));
  return reshape(rows, sizes);
}

/// `cache` after each of the rows has replaced that of its slot, where the cache is seen as `count`
/// such rows.
Value with_rows(const Value& cache, const Size& count, const Value& slots, const Value& rows) {
  Sizes sizes = rows.sizes();
  sizes.erase(sizes.begin(), sizes.begin() + static_cast<std::ptrdiff_t>(slots.rank()));
  sizes.insert(sizes.begin(), count);
  const Value table = reshape(ops::bare(cache), sizes);
  const SourceScope scope("paged_update slot");
  const Attributes attributes{{"axis", std::int64_t{0}},
                              {"fold", std::string("replace")},
                              {"negative", std::string("skip")}};
  return ops::named_like(
      reshape(make(ops::kScatter, {table, slots, rows}, attributes), cache.sizes()), cache);
}

/// The layout `kPaNz`, in which each strip of a row is a row of its own.
Value with_strips(const Value& cache, const Value& slots, const Value& rows) {
  const auto strip = static_cast<std::int64_t>(32 / byte_size(cache.dtype()));
  const Sizes row = rows.sizes();
  const Size width = product(std::span(row).subspan(1));
  const Size strips = width / strip;
  const Size& block = cache.size(1);
  const Size count = cache.size(0) * block;
  const Value whole =
      ops::require(rows, {width, strips * strip, "a row is not whole strips of 32 bytes"});

  const Value slot = expand_dims(cast(slots, DType::kI64), 1);
  const Value used = within(maximum(slot, 0), max(count, 1), "paged_update slot");
  const Value places =
      (ops::div_truncating(used, block) * strips + ops::indices_up_to(strips)) * block +
      fmod(used, block);
  return with_rows(cache, count * strips, where(less(slot, 0), -1, places),
                   reshape(whole, {row[0], strips, strip}));
}

}  // namespace

Value take_along_axis(const Value& x, const Value& idx, const AxisRef& axis) {
  return ops::written("take_along_axis", {x, idx}, [&] {
    const std::int64_t along = ops::position(x, axis);
    const Value indices = element_indices(idx, x, along);
    return ops::named_like(ops::take_along(ops::bare(x), ops::bare(indices), along), indices);
  });
}

Value scatter(const Value& x, const Value& idx, const Operand& src, const AxisRef& axis,
              Combine reduce) {
  return ops::written("scatter", {x, idx, src}, [&] {
    constexpr std::array kFolds{"replace", "sum", "product", "max", "min"};
    if (static_cast<std::size_t>(reduce) >= kFolds.size()) fail("there is no such way to combine");
    const std::int64_t along = ops::position(x, axis);
    const Value indices = element_indices(idx, x, along);
    Value updates = ops::as_elements(src, x);
    if (updates.rank() > 0) {
      const Value placed = ops::aligned_along(updates, x, along);
      updates = ops::bare(placed);
      for (const std::int64_t each : ops::all_axes(x.rank())) {
        expect_no_longer(indices, placed, each);
        updates = ops::narrow(updates, each, 0, indices.size(each));
      }
    }
    return ops::named_like(
        ops::put_along(ops::bare(x), ops::bare(indices), broadcast_to(updates, indices.sizes()),
                       along, kFolds[static_cast<std::size_t>(reduce)]),
        x);
  });
}

Value index_add(const Value& x, const Value& idx, const Value& src, const AxisRef& axis,
                const Operand& alpha) {
  return ops::written("index_add", {x, idx, src, alpha}, [&] {
    const std::int64_t along = ops::position(x, axis);
    if (idx.rank() != 1) fail("{} must have one axis", ops::mention(idx));
    Value updates = ops::aligned_along(ops::as_elements(src, x), x, along);
    for (const std::int64_t each : ops::all_axes(x.rank()))
      ops::expect_equal(updates, each, each == along ? idx : x, each == along ? 0 : each);
    const auto* whole = std::get_if<std::int64_t>(&alpha.held);
    if (whole == nullptr || *whole != 1)
      updates = ops::arranged(updates * alpha, updates.type().axes);
    return ops::named_like(
        ops::put(ops::bare(x), ops::bare(ops::as_indices(idx)), ops::bare(updates), along, "sum"),
        x);
  });
}

Value paged_gather(const Value& cache, const Value& tokens, const Value& block_table,
                   const Size& block_size) {
  return ops::written("paged_gather", {cache, tokens, block_table}, [&] {
    if (cache.rank() == 0) fail("{} has no rows", ops::mention(cache));
    const auto sequences = [](const Value& list) {
      if (list.rank() != 1 && list.rank() != 2)
        fail("{} must have 1 or 2 axes", ops::mention(list));
      const bool is_one = list.rank() == 2 && list.type().axes[0] == Axis{1};
      return ops::as_indices(is_one ? named_after(squeeze(list, 0), list, form::kRearranged)
                                    : list);
    };
    const Value wanted = sequences(tokens);
    Value table = sequences(block_table);
    if (table.rank() == 2) {
      table = ops::aligned_along(table, wanted, std::ssize(wanted.type().axes) - 1);
      ops::expect_equal(table, 0, wanted, 0);
      table = ops::require(ops::bare(table), {table.size(0), wanted.size(0),
                                              "the block table needs a row for each sequence"});
    } else if (wanted.rank() == 2) {
      table = broadcast_to(ops::bare(table), {wanted.size(0), table.size(0)});
    }
    table = ops::require(ops::bare(table),
                         {block_size, max(block_size, 1), "block_size must be positive"});

    const Size& rows = cache.size(0);
    const Value token =
        within(ops::bare(wanted), table.size(-1) * block_size, "paged_gather token");
    const Value block = within(ops::take_along(table, ops::div_truncating(token, block_size), -1),
                               (rows + block_size - 1) / max(block_size, 1), "paged_gather block");
    const Value row = block * block_size + fmod(token, block_size);
    Names names = ops::names_of(wanted);
    for (const Axis& axis : std::span(cache.type().axes).subspan(1)) names.push_back(axis.name);
    return ops::named(take(ops::bare(cache), within(row, rows, "paged_gather row"), 0), names);
  });
}

Value paged_update(const Value& cache, const Value& slots, const Value& src,
                   const std::optional<CacheLayout>& layout) {
  return ops::written("paged_update", {cache, slots, src}, [&] {
    const bool is_flat = layout ? layout == CacheLayout::kFlat : cache.rank() != 4;
    if (cache.rank() < (is_flat ? 1 : 3)) fail("{} has too few axes", ops::mention(cache));
    const Value list = flatten(ops::bare(ops::as_indices(slots)));
    const Value values = ops::as_elements(src, cache);
    const std::size_t row_rank = cache.rank() - (is_flat ? 1 : 2);
    if (layout != CacheLayout::kPaNz) {
      return with_rows(cache, is_flat ? cache.size(0) : cache.size(0) * cache.size(1), list,
                       rows_for_slots(values, slots, cache, row_rank));
    }
    const bool has_flat_rows = values.rank() == 2 && row_rank > 1;
    return with_strips(cache, list,
                       has_flat_rows ? rows_for_slots(values, slots, flatten(cache, 2), 1)
                                     : rows_for_slots(values, slots, cache, row_rank));
  });
}

}  // namespace spool

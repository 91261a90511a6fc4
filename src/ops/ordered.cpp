// Operations in which each element's result depends on the others along an axis, in their order.
#include <spool/ops/sort.hpp>

#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace spool {
namespace ops {
namespace {

std::int64_t axis_in(std::string_view operation, const Value& x, std::int64_t axis) {
  return SourceScope::check(operation, [&] { return position(x, axis); });
}

Values grad_of_cumulate(const Backward& b) {
  const std::string& fold = b.node.attributes.text("fold");
  const std::int64_t axis = b.node.attributes.integer("axis");
  const auto sums_to_end = [&](const Value& terms) {
    return reverse(cumulate(reverse(terms, axis), axis), axis);
  };
  if (fold == "sum") return {sums_to_end(b.dy())};
  if (fold != "product") fail("a running {} has no gradient", fold);
  // The first zero gets what it would if it were 1, and the elements after it get nothing.
  const Value& x = b.input(0);
  const Value zeros_so_far = cumulate(cast(equal(x, 0), DType::kI32), axis);
  const Value is_first = logical_and(equal(x, 0), equal(zeros_so_far, 1));
  const Value at_first = sums_to_end(b.dy() * remake(b.node, {where(is_first, 1, x)}));
  return {where(equal(zeros_so_far, 0), sums_to_end(b.dy() * b.output()) / where(equal(x, 0), 1, x),
                where(is_first, at_first, 0))};
}

const Op kCumulate{.name = "cumulate",
                   .primitive = &primitives::kCumulate,
                   .grad = grad_of_cumulate,
                   .transposed = remake_along_axis};
const Op kSort{.name = "sort", .primitive = &primitives::kSort};
const Op kSuppress{.name = "suppress", .primitive = &primitives::kSuppress};

Value first_or_last(const Value& x, std::int64_t axis, bool descending, bool last) {
  const Value first = sorted_positions(last ? reverse(x, axis) : x, axis, 1, descending);
  return last ? to_value(x.size(axis) - 1) - first : first;
}

}  // namespace

Value cumulate(const Value& x, std::int64_t axis, const std::string& fold) {
  const Attributes attributes{{"axis", axis_in("cumulate", x, axis)}, {"fold", fold}};
  return cast(make(kCumulate, {widened(x)}, attributes), x.dtype());
}

Value sorted_positions(const Value& x, std::int64_t axis, const Size& count, bool descending) {
  const bool is_small = !is_float(x.dtype()) && byte_size(x.dtype()) < 4;
  const Value keys = is_small ? cast(x, DType::kI32) : widened(x);
  const Value rows =
      named_after(move_axis(keys, axis_in("sort", x, axis), -1), x, form::kRearranged);
  return move_axis(make(kSort, {rows}, {{"descending", std::int64_t{descending ? 1 : 0}}}, {count}),
                   -1, axis);
}

Value position_of_max(const Value& x, std::int64_t axis, bool last) {
  return first_or_last(x, axis_in("argmax", x, axis), true, last);
}

Value position_of_min(const Value& x, std::int64_t axis, bool last) {
  const std::int64_t resolved = axis_in("argmin", x, axis);
  return is_float(x.dtype()) ? first_or_last(-widened(x), resolved, true, last)
                             : first_or_last(x, resolved, false, last);
}

Value suppress(const Value& boxes, const Value& candidates, const Value& threshold,
               const Size& most) {
  return make(kSuppress, {boxes, candidates, cast(threshold, boxes.dtype())}, {}, {most});
}

}  // namespace ops

namespace {

constexpr std::int64_t kRecordsInBlock = 32;

/// The first `count` of a bare x in order.
Found first_of(const Value& x, std::int64_t axis, const Size& count, bool descending) {
  const Value positions = ops::sorted_positions(x, axis, count, descending);
  return {ops::take_along(x, positions, axis), positions};
}

Found named_first_of(const Value& x, std::int64_t axis, const Size& count, bool descending) {
  const auto [values, indices] = first_of(ops::bare(x), axis, count, descending);
  return {ops::named_like(values, x), ops::named_like(indices, x)};
}

/// The last axis of x as these.
Value with_last_axes(const Value& x, std::size_t replaced, const Sizes& last) {
  Sizes sizes = x.sizes();
  sizes.resize(sizes.size() - replaced);
  sizes.insert(sizes.end(), last.begin(), last.end());
  return reshape(x, sizes);
}

/// They are packed as integers, so that no index is ever taken for a NaN.
Values expand_records(const Node& node) {
  const Value words = stack({bitcast(node.inputs[0], DType::kU32), node.inputs[1]}, -1);
  return {bitcast(reshape(words, node.types[0].sizes()), DType::kF32)};
}

const Op kRecords{.name = "records",
                  .infer =
                      [](const Infer& op) {
                        Type pairs = op[0];
                        pairs.axes.back().size = pairs.size(-1) * 2;
                        return Types{pairs};
                      },
                  .expand = expand_records,
                  .grad =
                      [](const Backward& b) {
                        return Values{ops::narrow(b.dy(), -1, 0, b.input(0).size(-1), 2)};
                      }};

/// Along the last axis.
struct Records {
  Value keys;     ///< f32.
  Value indices;  ///< u32.

  static Records unpacked(const Value& pairs, std::int64_t axis) {
    if (pairs.dtype() != DType::kF32) fail("{} must hold f32 records", ops::mention(pairs));
    const Size count = pairs.size(axis) / 2;
    const Value all = ops::require(ops::move_axis(ops::bare(pairs), axis, -1),
                                   {pairs.size(axis), count * 2, "the last record has no index"});
    return {ops::narrow(all, -1, 0, count, 2),
            bitcast(ops::narrow(all, -1, 1, count, 2), DType::kU32)};
  }

  Value packed() const { return make(kRecords, {keys, indices}); }
};

}  // namespace

Found sort(const Value& x, const AxisRef& axis, bool descending) {
  return ops::written("sort", {x}, [&] {
    const std::int64_t along = ops::position(x, axis);
    return named_first_of(x, along, x.size(along), descending);
  });
}

Value argsort(const Value& x, const AxisRef& axis, bool descending) {
  return ops::written("argsort", {x}, [&] {
    const std::int64_t along = ops::position(x, axis);
    return ops::named_like(ops::sorted_positions(ops::bare(x), along, x.size(along), descending),
                           x);
  });
}

Found topk(const Value& x, const Size& k, const AxisRef& axis, bool largest) {
  return ops::written("topk", {x}, [&] {
    const std::int64_t along = ops::position(x, axis);
    if (surely_less(k, 1) || surely_less(x.size(along), k))
      fail("k is {}, and must be from 1 to the size of {}", k, ops::mention(x, along));
    const Value checked = ops::require(ops::bare(x), {k, max(k, 1), "k must be at least 1"});
    return named_first_of(ops::named_like(checked, x), along, k, largest);
  });
}

Value sort_blocks(const Value& x, const AxisRef& axis, bool descending, const Size& index_base) {
  return ops::written("sort_blocks", {x}, [&] {
    const std::int64_t along = ops::position(x, axis);
    const Value row = cast(ops::move_axis(ops::bare(x), along, -1), DType::kF32);
    const Size blocks = (x.size(along) + (kRecordsInBlock - 1)) / kRecordsInBlock;
    const Size count = blocks * kRecordsInBlock;
    const Value all = ops::filled_up(descending ? row : -row, -1, count, -ops::kInfinite);
    const auto [keys, positions] =
        first_of(with_last_axes(all, 1, {blocks, kRecordsInBlock}), -1, kRecordsInBlock, true);
    const Value starts = expand_dims(ops::indices_up_to(blocks) * kRecordsInBlock + index_base, 1);
    const Records records{with_last_axes(keys, 2, {count}),
                          with_last_axes(cast(positions + starts, DType::kU32), 2, {count})};
    return ops::named_like(ops::move_axis(records.packed(), -1, along), x);
  });
}

Value merge_pairs(const Values& inputs, const std::optional<Size>& k, const AxisRef& axis) {
  return ops::written("merge_pairs", {inputs.begin(), inputs.end()}, [&] {
    const Value joined = concatenate(inputs, axis);
    const std::int64_t along = ops::position(joined, axis);
    Value checked = ops::bare(joined);
    for (const Value& run : inputs) {
      const Size& size = run.size(ops::position(run, axis));
      checked = ops::require(checked, {size, size / 2 * 2, "the last record has no index"});
    }
    const Records all = Records::unpacked(checked, along);
    const Size& count = all.keys.size(-1);
    const Size wanted = k.value_or(count);
    if (surely_less(wanted, 0)) fail("k is {}, which is negative", wanted);
    // A stable sort by key, after one by index.
    const Found by_index = first_of(all.indices, -1, count, false);
    const Found by_key =
        first_of(ops::take_along(all.keys, by_index.indices, -1), -1, min(wanted, count), true);
    const Value indices = ops::take_along(by_index.values, by_key.indices, -1);
    // The greatest index puts padding behind any real -∞, if these are merged again.
    const Records kept{ops::filled_up(by_key.values, -1, wanted, -ops::kInfinite),
                       ops::filled_up(indices, -1, wanted, UINT32_MAX)};
    return ops::named_like(ops::move_axis(kept.packed(), -1, along), joined);
  });
}

Value unpack_pairs(const Value& p, const Size& k, Field field, bool negate) {
  return ops::written("unpack_pairs", {p}, [&] {
    const Records all = Records::unpacked(p, ops::position(p, -1));
    if (surely_less(k, 0) || surely_less(all.keys.size(-1), k))
      fail("{} does not hold {} records", ops::mention(p, -1), k);
    const Value first = ops::narrow(field == Field::kKeys ? all.keys : all.indices, -1, 0, k);
    if (field != Field::kKeys) return ops::named_like(cast(first, DType::kI64), p);
    return ops::named_like(negate ? -first : first, p);
  });
}

}  // namespace spool

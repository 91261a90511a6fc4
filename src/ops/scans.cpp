// The reductions that follow the order of one axis: searches, running folds and differences.
#include <algorithm>

#include "ops/indexing.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

using ops::bare;
using ops::written;

/// Each difference is a few nodes of the graph.
constexpr std::int64_t kMostDifferences = 1 << 10;

/// One axis of a tensor, or all its elements as one.
struct Line {
  Line(const Value& whole, const std::optional<AxisRef>& given)
      : x(given ? whole : named_after(flatten(whole), whole, form::kRearranged)),
        axis(given ? ops::position(whole, *given) : 0) {}

  Value x;
  std::int64_t axis;
};

Found search(std::string_view operation, const Value& x, const std::optional<AxisRef>& axis,
             bool keepdims, bool greatest) {
  return written(operation, {x}, [&] {
    const Line line(x, axis);
    const Value elements = ops::require_at_most(bare(line.x), 1, line.x.size(line.axis),
                                                ops::mention(line.x, line.axis) + " is empty");
    const Value keys = x.dtype() == DType::kBool ? cast(elements, DType::kU8) : elements;
    const Value found =
        greatest ? ops::position_of_max(keys, line.axis) : ops::position_of_min(keys, line.axis);

    std::vector<Axis> axes;
    for (const std::int64_t each : ops::all_axes(x.rank())) {
      const Axis& own = x.type().axes.begin()[each];
      if (axis && each != line.axis) {
        axes.push_back(own);
      } else if (keepdims) {
        axes.push_back({1, own.name});
      }
    }
    return Found{reshape(take_along_axis(elements, found, line.axis), axes), reshape(found, axes)};
  });
}

/// `pairs` is v1, i1, v2, i2.
Found better_of(std::string_view operation, const Values& pairs, bool greatest) {
  return written(operation, {pairs.begin(), pairs.end()}, [&] {
    const ops::Met met = ops::meet(pairs);
    const Value is_ahead = greatest ? greater_equal(met[0], met[2]) : less_equal(met[0], met[2]);
    const Value first = broadcast_to(logical_or(is_ahead, isnan(met[0])), Dims(met.axes).sizes());
    return Found{met.named(where(first, met[0], met[2])), met.named(where(first, met[1], met[3]))};
  });
}

Value running(std::string_view operation, const Value& x, const std::optional<AxisRef>& axis,
              const std::string& fold) {
  return written(operation, {x}, [&] {
    const Line line(x, axis);
    const DType whole = info(x.dtype()).kind == DTypeKind::kUnsigned ? DType::kU64 : DType::kI64;
    const Value wide = cast(bare(line.x), is_float(x.dtype()) ? x.dtype() : whole);
    // A vector is its own line, and so keeps its name.
    return ops::named_like(ops::cumulate(wide, line.axis, fold), x.rank() == 1 ? x : line.x);
  });
}

}  // namespace

Value argmax(const Value& x, const std::optional<AxisRef>& axis, bool keepdims) {
  return search("argmax", x, axis, keepdims, true).indices;
}

Value argmin(const Value& x, const std::optional<AxisRef>& axis, bool keepdims) {
  return search("argmin", x, axis, keepdims, false).indices;
}

Found max_with_index(const Value& x, const std::optional<AxisRef>& axis, bool keepdims) {
  return search("max_with_index", x, axis, keepdims, true);
}

Found min_with_index(const Value& x, const std::optional<AxisRef>& axis, bool keepdims) {
  return search("min_with_index", x, axis, keepdims, false);
}

Found argmax_merge(const Value& v1, const Value& i1, const Value& v2, const Value& i2) {
  return better_of("argmax_merge", {v1, i1, v2, i2}, true);
}

Found argmin_merge(const Value& v1, const Value& i1, const Value& v2, const Value& i2) {
  return better_of("argmin_merge", {v1, i1, v2, i2}, false);
}

Value cumsum(const Value& x, const std::optional<AxisRef>& axis) {
  return running("cumsum", x, axis, "sum");
}

Value cumprod(const Value& x, const std::optional<AxisRef>& axis) {
  return running("cumprod", x, axis, "product");
}

Value diff(const Value& x, std::int64_t n, const AxisRef& axis) {
  return written("diff", {x}, [&] {
    if (n < 0 || n > kMostDifferences) fail("n must be from 0 to {}, not {}", kMostDifferences, n);
    const std::int64_t along = ops::position(x, axis);
    Value result = bare(x);
    for (std::int64_t taken = 1; taken <= n; ++taken) {
      const Size count = max(x.size(along) - taken, 0);
      const Value later = ops::narrow(result, along, 1, count);
      const Value earlier = ops::narrow(result, along, 0, count);
      result = x.dtype() == DType::kBool ? not_equal(later, earlier) : later - earlier;
    }
    return ops::named_like(result, x);
  });
}

}  // namespace spool

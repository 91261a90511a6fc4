// Primitives in which each element's result depends on the others along an axis, in their order.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "primitives/map.hpp"
#include "primitives/working_memory.hpp"

namespace spool::primitives {
namespace {

Types infer_cumulate(const Infer& op) {
  op.expect_inputs(1);
  op.expect_arguments(0);
  op.axis();
  fold_of(op.attributes);
  if (op[0].dtype == DType::kBool) fail("it takes numbers, not bool");
  return {op[0]};
}

void run_cumulate(const Launch& launch) {
  const TensorRef& x = launch.inputs[0];
  const auto axis = static_cast<std::size_t>(launch.attributes.integer("axis"));
  const Fold fold = fold_of(launch.attributes);
  const DType wide = is_float(x.dtype) ? DType::kF64 : x.dtype;
  if (x.view.count() == 0) return;
  for_each_position(with(x.shape(), axis, 1), [&](Shape position) {
    Scalar total = identity(fold, wide);
    for (; position[axis] < x.size(axis); ++position[axis]) {
      total = evaluate(scalar_op(fold), wide, wide, total, x.get(position), {});
      launch.results[0].set(position, convert(total, wide, x.dtype));
    }
  });
}

/// The positions along the last axis of the first elements in sorted order, as many as the argument
/// says. Equal elements keep their order, and NaN is the greatest.
Types infer_sort(const Infer& op) {
  op.expect_inputs(1);
  op.expect_arguments(1);
  op.expect_rank(0, 1, kMaxRank);
  op.attributes.flag("descending");
  Type result{DType::kI64, op[0].axes};
  result.axes.back() = op.argument_axes(0, 1)[0];
  if (surely_less(op[0].size(-1), result.size(-1))) {
    fail("it cannot take {} elements from {}", result.size(-1), op.describe({0, -1}));
  }
  return {result};
}

void run_sort(const Launch& launch) {
  const TensorRef& x = launch.inputs[0];
  const TensorRef& result = launch.results[0];
  const bool descending = launch.attributes.flag("descending");
  const auto is_below = [&](Scalar a, Scalar b) {
    if (is_float(x.dtype) && std::isnan(b.real())) return !std::isnan(a.real());
    return evaluate(ScalarOp::kLess, x.dtype, DType::kBool, a, b, {}).integer() != 0;
  };
  if (result.view.count() == 0) return;
  Ints order(affordable<std::int64_t>(x.shape().back()));
  for_each_position(with_last(x.shape(), 1), [&](const Shape& row) {
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(
        order, [&](Scalar a, Scalar b) { return descending ? is_below(b, a) : is_below(a, b); },
        [&](std::int64_t i) {
          if (i % 1024 == 0) poll_cancel();
          return x.get(with_last(row, i));
        });
    for (std::int64_t i = 0; i < result.shape().back(); ++i) {
      result.set(with_last(row, i), Scalar::from_bits(order[static_cast<std::size_t>(i)]));
    }
  });
}

/// (boxes [..., n, 4], candidates [..., n], threshold), and as the argument the most that are kept
/// of each n -> which are kept.
Types infer_suppress(const Infer& op) {
  op.expect_inputs(3);
  op.expect_arguments(1);
  op.expect_floats(1);
  op.expect_rank(0, 2, kMaxRank);
  op.expect_size({0, -1}, 4);
  op.expect_dtype(1, DType::kBool);
  op.expect_sizes(1, std::span(op[0].axes).first(op[0].rank() - 1));
  op.expect_dtype(2, op[0].dtype);
  op.expect_rank(2, 0);
  return {op[1]};
}

using Box = std::array<double, 4>;

double area(const Box& box) {
  return std::max(box[2] - box[0], 0.0) * std::max(box[3] - box[1], 0.0);
}

double intersection_over_union(const Box& a, const Box& b) {
  const double shared = area(
      {std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3])});
  return shared > 0 ? shared / (area(a) + area(b) - shared) : 0;
}

void run_suppress(const Launch& launch) {
  const TensorRef& boxes = launch.inputs[0];
  const TensorRef& candidates = launch.inputs[1];
  const double threshold = launch.inputs[2].real({});
  std::vector<Box> kept;
  for_each_position(candidates.shape(), [&](const Shape& position) {
    if (position.back() == 0) kept.clear();
    bool keep = std::ssize(kept) < launch.arguments[0] && candidates.get(position).integer() != 0;
    if (keep) {
      const auto side = [&](std::int64_t i) { return boxes.real(append(position, Shape{i})); };
      const Box box{side(0), side(1), side(2), side(3)};
      keep = std::ranges::none_of(kept, [&](const Box& better) {
        // Rounded as the threshold was, so that an overlap of just that much is not above it.
        const double overlap = intersection_over_union(better, box);
        return overlap > threshold && Scalar::of(boxes.dtype, overlap).real() > threshold;
      });
      if (keep) kept.push_back(box);
    }
    launch.results[0].set(position, Scalar::from_bits(keep ? 1 : 0));
  });
}

}  // namespace

const Primitive kCumulate{"cumulate", "axis fold", infer_cumulate, run_cumulate};
const Primitive kSort{"sort", "descending", infer_sort, run_sort};
const Primitive kSuppress{"suppress", "", infer_suppress, run_suppress};

}  // namespace spool::primitives

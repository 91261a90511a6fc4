#include "primitives/matmul.hpp"

#include "primitives/map.hpp"

namespace spool::primitives {
namespace {

/// [..., M, K] by [..., K, N], where the leading axes broadcast.
Types infer_matmul(const Infer& op) {
  op.expect_inputs(2, Infer::kAny);
  op.expect_arguments(0);
  op.expect_dtype(1, op[0].dtype);
  if (op[0].dtype == DType::kBool) fail("it takes numbers, not bool");
  op.expect_rank(0, 2, kMaxRank);
  const bool packed = op.attributes.has("packed");
  op.expect_rank(1, packed ? 3 : 2, packed ? 3 : kMaxRank);
  op.expect_equal({0, -1}, {1, -2});

  Type product{op[0].dtype, op.broadcast(0, packed ? 1 : 2, 2)};
  product.axes.push_back(op[{0, -2}]);
  product.axes.push_back(unpacked_type(op, 1).axes.back());
  return infer_epilogue(op, product, 2);
}

void run_matmul(const Launch& launch) {
  const bool packed = launch.attributes.has("packed");
  const Shape& shape = launch.results[0].shape();
  const std::size_t row_axis = shape.size() - 2;
  const std::int64_t depth = launch.inputs[0].shape().back();
  const TensorRef a = launch.inputs[0].broadcast_to(with_last(shape, depth));
  const TensorRef b =
      packed ? launch.inputs[1] : launch.inputs[1].broadcast_to(with(shape, row_axis, depth));
  const DType wide = is_float(a.dtype) ? DType::kF64 : a.dtype;

  store_product(launch, 2, [&](const Shape& position) {
    Scalar total = Scalar::of(wide, 0);
    for (std::int64_t k = 0; k < depth; ++k) {
      const Scalar left = a.get(with_last(position, k));
      const Scalar right =
          weight_at(b, packed, packed ? Shape{k, position.back()} : with(position, row_axis, k));
      const Scalar term = evaluate(ScalarOp::kMul, wide, wide, left, right, {});
      total = evaluate(ScalarOp::kAdd, wide, wide, total, term, {});
    }
    return convert(total, wide, a.dtype);
  });
}

}  // namespace

const Primitive kMatmul{"matmul", "epilogue packed", infer_matmul, run_matmul};

Type unpacked_type(const Infer& op, std::size_t input) {
  Type type = op[input];
  if (!op.attributes.has("packed")) return type;
  const std::int64_t columns = op.attributes.integer("packed");
  if (columns < 0) fail("the size {} is negative", columns);
  op.expect_rank(input, 3, kMaxRank);
  op.expect_size({input, 0}, (Size(columns) + (kPanel - 1)) / kPanel);
  op.expect_size({input, -1}, kPanel);
  type.axes.erase(type.axes.begin());
  type.axes.back().size = columns;
  return type;
}

Scalar weight_at(const TensorRef& weights, bool packed, const Shape& position) {
  if (!packed) return weights.get(position);
  const std::int64_t column = position.back();
  return weights.get(append({column / kPanel}, with_last(position, column % kPanel)));
}

}  // namespace spool::primitives

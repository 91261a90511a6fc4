#include "primitives/matmul.hpp"

#include "primitives/product.hpp"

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
  if (launch.results[0].view.count() == 0) return;
  const DType dtype = launch.inputs[0].dtype;
  if (is_float(dtype)) {
    store_matrix_product(launch, Widened<double>::weights_of(launch), dtype);
  } else {
    store_matrix_product(launch, Widened<std::uint64_t>::weights_of(launch), dtype);
  }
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

}  // namespace spool::primitives

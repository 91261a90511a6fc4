#include "onnx/operators/products.hpp"

#include <cmath>

#include "core/size.hpp"
#include "onnx/operators/families.hpp"
#include "onnx/operators/operands.hpp"
#include "ops/control.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace {

/// One column of Gaussian elimination with partial pivoting. It carries the matrices
/// [count, n, n], whose rows before k no longer matter, and the products of their pivots.
Values eliminate(const Value& k, const Values& carried) {
  const Value& a = carried[0];
  const Value at = reshape(k, {1});
  const Value rows = expand_dims(ops::indices_up_to(a.size(1)), {1});
  const Value best = ops::position_of_max(where(less(rows, k), -1, abs(take(a, at, 2))), 1);
  const Value pivot_row = ops::take_at(a, best, 1);
  const Value pivot = take(pivot_row, at, 2);
  const Value swapped = where(equal(rows, best), take(a, at, 1), a);
  const Value factors = where(equal(pivot, 0), 0, take(swapped, at, 2) / pivot);
  return {swapped - factors * pivot_row, carried[1] * where(equal(best, k), pivot, -pivot)};
}

Replacement convert_det(Call& c) {
  Sizes sizes = c[0].sizes();
  if (sizes.size() < 2) fail("it takes square matrices, not {}", c[0].type());
  const Size n = c[0].size(-2);
  sizes.back() = n;
  const Value square = ops::widened(of_sizes(c[0], sizes));
  sizes.resize(sizes.size() - 2);
  const Size count = product(sizes);
  const Value ones = full(Type::with_sizes(square.dtype(), {count, 1, 1}), 1);
  const Values last = ops::iterate(n, {reshape(square, {count, n, n}), ones}, eliminate);
  return cast(reshape(last[1], sizes), c[0].dtype());
}

constexpr Operator kProductOperators[] = {
    {"Det", convert_det},
    {"Einsum",
     [](Call& c) -> Replacement { return einsum(c.get<std::string>("equation"), c.inputs()); }},
    {"Gemm", [](Call& c) -> Replacement { return gemm(c); }},
    {"MatMul", [](Call& c) -> Replacement { return matmul(c[0], c[1]); }},
};

}  // namespace

Value gemm_operand(Call& c, std::size_t number, std::string_view flag) {
  const Value matrix = of_rank(c[number], 2);
  return c.flag(flag) ? named_after(ops::transpose_matrices(matrix), matrix, form::kRearranged)
                      : matrix;
}

Value gemm(Call& c) {
  if (c.opset < 7) c.ignore("broadcast");
  const Value a = gemm_operand(c, 0, "transA");
  const Value product = scaled(matmul(a, gemm_operand(c, 1, "transB")), c.real("alpha", 1));
  const double beta = c.real("beta", 1);
  if (!c.has_input(2) || beta == 0) return product;
  return of_sizes(product + scaled(c[2], beta), product.sizes());
}

Value scaled(const Value& x, double factor) {
  if (factor == 1) return x;
  if (is_float(x.dtype()) || factor == std::floor(factor)) return x * factor;
  return cast(cast(x, DType::kF64) * factor, x.dtype());
}

const Family kProductsFamily{"Products", kProductOperators};

}  // namespace spool::onnx

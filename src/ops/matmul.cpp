#include "ops/products.hpp"
#include "ops/reduce.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

Value as_rows(const Value& x) { return reshape(x, {-1, x.size(-1)}); }

Values grad_of_matmul(const Backward& b) {
  const Value& left = b.input(0);
  const Value& right = b.input(1);
  const Value d_left = matmul(b.dy(), ops::transpose_matrices(right));
  // For one matrix shared by a batch, one long product does the sum over the batch too.
  const Value d_right = right.rank() == 2
                            ? matmul(ops::transpose_matrices(as_rows(left)), as_rows(b.dy()))
                            : matmul(ops::transpose_matrices(left), b.dy());
  return {ops::sum_to(d_left, left.sizes()), ops::sum_to(d_right, right.sizes())};
}

}  // namespace

const Op ops::kMatmul{.name = "matmul",
                      .primitive = &primitives::kMatmul,
                      .grad = grad_of_matmul,
                      .is_summed_in_f32 = true};

Value matmul(const Value& a, const Value& b) {
  if (b.rank() == 1) return squeeze(matmul(a, expand_dims(b, {1}).named(b.name())), {-1});
  if (a.rank() == 1) return squeeze(matmul(expand_dims(a, {0}).named(a.name()), b), {-2});
  return make(ops::kMatmul, {a, b});
}

}  // namespace spool

// Products, broadcasts and sums.
#include "flutter_ml/call.hpp"
#include "flutter_ml/geometry.hpp"

namespace spool::flutter_ml {
namespace {

/// A vector is a column, on either side.
Value factor(Call& c, Call::Label label, bool is_transposed) {
  const Value x = c.shape(label).size() == 1 ? c.as(label, {c.count(label), 1}) : c.rows(label);
  return is_transposed ? transpose(x) : x;
}

void multiply(Call& c) {
  const Value a = factor(c, "a", c.flag("trans_a"));
  const Value b = factor(c, "b", c.flag("trans_b"));
  if (a.size(1) != b.size(0)) {
    fail("the inner sizes of {} and {} differ: {} and {}", c.mention("a"), c.mention("b"),
         a.size(1), b.size(0));
  }
  // One column has the same elements as one row, for which the kernels have a shorter way.
  Value product = b.size(1) == 1 ? matmul(transpose(b), transpose(a)) : matmul(a, b);
  if (c.real("alpha") != 1) product = product * c.real("alpha");
  if (c.real("beta") == 0) return c.set("c", product);
  c.set("c", product + c.as("c", product.type().shape()) * c.real("beta"));
}

/// Against a square matrix, a vector goes by the columns.
void broadcast_add(Call& c) {
  const Shape shape = c.shape("c", 2);
  const Shape rule = [&]() -> Shape {
    if (c.count("b") == 1) return {1, 1};
    const Shape b = c.shape("b", 2);
    if (b == Shape{1, shape[1]}) return b;
    if (b == Shape{shape[0], 1} || b == Shape{1, shape[0]}) return {shape[0], 1};
    fail("{} is neither a row nor a column of {}", c.mention("b"), c.mention("c"));
  }();
  c.set("c", c.as("a", shape) + c.as("b", rule));
}

/// The client's attention layers send this for a bias that is as long as a row.
void sum_rows(Call& c) {
  const Value sums = sum(c.rows("x"), 1);
  if (c.count("y") < sums.size(0).value()) {
    c.warn(Fault::kShortSum, fmt::format("{} is too short for the rows of {}, so the last sums are "
                                         "discarded",
                                         c.mention("y"), c.mention("x")));
  }
  c.add("y", resized(sums, {c.count("y")}));
}

constexpr Opcode kMatrixOpcodes[] = {
    {200, "MATMUL", "a b >c trans_a:bool trans_b:bool alpha:f32 beta:f32 tensor_cores:bool",
     multiply},
    {202, "TRANSPOSE", "x >y", [](Call& c) { c.set("y", transpose(c.rows("x"))); }},
    {204, "BROADCAST_ADD", "a b >c", broadcast_add},
    {1200, "MATMUL_BIAS_RELU_FORWARD", "x w bias >y >pre",
     [](Call& c) {
       const Shape w = c.shape("w", 2);
       const Value x = c.as("x", {c.shape("x", 2)[0], w[0]});
       const Value pre = matmul(x, c.as("w", w)) + c.as("bias", {w[1]});
       c.set("pre", pre);
       c.set("y", relu(pre));
     }},
    // The first and third overwrite even a gradient, and the last adds even in a forward tape.
    {600, "SUM_REDUCE", "x >y", [](Call& c) { c.set("y", sum(c("x"))); }},
    {601, "SUM_REDUCE_BACKWARD", "dy >dx", [](Call& c) { c.set("dx", c("dx") + c.as("dy", {})); }},
    {602, "SUM_REDUCE_COLUMNS", "x >y", [](Call& c) { c.set("y", sum(c.rows("x"), 0)); }},
    {604, "SUM_REDUCE_ROWS", "x >y", sum_rows},
    {816, "GLOBAL_AVG_POOL_FORWARD", "x >y", [](Call& c) { c.set("y", mean(c.rows("x"), 0)); }},
    {817, "GLOBAL_AVG_POOL_BACKWARD", "dy >dx",
     [](Call& c) {
       const Shape dx = c.shape("dx", 2);
       c.set("dx", c.rows("dx") + c.as("dy", {dx[1]}) / dx[0]);
     }},
};

}  // namespace

std::span<const Opcode> matrix_opcodes() { return kMatrixOpcodes; }

}  // namespace spool::flutter_ml

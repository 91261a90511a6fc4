// Matrix products, of plain and of quantised weights.
#include "devices/gpu/codegen/product.hpp"
#include "primitives/quantized.hpp"

namespace spool::gpu {
namespace {

/// The leading axes of an operand, stretched to the result's.
View stack_of(const Planning& p, const Array& operand, std::size_t matrix_rank) {
  const Shape shape = p.result().shape();
  return operand.view.axes(0, operand.view.rank() - matrix_rank)
      .broadcast_to(part(shape, 0, shape.size() - 2));
}

/// The first input as a factor. If one matrix serves its whole stack, the stack is more rows.
Matrices left_factor(const Planning& p, const View& right_stack) {
  const Array a = p.input(0);
  const Shape result = p.result().shape();
  const std::size_t last = result.size() - 1;
  const std::size_t rank = a.view.rank();
  const std::size_t first_term = rank - primitives::depth_axes(p.attributes);
  const View view = a.view.axes(0, first_term).broadcast_to(part(result, 0, last));
  const bool is_shared = right_stack.count() == 1 ||
                         std::ranges::all_of(right_stack.merged().strides, std::logical_not());
  const std::size_t first_row = is_shared ? 0 : last - 1;
  return {a, view.axes(0, first_row), view.axes(first_row, last), a.view.axes(first_term, rank)};
}

Product starting_with(const Planning& p, const Matrices& a, DType dtype, std::size_t operands,
                      std::string a_shift = "") {
  Product product{
      dtype,          operands, a.batch.count(), a.outer.count(), p.result().shape().back(),
      a.depth.count()};
  product.a_shift = std::move(a_shift);
  product.a = define_matrices(product, "a", a);
  return product;
}

/// As [batch, row, column], if each of those has one stride.
std::optional<View> plain_view(const Array& array, std::initializer_list<View> axes) {
  View plain{array.view.offset, {}, {}};
  for (const View& axis : axes) {
    const View merged = axis.merged();
    if (merged.rank() > 1) return std::nullopt;
    plain.sizes.push_back(axis.count());
    plain.strides.push_back(axis.count() > 1 ? merged.strides[0] : 0);
  }
  return plain;
}

}  // namespace

Array product_of(Planning& p, const Matrices& a, const Matrices& b, const Shape& shape) {
  const Array c = p.scratch(accumulator(a.array.dtype), shape);
  Product product{c.dtype, 2, a.batch.count(), a.outer.count(), b.outer.count(), a.depth.count()};
  product.into = c;
  product.a = define_matrices(product, "a", a);
  product.b = define_matrices(product, "b", b);
  const std::optional<View> plain_a = plain_view(a.array, {a.batch, a.outer, a.depth});
  const std::optional<View> plain_b = plain_view(b.array, {b.batch, b.depth, b.outer});
  if (plain_a && plain_b && a.array.dtype == b.array.dtype && a.array.dtype == c.dtype)
    product.plain = {*plain_a, *plain_b,
                     View::dense({product.batches, product.rows, product.columns})};
  multiply(p, std::move(product));
  return c;
}

void plan_matmul(Planning& p) {
  if (p.result().count() == 0) return;
  const Array right = p.input(1);
  const bool is_packed = p.attributes.has("packed");
  const std::size_t rank = right.view.rank();
  Matrices b = Matrices::of_weights(
      is_packed ? right : right.viewed(right.view.axes(rank - 2, rank)), is_packed);
  if (!is_packed) b.batch = stack_of(p, right, 2);
  const Matrices a = left_factor(p, b.batch);
  if (a.batch.count() == 1) b.batch = {};

  Product product = starting_with(p, a, right.dtype, 2);
  product.b = define_matrices(product, "b", b);
  const std::optional<View> plain_a = plain_view(a.array, {a.batch, a.outer, a.depth});
  const std::optional<View> plain_b = plain_view(b.array, {b.batch, b.depth, b.outer});
  if (plain_a && plain_b && !is_packed)
    product.plain = {*plain_a, *plain_b,
                     View::dense({product.batches, product.rows, product.columns})};
  multiply(p, std::move(product));
}

void plan_matmul_integer(Planning& p) {
  if (p.result().count() == 0) return;
  const Array right = p.input(1);
  const View panels = right.view.axes(right.view.rank() - 4, right.view.rank());
  const auto two_axes = [&](std::size_t major) {
    return View{0,
                {panels.sizes[major], panels.sizes[major + 2]},
                {panels.strides[major], panels.strides[major + 2]}};
  };
  const Matrices b{right, stack_of(p, right, 4), two_axes(0), two_axes(1)};
  Product product =
      starting_with(p, left_factor(p, b.batch), DType::kI32, 3, " - i32(a_zero_at(0))");
  product.shader.read_in_order("a_zero", p.input(2));
  product.b = define_matrices(product, "b", b);
  multiply(p, std::move(product));
}

void plan_matmul_blocks(Planning& p) {
  if (p.result().count() == 0) return;
  const Array numbers = p.input(1);
  const bool has_halves = primitives::has_halves(p.attributes);
  Product product = starting_with(p, left_factor(p, {}), p.input(0).dtype, has_halves ? 2 : 4);
  if (has_halves) {
    product.b = define_matrices(product, "b", Matrices::of_weights(numbers, true));
    return multiply(p, std::move(product));
  }

  const Array scales = p.input(2);
  const Array zero_points = p.input(3);
  const DType sum = product.sum_dtype();
  const auto of_two = [&](ScalarOp op, const std::string& x, const std::string& y) {
    return applied(op, sum, sum, std::array{x, y});
  };
  const std::string number =
      p.attributes.flag("e2m1")
          ? applied(ScalarOp::kCast, DType::kF32, sum,
                    std::array{decoded(DType::kF4E2M1, "number")})
          : applied(ScalarOp::kCast, DType::kU32, sum, std::array{std::string("number")});

  Shader& shader = product.shader;
  shader.read_quads("numbers", numbers);
  shader.read_in_order("scales", scales);
  shader.read_in_order("zero_points",
                       zero_points.viewed(zero_points.view.broadcast_to(scales.shape())));
  shader.size("blocks", std::max<std::int64_t>(numbers.shape()[1], 1));
  shader.size("words", std::max<std::int64_t>(numbers.shape()[2], 1));
  shader.size("number_count", numbers.count());  // Refuses more than can be numbered.
  shader.define(fmt::format(
      R"(
fn b_four(batch: i32, outer: i32, k: i32) -> array<Sum, 4> {{
  var values = array<Sum, 4>();
  if (outer < b_outer && k < depth) {{
    let word = outer / {panel} * blocks * words + k / {per_word};
    let block = word / words * {panel} + outer % {panel};
    let scale = scales_at(block);
    let zero_point = zero_points_at(block);
    let bytes = numbers_quad(4 * (word * {panel} + outer % {panel}));
    let whole = bytes[0] | (bytes[1] << 8u) | (bytes[2] << 16u) | (bytes[3] << 24u);
    let rest = whole >> u32(k % {per_word} * {bits});
    unroll for (var lane = 0; lane < 4; lane += 1) {{
      let number = (rest >> u32(lane * {bits})) & ((1u << {bits}u) - 1u);
      if (k + lane < depth) {{ values[lane] = {weight}; }}
    }}
  }}
  return values;
}})",
      fmt::arg("panel", primitives::kPanel), fmt::arg("bits", p.attributes.integer("bits")),
      fmt::arg("per_word", 32 / p.attributes.integer("bits")),
      fmt::arg("weight",
               of_two(ScalarOp::kMul, of_two(ScalarOp::kSub, number, "zero_point"), "scale"))));
  product.b = Order::kInterleaved;
  multiply(p, std::move(product));
}

}  // namespace spool::gpu

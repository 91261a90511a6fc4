// The kernel of a product sums one part of the depth at a time; if there are several, a second
// kernel adds them up. How the work is cut depends on the sizes alone, so the order is fixed.
#include "devices/gpu/codegen/product.hpp"

#include <bit>

#include "core/memory.hpp"

namespace spool::gpu {
namespace {

/// `Sum`, `no_sum()` and `plus(x, y)`.
void define_sums(Shader& shader, DType sum) {
  shader.type("Sum", sum);
  shader.define(
      fmt::format(R"(
fn no_sum() -> Sum {{ return {}; }}
fn plus(x: Sum, y: Sum) -> Sum {{ return {}; }})",
                  literal(Scalar::of(sum, 0), sum),
                  applied(ScalarOp::kAdd, sum, sum, std::array<std::string, 2>{"x", "y"})));
}

/// For up to four rows, where reading b is all the work. A group has 16 columns, and 64 sums for
/// each element of the result. Nothing in its text depends on the depth or the number of columns.
void define_thin(Product& product, std::int64_t parts) {
  Shader& shader = product.shader;
  const std::int64_t rows = product.rows == 1 ? 1 : 4;
  shader.groups = product.batches * ceil_div(product.columns, 16) * parts;
  define_quads(shader, "b", product.b, 16, 64);
  shader.share("totals", product.sum_dtype(), rows * 4 * kThreads);
  const bool is_alike = product.a == Order::kDepth && product.b != Order::kOuter;
  shader.define(fmt::format(
      R"(
fn main(group: i32, thread: i32) {{
  let wide = (b_outer + 15) / 16;
  let left = group % wide * 16;
  let batch = group / wide % batches;
  let part = group / wide / batches;
  var sums = array<Sum, {1}>();
  for (var first = start_of(part) + b_k_of(thread); first < end_of(part); first += 256) {{
    unroll for (var turn = 0; turn < 4; turn += 1) {{
      let k = first + 64 * turn;
      let right = b_four(batch, left + b_outer_of(thread), k);
      unroll for (var row = 0; row < {0}; row += 1) {{
        {2}
        unroll for (var lane = 0; lane < 4; lane += 1) {{
          sums[4 * row + lane] = multiply_add({3}, right[lane], sums[4 * row + lane]);
        }}
      }}
    }}
  }}
  let place = b_k_of(thread) * 16 + b_outer_of(thread);
  unroll for (var nth = 0; nth < {1}; nth += 1) {{
    totals[nth / 4 * 1024 + place + nth % 4 * (1 + 15 * b_deep)] = sums[nth];
  }}
  barrier();
  if (thread < 16 * {0}) {{
    var total = no_sum();
    for (var k = 0; k < 64; k += 1) {{
      total = plus(total, totals[thread / 16 * 1024 + k * 16 + thread % 16]);
    }}
    deliver(part, batch, thread / 16, left + thread % 16, total);
  }}
}})",
      rows, 4 * rows,
      is_alike                     ? "let own = a_four(batch, row, k);"
      : product.b == Order::kOuter ? "let own = a_element(batch, row, k);"
                                   : "",
      is_alike                     ? "own[lane]"
      : product.b == Order::kOuter ? "own"
                                   : "a_element(batch, row, k + lane)"));
}

/// For matrices so narrow that a tile would be nearly empty: a thread for each sum.
void define_direct(Product& product, std::int64_t parts) {
  product.shader.for_each(product.count() * parts, R"(
  let part = i / result_count;
  let batch = i / batch_pitch % batches;
  let row = i / row_pitch % a_outer;
  let column = i % b_outer;
  var total = no_sum();
  for (var k = start_of(part); k < end_of(part); k += 1) {
    total = multiply_add(a_element(batch, row, k), b_element(batch, column, k), total);
  }
  deliver(part, batch, row, column, total);)");
}

/// Defines `main`, and returns the depth of a part.
std::int64_t define_main(Product& product, const Abilities& abilities) {
  const bool is_narrow = product.is_grouped ? product.batches > 1 && product.columns <= 4
                                            : product.batches >= 1024 && product.rows > 1 &&
                                                  product.rows * product.columns <= 64;
  if (is_narrow) {
    const std::int64_t wanted = ceil_div(4 * kProcessors * kThreads, product.count());
    const std::int64_t each = product.part_depth(product.depth > 256 ? wanted : 1, 16);
    define_direct(product, product.part_count(each));
    return each;
  }
  if (product.rows <= (byte_size(product.dtype) == 8 ? 1 : 4)) {
    define_thin(product, product.part_count(kDeepestPart));
    return kDeepestPart;
  }
  return define_tiled(product, abilities);
}

void define_result(Shader& shader, const Planning& p, const Product& product) {
  if (!product.into) return define_finish(shader, p, product.operands, product.dtype);
  shader.write("into", *product.into);
  shader.define("fn finish(i: i32, total: Sum) { set_into(i, total); }");
}

/// Adds up sums [part, element]. `along` threads share the parts of each element.
Shader finishing(const Planning& p, const Product& product, const Array& partial) {
  const std::int64_t parts = partial.shape()[0];
  const auto along = static_cast<std::int64_t>(
      std::bit_floor(static_cast<std::uint64_t>(std::clamp<std::int64_t>(parts / 4, 1, 32))));
  Shader shader;
  shader.groups = ceil_div(product.count(), kThreads / along);
  define_sums(shader, partial.dtype);
  define_result(shader, p, product);
  shader.read("partial", partial);
  shader.share("totals", partial.dtype, kThreads);
  shader.size("result_count", product.count());
  shader.argument("parts", parts);
  shader.argument("along", along);
  shader.define(fmt::format(R"(
fn main(group: i32, thread: i32) {{
  let across = {} / along;
  let i = group * across + thread % across;
  var total = no_sum();
  if (i < result_count) {{
    for (var part = thread / across; part < parts; part += along) {{
      total = plus(total, partial(part * result_count + i));
    }}
  }}
  if (along > 1) {{
    totals[thread] = total;
    barrier();
  }}
  if (thread < across && i < result_count) {{
    for (var lane = 1; lane < along; lane += 1) {{ total = plus(total, totals[thread + lane * across]); }}
    finish(i, total);
  }}
}})",
                            kThreads));
  return shader;
}

}  // namespace

void multiply(Planning& p, Product product) {
  Shader& shader = product.shader;
  const DType sum = product.sum_dtype();
  shader.size("result_count", product.count());
  shader.size("batches", product.batches);
  shader.size("a_outer", product.rows);
  shader.size("b_outer", product.columns);
  shader.size("depth", product.depth);
  shader.size("batch_pitch", product.columns * (product.is_grouped ? 1 : product.rows));
  shader.size("row_pitch", product.columns * (product.is_grouped ? product.batches : 1));
  define_sums(shader, sum);
  const std::string term = applied(ScalarOp::kMul, sum, sum, std::array<std::string, 2>{"x", "y"});
  shader.define(fmt::format("fn multiply_add(x: Sum, y: Sum, z: Sum) -> Sum {{ return {}; }}",
                            sum == DType::kF32 ? "fma(x, y, z)" : "plus(" + term + ", z)"));

  if (product.dtype == DType::kF32 && product.rows > 4 &&
      product.count() * product.depth >= p.abilities.least_for_library)
    shader.product = product.plain;
  const std::int64_t each = define_main(product, p.abilities);
  const std::int64_t parts = product.part_count(each);
  if (parts > 1) shader.argument("part_depth", each);
  shader.define(parts > 1 ? R"(
fn start_of(part: i32) -> i32 { return part * part_depth; }
fn end_of(part: i32) -> i32 { return min((part + 1) * part_depth, depth); })"
                          : R"(
fn start_of(part: i32) -> i32 { return 0; }
fn end_of(part: i32) -> i32 { return depth; })");

  std::optional<Array> partial;
  if (parts > 1 || (shader.product && p.attributes.has("epilogue"))) {
    partial = p.scratch(sum, {parts, product.count()});
    shader.argument("partial_count", partial->count());  // Refuses more than can be numbered.
  }
  const bool is_bare = partial || shader.product;
  if (is_bare) {
    shader.write("c", partial.value_or(product.into.value_or(p.result())));
  } else {
    define_result(shader, p, product);
  }
  shader.define(fmt::format(R"(
fn deliver(part: i32, batch: i32, row: i32, column: i32, total: Sum) {{
  if (row < a_outer && column < b_outer) {{
    {}batch * batch_pitch + row * row_pitch + column, total);
  }}
}})",
                            is_bare ? "set_c(part * result_count + " : "finish("));
  p.add(std::move(shader));
  if (partial) p.add(finishing(p, product, *partial));
}

}  // namespace spool::gpu

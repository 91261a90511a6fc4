// Reading the factors of a product.
#include <algorithm>

#include "devices/gpu/codegen/product.hpp"

namespace spool::gpu {
namespace {

bool is_whole(std::int64_t number) { return number % 4 == 0; }

bool has_neighbours(const View& view) {
  return view.count() > 1 && view.merged().strides.back() == 1;
}

}  // namespace

Matrices Matrices::of_weights(const Array& weights, bool is_packed) {
  const View& view = weights.view;
  const std::size_t last = view.rank() - 1;
  View columns = view.axes(last, last + 1);
  if (is_packed)
    columns = {0, {view.sizes[0], view.sizes[last]}, {view.strides[0], view.strides[last]}};
  return {weights, {}, columns, view.axes(is_packed ? 1 : 0, last)};
}

bool lies_in_vectors(const View& run, std::initializer_list<View> others) {
  const auto is_aligned = [](const View& view) {
    return is_whole(view.offset) &&
           (view.count() <= 1 || std::ranges::all_of(view.merged().strides, is_whole));
  };
  if (!has_neighbours(run)) return false;
  const View merged = run.merged();
  return (merged.rank() == 1 || is_whole(merged.sizes.back())) &&
         is_aligned(merged.axes(0, merged.rank() - 1)) && std::ranges::all_of(others, is_aligned);
}

void define_factor(Product& product, const std::string& name, const Array& array, Order order,
                   bool has_vectors) {
  const std::string next = order == Order::kOuter ? "outer + lane, k" : "outer, k + lane";
  // Unsigned bytes are summed as i32.
  const auto summand = [&](const std::string& value) {
    const bool converts = array.dtype == DType::kU8 && product.dtype == DType::kI32;
    return (converts ? "i32(" + value + ")" : value) + (name == "a" ? product.a_shift : "");
  };
  const std::string one_by_one = fmt::format(R"(
  unroll for (var lane = 0; lane < 4; lane += 1) {{ values[lane] = {}_element(batch, {}); }})",
                                             name, next);
  const std::string at_once = fmt::format(R"(
  let place = {0}_place(batch, outer, k);
  if (outer < {0}_outer && k < depth && place >= 0) {{
    let bits = {0}_load4(place);
    unroll for (var lane = 0; lane < 4; lane += 1) {{ values[lane] = {1}; }}
  }})",
                                          name, summand(decoded(array.dtype, "bits[lane]")));
  product.shader.read(name, array);
  product.shader.define(fmt::format(R"(
fn {0}_element(batch: i32, outer: i32, k: i32) -> Sum {{
  let place = {0}_place(batch, outer, k);
  var value = no_sum();
  if (outer < {0}_outer && k < depth && place >= 0) {{ value = {1}; }}
  return value;
}}
fn {0}_four(batch: i32, outer: i32, k: i32) -> array<Sum, 4> {{
  var values = array<Sum, 4>();{2}
  return values;
}})",
                                    name, summand(name + "(place)"),
                                    has_vectors ? at_once : one_by_one));
}

Order define_matrices(Product& product, const std::string& name, const Matrices& matrices) {
  auto [array, batch, outer, depth, outer_per_batch] = matrices;
  batch.offset = array.view.offset;
  outer.offset = depth.offset = 0;
  Shader& shader = product.shader;
  shader.places(name + "_by_batch", batch);
  shader.places(name + "_by_outer", outer);
  shader.places(name + "_by_depth", depth);
  shader.size(name + "_outer_per_batch", outer_per_batch);
  shader.define(fmt::format(R"(
fn {0}_place(batch: i32, outer: i32, k: i32) -> i32 {{
  return {0}_by_batch(batch) + {0}_by_outer(batch * {0}_outer_per_batch + outer) + {0}_by_depth(k);
}})",
                            name));
  const Order order = has_neighbours(outer) ? Order::kOuter : Order::kDepth;
  define_factor(product, name, array, order,
                order == Order::kOuter
                    ? is_whole(outer_per_batch) && lies_in_vectors(outer, {batch, depth})
                    : is_whole(product.depth) && lies_in_vectors(depth, {batch, outer}));
  return order;
}

void define_quads(Shader& shader, const std::string& name, Order order, std::int64_t outer,
                  std::int64_t depth) {
  const bool is_deep = order != Order::kOuter;
  const std::int64_t run = order == Order::kDepth ? depth / 4 : is_deep ? outer : outer / 4;
  shader.constant(name + "_deep", is_deep ? 1 : 0);
  shader.define(fmt::format(R"(
fn {0}_outer_of(quad: i32) -> i32 {{ return quad {1} {3} * (4 - 3 * {0}_deep); }}
fn {0}_k_of(quad: i32) -> i32 {{ return quad {2} {3} * (1 + 3 * {0}_deep); }})",
                            name, order == Order::kDepth ? '/' : '%',
                            order == Order::kDepth ? '%' : '/', run));
}

}  // namespace spool::gpu

// Convolution, as the product of an image's patches and the weights, with a batch for each group.
// The gradient of the weights is that of the transposed patches and dy.
#include "devices/gpu/codegen/product.hpp"
#include "devices/gpu/codegen/steps.hpp"
#include "primitives/window.hpp"

namespace spool::gpu {
namespace {

/// The factor "a". Its `pixels` are [batch, space...] of the convolution's result, and its `taps`
/// are [kernel..., channel of the group]. The order says which of them is the depth: the taps lie
/// along it.
void define_patches(Product& product, const Planning& p, const Shape& pixels, const Shape& taps,
                    Order order) {
  const Array image = p.input(0);
  const View& view = image.view;
  const std::size_t rank = pixels.size() - 1;
  const primitives::Window window(p.attributes, p.arguments(), view.sizes, part(taps, 0, rank));
  Shader& shader = product.shader;
  const auto along = [&](const std::string& name, const Shape& domain, std::size_t axis,
                         std::int64_t stride, std::int64_t offset = 0) {
    View places = positions_along(domain, axis);
    places.offset = offset;
    places.strides[axis] = stride;
    shader.places(name, places);
  };
  along("image_of", pixels, 0, view.strides[0], view.offset);
  along("channel_of", taps, rank, view.strides.back());
  shader.size("group_stride", taps.back() * view.strides.back());

  std::string statements;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    along(fmt::format("corner{}", axis), pixels, axis + 1, window.strides[axis],
          -window.before[axis]);
    along(fmt::format("reach{}", axis), taps, axis, window.dilations[axis]);
    shader.size(fmt::format("image_size{}", axis), window.input[axis]);
    shader.size(fmt::format("image_stride{}", axis), view.strides[axis + 1]);
    statements += fmt::format(R"(
  let at{0} = corner{0}(pixel) + reach{0}(tap);
  is_inside = is_inside && u32(at{0}) < u32(image_size{0});
  place += at{0} * image_stride{0};)",
                              axis);
  }
  shader.define(fmt::format(
      R"(
fn a_place(batch: i32, {}) -> i32 {{
  var place = image_of(pixel) + batch * group_stride + channel_of(tap);
  var is_inside = true;{}
  return select(-1, place, is_inside);
}})",
      order == Order::kDepth ? "pixel: i32, tap: i32" : "tap: i32, pixel: i32", statements));
  const View channels{0, {taps.back()}, {view.strides.back()}};
  define_factor(product, "a", image, order,
                taps.back() % 4 == 0 && lies_in_vectors(channels, {view.axes(0, rank + 1)}));
  product.a = order;
}

/// Each group has its own run of the columns of "b".
void multiply_groups(Planning& p, const Shape& pixels, const Shape& taps, Order order, Matrices b) {
  const std::int64_t groups = p.attributes.integer("groups");
  const Shape shape = p.result().shape();
  Product product{.dtype = b.array.dtype,
                  .operands = 2,
                  .batches = groups,
                  .rows = p.result().count() / shape.back(),
                  .columns = shape.back() / groups,
                  .depth = b.depth.count(),
                  .is_grouped = true};
  if (groups > 1) b.outer_per_batch = product.columns;
  define_patches(product, p, pixels, taps, order);
  product.b = define_matrices(product, "b", b);
  multiply(p, std::move(product));
}

Shape all_but_last(const Shape& shape) { return part(shape, 0, shape.size() - 1); }

}  // namespace

void plan_conv(Planning& p) {
  if (p.result().count() == 0) return;
  const Matrices weights = Matrices::of_weights(p.input(1), p.attributes.has("packed"));
  multiply_groups(p, all_but_last(p.result().shape()), weights.depth.sizes, Order::kDepth, weights);
}

void plan_conv_weight_grad(Planning& p) {
  if (p.result().count() == 0) return;
  const Matrices dy = Matrices::of_weights(p.input(1), false);
  multiply_groups(p, dy.depth.sizes, all_but_last(p.result().shape()), Order::kOuter, dy);
}

}  // namespace spool::gpu

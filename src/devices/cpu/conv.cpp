// A convolution is a product whose left operand is the padded image, read in place as its patches.
#include "devices/cpu/product.hpp"
#include "devices/cpu/simd/products.hpp"
#include "devices/cpu/simd/windows.hpp"
#include "devices/cpu/window_rows.hpp"
#include "devices/cpu/winograd.hpp"
#include "primitives/matmul.hpp"

namespace spool::cpu {
namespace {

using primitives::Window;

/// Element (pixel, tap) of the patches is at the sum of their offsets in the padded image.
struct Patches {
  View pixels;  ///< [batch, space...]
  View taps;    ///< [kernel..., channel of the first group]
  View groups;
};

Patches pad_to_patches(Planning& p, const Window& window, const Shape& result) {
  Shape padded = p.shape(0);
  for (std::size_t axis = 0; axis < window.input.size(); ++axis) {
    padded[axis + 1] += window.before[axis] + window.after[axis];
  }
  if (padded != p.shape(0) || p.view(0).strides.back() != 1)
    p.pad(0, append(append({0}, window.before), Shape{0}), padded);

  const View image = p.view(0);
  const std::int64_t groups = p.attributes().integer("groups");
  const std::int64_t channels = padded.back() / groups;
  Patches patches{
      image.axes(0, image.rank() - 1), image.axes(1, image.rank()), {0, {groups}, {channels}}};
  patches.pixels.sizes = part(result, 0, result.size() - 1);
  patches.taps.sizes = append(window.kernel, Shape{channels});
  for (std::size_t axis = 0; axis < window.input.size(); ++axis) {
    patches.pixels.strides[axis + 1] *=
        patches.pixels.sizes[axis + 1] > 1 ? window.strides[axis] : 0;
    patches.taps.strides[axis] *= window.kernel[axis] > 1 ? window.dilations[axis] : 0;
  }
  return patches;
}

/// The channels in a group, if there are several groups, each with as many in the result; or 0.
std::int64_t group_size(const Planning& p) {
  const std::int64_t groups = p.attributes().integer("groups");
  const std::int64_t channels = p.shape(0).back();
  return groups > 1 && channels == p.result().shape.back() ? channels / groups : 0;
}

/// The product that has a row for each of `rows`, and sums over `terms`. Its B is dense, with the
/// columns of all groups side by side.
Product grouped_product(const View& rows, const View& terms, const View& groups,
                        std::int64_t outputs) {
  const View merged = terms.merged().as_matrices();
  const std::int64_t columns = outputs / groups.count();
  return {.rows = rows,
          .segments = merged.axes(0, merged.rank() - 1),
          .run = merged.sizes.back(),
          .step = merged.strides.back(),
          .columns = columns,
          .b_row = outputs,
          .b_column = 1,
          .a_stack = groups,
          .b_stack = {0, groups.sizes, {columns}},
          .side_by_side = true};
}

/// If each of several groups has one channel and a few outputs, gives each output a copy of its
/// channel, which makes the convolution depthwise. Says whether it did.
bool repeat_channels(Planning& p, std::int64_t outputs) {
  const Shape image = p.shape(0);
  const std::int64_t copies = outputs / image.back();
  if (image.back() == 1 || image.back() != p.attributes().integer("groups") || copies == 1 ||
      copies >= primitives::kPanel) {
    return false;
  }
  View& view = p.step.launch.inputs[0].view;
  view.sizes.push_back(copies);
  view.strides.push_back(0);
  p.make_dense(0);
  view = View::dense(with_last(image, outputs));
  return true;
}

Body plan_depthwise(Planning& p, const Window& window, const Epilogue& epilogue,
                    std::int64_t group) {
  p.make_dense(0);
  const WindowRows rows(window, p.shape(0), p.result().shape);
  return [&engine = p.engine, rows, epilogue, group](const Buffers& buffers) {
    rows.for_each_piece(engine.pool, [&](const simd::WindowRow& row, Range pixels) {
      const std::int64_t offset = pixels.begin * row.channels;
      engine.simd.depthwise.convolve(row, group, buffers.input(0), buffers.input(1),
                                     buffers.result(0) + offset,
                                     epilogue.finish(buffers).at(0, offset));
      epilogue.run_rest(buffers, {pixels, {0, row.channels}});
    });
  };
}

/// The rows of dy are cut into chunks by their number alone, and each chunk has sums of its own.
Body plan_depthwise_weight_grad(Planning& p, const Window& window) {
  constexpr std::int64_t kMostChunks = 32;
  p.make_dense(0);
  const WindowRows rows(window, p.shape(0), p.shape(1));
  const std::int64_t chunks = std::min(rows.count(), kMostChunks);
  const std::int64_t count = element_count(p.result().shape);
  p.step.scratch_bytes = static_cast<std::size_t>(chunks) * p.result().bytes();
  const std::int64_t cost = rows.count() / chunks * rows.length() * (count / p.shape(0).back());
  return [&engine = p.engine, rows, chunks, count, cost](const Buffers& buffers) {
    auto* const sums = static_cast<float*>(buffers.scratch);
    engine.pool.split(chunks, cost, [&](Range range) {
      for (std::int64_t chunk = range.begin; chunk < range.end; ++chunk) {
        std::fill_n(sums + chunk * count, count, 0.0F);
        const Range own = Range{0, rows.count()}.part(chunk, chunks);
        for (std::int64_t row = own.begin; row < own.end; ++row) {
          engine.simd.depthwise.weight_grad(rows.row(row), buffers.input(0),
                                            buffers.input(1) + row * rows.length(),
                                            sums + chunk * count);
        }
      }
    });
    add_up(engine, buffers.result(0), sums, chunks, count);
  };
}

Body plan_plain_conv(Planning& p) {
  const Shape result = p.result().shape;
  // Once the image is padded, it is too late to fall back.
  if (p.slot(0).dtype != DType::kF64 || p.attributes().has("packed") ||
      !Epilogue::plan_after(p, DType::kF64)) {
    return {};
  }
  p.make_dense(1);
  const Window window(p.attributes(), p.arguments(), p.shape(0),
                      part(p.shape(1), 0, result.size() - 2));
  const Patches patches = pad_to_patches(p, window, result);
  return plain_product_body(
      p, grouped_product(patches.pixels, patches.taps, patches.groups, result.back()));
}

}  // namespace

Body plan_conv(Planning& p) {
  if (p.slot(0).dtype != DType::kF32) return plan_plain_conv(p);
  const std::optional<Epilogue> epilogue = Epilogue::plan(p);
  const Shape result = p.result().shape;
  const bool is_packed = p.attributes().has("packed");
  const std::int64_t groups = p.attributes().integer("groups");
  const bool panels_straddle_groups =
      is_packed && groups > 1 && result.back() / groups % primitives::kPanel != 0;
  if (!epilogue || panels_straddle_groups) return {};

  p.make_dense(1);
  const Shape weights = p.shape(1);
  const Window window(p.attributes(), p.arguments(), p.shape(0),
                      part(weights, is_packed ? 1 : 0, weights.size() - 2));
  if (!is_packed && group_size(p) > 0 && p.engine.simd.depthwise.lanes % group_size(p) == 0)
    return plan_depthwise(p, window, *epilogue, group_size(p));
  if (!is_packed && repeat_channels(p, result.back()))
    return plan_depthwise(p, window, *epilogue, 1);

  if (Body body = plan_winograd(p, window, *epilogue)) return body;

  const Patches patches = pad_to_patches(p, window, result);
  Product product = grouped_product(patches.pixels, patches.taps, patches.groups, result.back());
  product.is_packed = is_packed;
  product.c_stride = p.row_stride();
  if (is_packed) product.b_stack.strides[0] *= product.depth();
  return product_body(p.engine, product, *epilogue);
}

/// The transposed patches, by dy.
Body plan_conv_weight_grad(Planning& p) {
  p.make_dense(1);
  const Window window(p.attributes(), p.arguments(), p.shape(0),
                      Shape(p.attributes().integers("kernel")));
  if (group_size(p) == 1 || repeat_channels(p, p.shape(1).back()))
    return plan_depthwise_weight_grad(p, window);
  if (Body body = plan_winograd_weight_grad(p, window)) return body;
  const Patches patches = pad_to_patches(p, window, p.shape(1));
  Product product =
      grouped_product(patches.taps, patches.pixels, patches.groups, p.shape(1).back());
  product.may_cut_sums = true;
  return product_body(p.engine, product, {});
}

}  // namespace spool::cpu

// Convolutions and pooling, of one image without a batch axis. The shape of the result says how
// many windows there are.
#include <algorithm>

#include "core/memory.hpp"
#include "flutter_ml/call.hpp"
#include "flutter_ml/geometry.hpp"
#include "ops/indexing.hpp"

namespace spool::flutter_ml {
namespace {

/// [channel, row, column], or [row, column] for a rank of 2.
Shape image_shape(const Call& c, Call::Label label, std::size_t rank) {
  if (c.count(label) == 0) fail("{} is empty", c.mention(label));
  return c.shape(label, rank);
}

/// Only the windows that start within `length`, with a stride that is no longer than that.
Sweep within(std::int64_t length, const Sweep& sweep) {
  return {std::min(sweep.count, ceil_div(length, sweep.stride)), sweep.size,
          std::min(sweep.stride, length)};
}

struct Convolution {
  /// Of one channel to one, with no padding and no stride.
  static Convolution plain(const Call& c, Call::Label x, Call::Label k, Call::Label y) {
    const Shape image = image_shape(c, x, 2);
    const Shape kernel = image_shape(c, k, 2);
    const Shape result = image_shape(c, y, 2);
    if (result[0] + kernel[0] > image[0] + 1 || result[1] + kernel[1] > image[1] + 1)
      fail("{} is too small for {} and {}", c.mention(x), c.mention(k), c.mention(y));
    return {append({1}, image), append({1, 1}, kernel), append({1}, result), {0, 0}, {1, 1}};
  }

  /// The weights have the shape that the numbers give, since layers declare several.
  static Convolution described(const Call& c, Call::Label x, Call::Label y) {
    const Shape image = image_shape(c, x, 3);
    const Shape result = image_shape(c, y, 3);
    const Shape weights{c.integer("cout"), c.integer("cin"), c.integer("kh", 1),
                        c.integer("kw", 1)};
    if (weights[1] != image[0]) fail("cin is {}, which does not fit {}", weights[1], c.mention(x));
    if (weights[0] != result[0])
      fail("cout is {}, which does not fit {}", weights[0], c.mention(y));
    return {image,
            weights,
            result,
            {c.integer("pad_top", 0, image[1] + weights[2]),
             c.integer("pad_left", 0, image[2] + weights[3])},
            {c.integer("stride_h", 1), c.integer("stride_w", 1)}};
  }

  Value forward(Call& c, Call::Label x, Call::Label w) const {
    return apply(c.as(x, image), c.as(w, weights));
  }

  void add_to_image(Call& c, Call::Label w, Call::Label dx) const {
    const auto of_image = [&](const Value& x, const Value& k) { return apply(x, k); };
    c.add(dx, transposed(of_image, image, c.as("dy", result), c.as(w, weights)));
  }

  void add_to_weights(Call& c, Call::Label x, Call::Label dw) const {
    const auto of_weights = [&](const Value& k, const Value& pixels) { return apply(pixels, k); };
    c.add(dw, transposed(of_weights, weights, c.as("dy", result), c.as(x, image)));
  }

  Value apply(const Value& x, const Value& w) const {
    WindowOptions window;
    for (const std::size_t axis : {0, 1}) {
      const std::int64_t length = image[axis + 1] + padding[axis];
      const auto [count, size, stride] =
          within(length, {result[axis + 1], weights[axis + 2], strides[axis]});
      window.stride.push_back(stride);
      window.pad_before.emplace_back(padding[axis]);
      window.pad_after.emplace_back(
          std::max<std::int64_t>(0, (count - 1) * stride + size - length));
    }
    return resized(squeeze(conv(expand_dims(x, 0), w, {}, window), 0), result);
  }

  Shape image;
  Shape weights;
  Shape result;
  Shape padding;
  Shape strides;
};

/// [channel, kernel row, kernel column, row, column].
Value patches(const Value& x, const Shape& kernel) {
  const auto sweep = [&](std::int64_t axis, std::int64_t size) {
    return Sweep{x.size(axis).value() - size + 1, size, 1};
  };
  return transpose(windows(windows(x, 2, sweep(2, kernel[1])), 1, sweep(1, kernel[0])),
                   {0, 2, 4, 1, 3});
}

Shape kernel_within(const Call& c, const Shape& image) {
  return {c.integer("kh", 1, image[1]), c.integer("kw", 1, image[2])};
}

void col2im(Call& c) {
  const Shape x = image_shape(c, "dx", 3);
  const Shape k = kernel_within(c, x);
  const Value dy = c.as("dy", {x[0], k[0], k[1], x[1] - k[0] + 1, x[2] - k[1] + 1});
  c.add("dx",
        transposed([&](const Value& image, const Value&) { return patches(image, k); }, x, dy));
}

/// A vector is one row, with windows of one row.
struct Pooling {
  Pooling(const Call& c, Call::Label x, Call::Label y, std::size_t rank)
      : image(append(Shape::filled(2 - rank, 1), image_shape(c, x, rank))),
        result(append(Shape::filled(2 - rank, 1), image_shape(c, y, rank))),
        size(c.integer("size", 1)),
        stride(c.integer("stride", 1)) {}

  /// The windows along one axis that meet the image. An axis at a time keeps the work and the
  /// memory in proportion to their side, and not to their area.
  Value cells(const Value& x, std::int64_t axis, double fill) const {
    const std::int64_t length = x.size(axis).value();
    const std::int64_t count = result[static_cast<std::size_t>(axis)];
    return windows(x, axis, within(length, {count, std::min(size, length), stride}), fill);
  }

  Value average(const Value& x) const {
    return resized(sum(cells(sum(cells(x, 1, 0), 2), 0, 0), 1) / (size * size), result);
  }

  Shape image;
  Shape result;
  std::int64_t size;
  std::int64_t stride;
};

/// The first maximum wins, and NaN never does.
void max_pooling(Call& c, std::size_t rank) {
  constexpr std::int64_t kExactFloats = std::int64_t{1} << 24;
  if (c.count("x") > kExactFloats)
    fail("{} has more than 2^24 elements, so idx could not hold their positions", c.mention("x"));
  const Pooling pooling(c, "x", "y", rank);
  const Value x = c.as("x", pooling.image);
  Value y = where(isnan(x), -ops::kInfinite, x);
  Value first = reshape(iota({c.count("x")}, 0, DType::kF32), x.sizes());
  for (const std::int64_t axis : {1, 0}) {
    const Value cells = pooling.cells(y, axis, -ops::kInfinite);
    const Value best = amax(cells, axis + 1, true);
    first =
        amin(where(equal(cells, best), pooling.cells(first, axis, 0), ops::kInfinite), axis + 1);
    y = squeeze(best, axis + 1);
  }
  c.set("y", resized(y, pooling.result, -ops::kInfinite));
  c.set("idx", resized(where(greater(y, -ops::kInfinite), first, -1), pooling.result, -1));
}

void max_pooling_backward(Call& c) {
  const Value index = c.indices(c("idx"), c.count("dx"), "an index", true);
  c.set("dx", ops::put(c.flat("dx"), index, where(greater(c("idx"), -1), c("dy"), 0), 0, "sum"));
}

#define GEOMETRY \
  " cin:i32 cout:i32 kh:i32 kw:i32 pad_top:i32 pad_left:i32 stride_h:i32 stride_w:i32"

constexpr Opcode kWindowOpcodes[] = {
    {800, "CONV2D_FORWARD", "x k >y",
     [](Call& c) { c.set("y", Convolution::plain(c, "x", "k", "y").forward(c, "x", "k")); }},
    {801, "CONV2D_BACKWARD_INPUT", "dy k >dx",
     [](Call& c) { Convolution::plain(c, "dx", "k", "dy").add_to_image(c, "k", "dx"); }},
    {803, "CONV2D_BACKWARD_KERNEL", "x dy >dk",
     [](Call& c) { Convolution::plain(c, "x", "dk", "dy").add_to_weights(c, "x", "dk"); }},
    {804, "CONV2D_MULTI_FORWARD", "x w bias >y" GEOMETRY,
     [](Call& c) {
       const Value y = Convolution::described(c, "x", "y").forward(c, "x", "w");
       c.set("y", y + c.as("bias", {c.integer("cout"), 1, 1}));
     }},
    {805, "CONV2D_MULTI_BACKWARD_INPUT", "dy w >dx" GEOMETRY,
     [](Call& c) { Convolution::described(c, "dx", "dy").add_to_image(c, "w", "dx"); }},
    {807, "CONV2D_MULTI_BACKWARD_WEIGHT", "x dy >dw >dbias" GEOMETRY,
     [](Call& c) {
       const Convolution convolution = Convolution::described(c, "x", "dy");
       convolution.add_to_weights(c, "x", "dw");
       c.add("dbias", sum(c.as("dy", convolution.result), {1, 2}));
     }},
    {808, "IM2COL", "x >y kh:i32 kw:i32",
     [](Call& c) {
       const Shape x = image_shape(c, "x", 3);
       c.set("y", patches(c.as("x", x), kernel_within(c, x)));
     }},
    {809, "COL2IM", "dy >dx kh:i32 kw:i32", col2im},
    {810, "MAX_POOL_1D_FORWARD", "x >y >idx size:i32 stride:i32",
     [](Call& c) { max_pooling(c, 1); }},
    {811, "MAX_POOL_1D_BACKWARD", "dy idx >dx", max_pooling_backward},
    {812, "MAX_POOL_2D_FORWARD", "x >y >idx size:i32 stride:i32",
     [](Call& c) { max_pooling(c, 2); }},
    {813, "MAX_POOL_2D_BACKWARD", "dy idx >dx", max_pooling_backward},
    {814, "AVG_POOL_2D_FORWARD", "x >y size:i32 stride:i32",
     [](Call& c) { c.set("y", Pooling(c, "x", "y", 2).average(c.rows("x"))); }},
    {815, "AVG_POOL_2D_BACKWARD", "dy >dx size:i32 stride:i32",
     [](Call& c) {
       const Pooling pooling(c, "dx", "dy", 2);
       const auto average = [&](const Value& x, const Value&) { return pooling.average(x); };
       c.add("dx", transposed(average, pooling.image, c.rows("dy")));
     }},
};

#undef GEOMETRY

}  // namespace

std::span<const Opcode> window_opcodes() { return kWindowOpcodes; }

}  // namespace spool::flutter_ml

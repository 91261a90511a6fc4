// The result is cut into squares. Each square's patch is transformed, each position of the
// transformed squares is one matrix product over the channels, and the products are transformed
// back.
#include "devices/cpu/winograd.hpp"

#include "devices/cpu/simd/products.hpp"
#include "devices/cpu/simd/winograd.hpp"
#include "devices/cpu/thread_scratch.hpp"
#include "primitives/matmul.hpp"

namespace spool::cpu {
namespace {

using primitives::kPanel;

/// With fewer squares, reading the larger weights costs more than the multiplications saved.
constexpr std::int64_t kFewestSquares = 16;
constexpr std::int64_t kFewestChannels = 32;
/// The squares that go through one call of the product kernel.
constexpr std::int64_t kBatch = 30;
constexpr std::size_t kMostPositions = 36;

std::int64_t squares_of(const Shape& result, std::int64_t side) {
  return result[0] * ceil_div(result[1], side) * ceil_div(result[2], side);
}

class Winograd {
 public:
  Winograd(Planning& p, const primitives::Window& window, Epilogue epilogue,
           const simd::WinogradTransforms& transforms)
      : engine_(p.engine),
        transforms_(transforms),
        epilogue_(std::move(epilogue)),
        image_(View::dense(p.shape(0))),
        result_(View::dense(p.result().shape)),
        before_(window.before),
        grid_{result_.sizes[0], ceil_div(result_.sizes[1], transforms.side),
              ceil_div(result_.sizes[2], transforms.side)},
        squares_(element_count(grid_)),
        inputs_(image_.sizes.back()),
        outputs_(result_.sizes.back()),
        positions_((transforms.side + 2) * (transforms.side + 2)),
        zeros_(static_cast<std::size_t>(inputs_)),
        weights_(transform_weights(p.constant(1))),
        is_fused_(squares_ >= 4 * kBatch) {
    if (!is_fused_) {
      p.step.scratch_bytes =
          static_cast<std::size_t>(2 * positions_ * position_stride(squares_)) * sizeof(float);
    }
  }

  void operator()(const Buffers& buffers) const {
    is_fused_ ? run_fused(buffers) : run_staged(buffers);
  }

 private:
  /// The transformed squares from `first` on: [position, square, channel].
  struct Stage {
    float* data;
    std::int64_t position_stride;
    std::int64_t first;
  };

  /// A line more than is needed, so that the positions fall in different sets of the cache.
  std::int64_t position_stride(std::int64_t squares) const {
    return squares * std::max(inputs_, outputs_) + kPanel;
  }

  /// From [panel, tap, input, 16] to [position, panel, input, 16].
  const float* transform_weights(const float* packed) const {
    const std::int64_t count = inputs_ * kPanel;
    return engine_.derived.get(
        packed, inputs_ * positions_, positions_ * inputs_ * outputs_, [&](float* to) {
          engine_.pool.split(outputs_ / kPanel, positions_ * count, [&](Range panels) {
            for (std::int64_t panel = panels.begin; panel < panels.end; ++panel) {
              transforms_.weights(packed + panel * 9 * count, count, to + panel * count,
                                  inputs_ * outputs_);
            }
          });
        });
  }

  /// With many squares, a thread takes a few through all three stages within its own cache. Each
  /// product overwrites the input of the one before it.
  void run_fused(const Buffers& buffers) const {
    const std::int64_t batches = round_up(ceil_div(squares_, kBatch), 2);
    engine_.pool.run(batches, [&](std::int64_t batch) {
      thread_local ThreadScratch scratch;
      const Range squares = Range{0, squares_}.part(batch, batches);
      const std::int64_t stride = position_stride(squares.size());
      const Stage products{scratch.get((positions_ + 1) * stride), stride, squares.begin};
      const Stage patches{products.data + stride, stride, squares.begin};
      transform_input(buffers, squares, patches);
      multiply({0, positions_}, squares, patches, products);
      transform_output(buffers, squares, products);
    });
  }

  /// With few, the threads divide the positions instead, so that each weight is read once.
  void run_staged(const Buffers& buffers) const {
    const std::int64_t stride = position_stride(squares_);
    const Stage patches{static_cast<float*>(buffers.scratch), stride, 0};
    const Stage products{patches.data + positions_ * stride, stride, 0};
    ThreadPool& pool = engine_.pool;
    pool.split(squares_, 2 * positions_ * inputs_,
               [&](Range squares) { transform_input(buffers, squares, patches); });
    pool.split(positions_, squares_ * inputs_ * outputs_ / 4, [&](Range positions) {
      multiply(positions, {0, squares_}, patches, products);
    });
    pool.split(squares_, 2 * positions_ * outputs_,
               [&](Range squares) { transform_output(buffers, squares, products); });
  }

  /// The position in the result of a square's first pixel.
  Shape corner_of(std::int64_t square) const {
    const Shape cell = position_at(square, grid_);
    return {cell[0], cell[1] * transforms_.side, cell[2] * transforms_.side, 0};
  }

  void transform_input(const Buffers& buffers, Range squares, const Stage& to) const {
    const std::int64_t wide = transforms_.side + 2;
    std::array<const float*, kMostPositions> pixels{};
    for (std::int64_t square = squares.begin; square < squares.end; ++square) {
      const Shape corner = corner_of(square);
      const float* image = buffers.input(0) + corner[0] * image_.strides[0];
      const float** next = pixels.data();
      for (std::int64_t y = corner[1] - before_[0], bottom = y + wide; y < bottom; ++y) {
        for (std::int64_t x = corner[2] - before_[1], right = x + wide; x < right; ++x) {
          const bool is_inside = y >= 0 && y < image_.sizes[1] && x >= 0 && x < image_.sizes[2];
          *next++ = is_inside ? image + y * image_.strides[1] + x * inputs_ : zeros_.data();
        }
      }
      transforms_.input(pixels.data(), inputs_, to.data + (square - to.first) * inputs_,
                        to.position_stride);
    }
  }

  void multiply(Range positions, Range squares, const Stage& from, const Stage& to) const {
    std::array<std::int64_t, 4 * kBatch> rows{};
    for (std::size_t row = 0; row < rows.size(); ++row)
      rows[row] = static_cast<std::int64_t>(row) * inputs_;
    for (std::int64_t position = positions.begin; position < positions.end; ++position) {
      engine_.simd.products.multiply(
          {from.data + position * from.position_stride,
           std::span(rows).first(static_cast<std::size_t>(squares.size())), simd::kOneSegment,
           inputs_, 1, weights_ + position * inputs_ * outputs_, inputs_ * kPanel, outputs_,
           to.data + position * to.position_stride, outputs_});
    }
  }

  void transform_output(const Buffers& buffers, Range squares, const Stage& from) const {
    const simd::Finish finish = epilogue_.finish(buffers);
    for (std::int64_t square = squares.begin; square < squares.end; ++square) {
      const Shape corner = corner_of(square);
      const std::int64_t offset = result_.at(corner);
      const std::int64_t rows = std::min(transforms_.side, result_.sizes[1] - corner[1]);
      const std::int64_t columns = std::min(transforms_.side, result_.sizes[2] - corner[2]);
      transforms_.output(from.data + (square - from.first) * outputs_, from.position_stride,
                         {buffers.result(0) + offset, result_.strides[1], outputs_}, rows, columns,
                         finish.at(0, offset));
      for (std::int64_t row = 0; epilogue_.has_rest() && row < rows; ++row) {
        const std::int64_t pixel = offset / outputs_ + row * result_.sizes[2];
        epilogue_.run_rest(buffers, {{pixel, pixel + columns}, {0, outputs_}});
      }
    }
  }

  const Engine& engine_;
  simd::WinogradTransforms transforms_;
  Epilogue epilogue_;
  View image_;
  View result_;
  Shape before_;
  Shape grid_;  ///< The squares: [batch, down, across].
  std::int64_t squares_;
  std::int64_t inputs_;
  std::int64_t outputs_;
  std::int64_t positions_;
  std::vector<float> zeros_;  ///< A pixel of padding.
  const float* weights_;
  bool is_fused_;
};

}  // namespace

Body plan_winograd(Planning& p, const primitives::Window& window, const Epilogue& epilogue) {
  const Shape result = p.result().shape;
  const auto suits = [](std::int64_t channels) {
    return channels >= kFewestChannels && channels % kPanel == 0;
  };
  if (window.kernel != Shape{3, 3} || window.strides != Shape{1, 1} ||
      window.dilations != Shape{1, 1} || p.attributes().integer("groups") != 1 ||
      !p.attributes().has("packed") || p.constant(1) == nullptr || !suits(p.shape(0).back()) ||
      !suits(result.back())) {
    return {};
  }
  const simd::WinogradTransforms* best = nullptr;
  std::int64_t fewest_products =
      7 * (element_count(result) / result.back());  // Of 9: the transforms cost too.
  for (const simd::WinogradTransforms* transforms :
       {&p.engine.simd.winograd.small, &p.engine.simd.winograd.large}) {
    const std::int64_t squares = squares_of(result, transforms->side);
    const std::int64_t products = squares * (transforms->side + 2) * (transforms->side + 2);
    if (squares < kFewestSquares || products >= fewest_products) continue;
    best = transforms;
    fewest_products = products;
  }
  if (best == nullptr) return {};
  p.make_dense(0);
  return Winograd(p, window, epilogue, *best);
}

}  // namespace spool::cpu

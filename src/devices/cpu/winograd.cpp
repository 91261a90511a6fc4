// Each square's patch is transformed, each position of the transformed squares is one matrix
// product over the channels, and the products are transformed back.
#include "devices/cpu/winograd.hpp"

#include "devices/cpu/caches.hpp"
#include "devices/cpu/simd/products.hpp"
#include "devices/cpu/squares.hpp"
#include "devices/cpu/thread_scratch.hpp"

namespace spool::cpu {
namespace {

using primitives::kPanel;
using Stage = Squares::Stage;

/// With fewer squares, reading the larger weights costs more than the multiplications saved.
constexpr std::int64_t kFewestSquares = 16;
/// The squares that go through one call of the product kernel.
constexpr Range kBatch{24, 120};

class Winograd {
 public:
  Winograd(Planning& p, Squares squares, Epilogue epilogue)
      : engine_(p.engine),
        squares_(std::move(squares)),
        epilogue_(std::move(epilogue)),
        width_(p.result().shape[2]),
        inputs_(p.shape(0).back()),
        outputs_(p.result().shape.back()),
        pixel_stride_(p.row_stride()),
        is_packed_(p.attributes().has("packed")),
        weight_stride_(Stage::stride_for(inputs_ * outputs_)),
        weight_count_(squares_.positions() * weight_stride_),
        are_weights_cached_(weight_count_ <= caches().second / 2) {
    // Weights that stay cached leave less room, and those that do not want many squares each.
    const std::int64_t fitting = caches().second / (are_weights_cached_ ? 4 : 2) /
                                 (squares_.positions() * std::max(inputs_, outputs_));
    const std::int64_t batch =
        std::clamp(fitting, (are_weights_cached_ ? 1 : 2) * kBatch.begin, kBatch.end / 2);
    if (squares_.count() > (are_weights_cached_ ? 2 * kBatch.begin : kBatch.end))
      batches_ = std::min(round_up(ceil_div(squares_.count(), batch), engine_.pool.threads()),
                          squares_.count() / 6);
    for (std::size_t row = 0; row < rows_.size(); ++row)
      rows_[row] = static_cast<std::int64_t>(row) * inputs_;

    if (const float* constant = p.constant(1)) {
      const std::int64_t form = 2 * inputs_ * squares_.positions() + (is_packed_ ? 1 : 0);
      kept_ = engine_.derived.get(constant, form, weight_count_,
                                  [&](float* to) { transform_weights(constant, to); });
    }
    const std::int64_t stages =
        batches_ > 0 ? 0 : 2 * squares_.positions() * position_stride(squares_.count());
    p.step.scratch_bytes =
        static_cast<std::size_t>(stages + (kept_ != nullptr ? 0 : weight_count_)) * sizeof(float);
  }

  void operator()(const Buffers& buffers) const {
    auto* scratch = static_cast<float*>(buffers.scratch);
    const float* weights = kept_;
    if (weights == nullptr) {
      transform_weights(buffers.input(1), scratch);
      weights = std::exchange(scratch, scratch + weight_count_);
    }
    batches_ > 0 ? run_fused(buffers, weights) : run_staged(buffers, weights, scratch);
  }

 private:
  std::int64_t position_stride(std::int64_t squares) const {
    return Stage::stride_for(squares * std::max(inputs_, outputs_));
  }

  /// To [position, panel, input, 16].
  void transform_weights(const float* from, float* to) const {
    const std::int64_t count = inputs_ * kPanel;
    engine_.pool.split(outputs_ / kPanel, squares_.positions() * count, [&](Range panels) {
      for (std::int64_t panel = panels.begin; panel < panels.end; ++panel) {
        const simd::Strided<const float> taps =
            is_packed_ ? simd::Strided{from + panel * 9 * count, count, kPanel}
                       : simd::Strided{from + panel * kPanel, inputs_ * outputs_, outputs_};
        squares_.transforms().weights(taps, inputs_, to + panel * count, weight_stride_);
      }
    });
  }

  /// With many squares, a thread takes a few through all three stages within its own cache. Each
  /// product overwrites the input of the one before it.
  void run_fused(const Buffers& buffers, const float* weights) const {
    engine_.pool.run(batches_, [&](std::int64_t batch) {
      thread_local ThreadScratch scratch;
      const Range squares = Range{0, squares_.count()}.part(batch, batches_);
      const std::int64_t stride = position_stride(squares.size());
      const Stage products{scratch.get((squares_.positions() + 1) * stride), stride};
      const Stage patches{products.data + stride, stride};
      squares_.transform_patches(buffers.input(0), squares, {0, inputs_}, patches);
      multiply({0, squares_.positions()}, squares.size(), patches, weights, products);
      transform_output(buffers, squares, products);
    });
  }

  /// With few, the threads divide the positions instead, so that each weight is read once.
  void run_staged(const Buffers& buffers, const float* weights, float* scratch) const {
    const std::int64_t count = squares_.count();
    const std::int64_t positions = squares_.positions();
    const std::int64_t stride = position_stride(count);
    const Stage patches{scratch, stride};
    const Stage products{scratch + positions * stride, stride};
    ThreadPool& pool = engine_.pool;
    pool.split(count, 2 * positions * inputs_, [&](Range squares) {
      squares_.transform_patches(buffers.input(0), squares, {0, inputs_},
                                 {patches.data + squares.begin * inputs_, stride});
    });
    pool.split(positions, count * inputs_ * outputs_ / 4,
               [&](Range own) { multiply(own, count, patches, weights, products); });
    pool.split(count, 2 * positions * outputs_, [&](Range squares) {
      transform_output(buffers, squares, {products.data + squares.begin * outputs_, stride});
    });
  }

  void multiply(Range positions, std::int64_t squares, const Stage& from, const float* weights,
                const Stage& to) const {
    for (std::int64_t position = positions.begin; position < positions.end; ++position) {
      const float* const panels = weights + position * weight_stride_;
      engine_.simd.products.multiply(
          {.a = from.data + position * from.position_stride,
           .rows = std::span(rows_).first(static_cast<std::size_t>(squares)),
           .segments = simd::kOneSegment,
           .run = inputs_,
           .step = 1,
           .panels = panels,
           .panel_stride = inputs_ * kPanel,
           .columns = outputs_,
           .c = to.data + position * to.position_stride,
           .c_stride = outputs_,
           .next_panels = weight_count_ <= caches().second / 4 && batches_ > 0
                              ? nullptr
                              : panels + weight_stride_});
    }
  }

  void transform_output(const Buffers& buffers, Range squares, const Stage& from) const {
    const simd::Finish finish = epilogue_.finish(buffers);
    std::int64_t unfinished = 0;  // The pixels to the left whose epilogue has not run to its end.
    Squares::Corner at = squares_.corner(squares.begin);
    for (std::int64_t square = squares.begin; square < squares.end;
         ++square, at = squares_.after(at)) {
      const std::int64_t pixel = squares_.pixel(at);
      const std::int64_t offset = pixel * pixel_stride_;
      squares_.transforms().output(
          from.data + (square - squares.begin) * outputs_, from.position_stride,
          {at.rows, at.columns, outputs_},
          {buffers.result(0) + offset, width_ * pixel_stride_, pixel_stride_},
          finish.at(0, offset));
      unfinished += at.columns;
      if (at.x + at.columns < width_ && square + 1 < squares.end) continue;
      const std::int64_t together = unfinished == width_ ? at.rows : 1;
      for (std::int64_t row = 0; epilogue_.has_rest() && row < at.rows; row += together) {
        const std::int64_t first = pixel + at.columns - unfinished + row * width_;
        epilogue_.run_rest(buffers, {{first, first + together * unfinished}, {0, outputs_}});
      }
      unfinished = 0;
    }
  }

  const Engine& engine_;
  Squares squares_;
  Epilogue epilogue_;
  std::int64_t width_;
  std::int64_t inputs_;
  std::int64_t outputs_;
  std::int64_t pixel_stride_;
  bool is_packed_;
  std::int64_t weight_stride_;
  std::int64_t weight_count_;
  bool are_weights_cached_;
  std::int64_t batches_ = 0;  ///< None, if it is staged.
  std::array<std::int64_t, kBatch.end> rows_{};
  const float* kept_ = nullptr;
};

}  // namespace

Body plan_winograd(Planning& p, const primitives::Window& window, const Epilogue& epilogue) {
  if (p.attributes().integer("groups") != 1) return {};
  std::optional<Squares> squares =
      Squares::cut(p.engine, window, p.shape(0), p.result().shape,
                   (p.constant(1) != nullptr ? 1 : 3) * kFewestSquares);
  if (!squares) return {};
  p.make_dense(0);
  return Winograd(p, std::move(*squares), epilogue);
}

}  // namespace spool::cpu

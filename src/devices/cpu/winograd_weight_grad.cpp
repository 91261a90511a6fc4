// The forward method, transposed: both the patches and the squares of dy are transformed, each
// position is a product that sums over the squares, and the sums are transformed back to taps.
//
// A task has a block of the inputs, a block of the outputs and a part of the squares. The shapes
// alone fix those, and its sums stay in its own cache.
#include "devices/cpu/product.hpp"
#include "devices/cpu/simd/products.hpp"
#include "devices/cpu/squares.hpp"
#include "devices/cpu/thread_scratch.hpp"
#include "devices/cpu/winograd.hpp"

#include <numeric>

namespace spool::cpu {
namespace {

using primitives::kPanel;
using Stage = Squares::Stage;

constexpr std::int64_t kBlockChannels = 4 * kPanel;
/// The squares that are transformed at a time, and the fewest that repay a task's last transform.
constexpr std::int64_t kBatchSquares = 32;
constexpr std::int64_t kSmallestPart = 2 * kBatchSquares;
constexpr std::int64_t kTasksWanted = 8;

class WeightGradient {
 public:
  WeightGradient(Planning& p, Squares squares)
      : engine_(p.engine),
        squares_(std::move(squares)),
        width_(p.shape(1)[2]),
        inputs_(p.shape(0).back()),
        outputs_(p.shape(1).back()),
        input_blocks_(ceil_div(inputs_, kBlockChannels)),
        output_blocks_(ceil_div(outputs_, kBlockChannels)),
        parts_(std::clamp<std::int64_t>(squares_.count() / kSmallestPart, 1,
                                        ceil_div(kTasksWanted, input_blocks_ * output_blocks_))) {
    if (parts_ > 1) p.step.scratch_bytes = static_cast<std::size_t>(parts_) * p.result().bytes();
    std::iota(rows_.begin(), rows_.end(), 0);
  }

  void operator()(const Buffers& buffers) const {
    const std::int64_t count = 9 * inputs_ * outputs_;
    const std::int64_t blocks = input_blocks_ * output_blocks_;
    float* const sums = parts_ > 1 ? static_cast<float*>(buffers.scratch) : buffers.result(0);
    engine_.pool.run(parts_ * blocks, [&](std::int64_t task) {
      const std::int64_t block = task % blocks;
      add_squares(buffers, Range{0, squares_.count()}.part(task / blocks, parts_),
                  Range{0, inputs_}.part(block / output_blocks_, input_blocks_, kPanel),
                  Range{0, outputs_}.part(block % output_blocks_, output_blocks_, kPanel),
                  sums + task / blocks * count);
    });
    if (parts_ > 1) add_up(engine_, buffers.result(0), sums, parts_, count);
  }

 private:
  void add_squares(const Buffers& buffers, Range all, Range inputs, Range outputs,
                   float* taps) const {
    thread_local ThreadScratch scratch;
    const std::int64_t positions = squares_.positions();
    const std::int64_t patch_stride = Stage::stride_for(kBatchSquares * inputs.size());
    const std::int64_t slope_stride = Stage::stride_for(kBatchSquares * outputs.size());
    const std::int64_t sum_stride = Stage::stride_for(inputs.size() * outputs.size());
    const Stage patches{scratch.get(positions * (patch_stride + slope_stride + sum_stride)),
                        patch_stride};
    const Stage slopes{patches.data + positions * patch_stride, slope_stride};
    float* const sums = slopes.data + positions * slope_stride;

    const std::int64_t batches = ceil_div(all.size(), kBatchSquares);
    for (std::int64_t batch = 0; batch < batches; ++batch) {
      const Range squares = all.part(batch, batches);
      squares_.transform_patches(buffers.input(0), squares, inputs, patches);
      transform_slopes(buffers.input(1), squares, outputs, slopes);
      for (std::int64_t position = 0; position < positions; ++position) {
        engine_.simd.products.multiply(
            {.a = patches.data + position * patch_stride,
             .rows = std::span(rows_).first(static_cast<std::size_t>(inputs.size())),
             .segments = simd::kOneSegment,
             .run = squares.size(),
             .step = inputs.size(),
             .panels = slopes.data + position * slope_stride,
             .panel_stride = kPanel,
             .columns = outputs.size(),
             .c = sums + position * sum_stride,
             .c_stride = outputs.size(),
             .accumulate = batch > 0,
             .panel_step = outputs.size()});
      }
    }
    for (std::int64_t input = inputs.begin; input < inputs.end; ++input) {
      squares_.transforms().weights_grad(sums + (input - inputs.begin) * outputs.size(), sum_stride,
                                         outputs.size(), taps + input * outputs_ + outputs.begin,
                                         inputs_ * outputs_);
    }
  }

  void transform_slopes(const float* dy, Range squares, Range channels, const Stage& to) const {
    Squares::Corner at = squares_.corner(squares.begin);
    for (std::int64_t square = squares.begin; square < squares.end;
         ++square, at = squares_.after(at)) {
      squares_.transforms().output_grad(
          {dy + squares_.pixel(at) * outputs_ + channels.begin, width_ * outputs_, outputs_},
          {at.rows, at.columns, channels.size()},
          to.data + (square - squares.begin) * channels.size(), to.position_stride);
    }
  }

  const Engine& engine_;
  Squares squares_;
  std::int64_t width_;
  std::int64_t inputs_;
  std::int64_t outputs_;
  std::int64_t input_blocks_;
  std::int64_t output_blocks_;
  std::int64_t parts_;
  std::array<std::int64_t, kBlockChannels> rows_{};
};

}  // namespace

Body plan_winograd_weight_grad(Planning& p, const primitives::Window& window) {
  if (p.attributes().integer("groups") != 1) return {};
  std::optional<Squares> squares =
      Squares::cut(p.engine, window, p.shape(0), p.shape(1), kBatchSquares);
  if (!squares) return {};
  p.make_dense(0);
  return WeightGradient(p, std::move(*squares));
}

}  // namespace spool::cpu

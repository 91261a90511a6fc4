#include "compiler/small_formats.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "core/cancel.hpp"
#include "core/error.hpp"
#include "core/memory.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"
#include "primitives/quantized.hpp"

namespace spool {
namespace {

using primitives::kPanel;
using primitives::kWordBytes;

constexpr std::int64_t kBlock = SmallFormat::kBlock;
constexpr float kLargestF16 = 65504;

// The blocks of four neighbouring columns are rounded together, in the vectors that every processor
// has. So the bytes do not depend on which further instructions it has.
constexpr std::int64_t kLanes = 4;
using Floats [[gnu::vector_size(kLanes * sizeof(float))]] = float;
using Words [[gnu::vector_size(kLanes * sizeof(float))]] = std::uint32_t;
using Integers [[gnu::vector_size(kLanes * sizeof(float))]] = std::int32_t;
using Block = std::array<Floats, kBlock>;

Floats splat(float value) { return Floats{} + value; }
Floats magnitude(Floats x) { return x < 0 ? -x : x; }
Floats over(Floats x, Floats divisor) { return divisor != 0 ? x / divisor : Floats{}; }

/// The nearest multiple of a power of two, with ties to even.
Floats multiple_near(Floats x, Floats step) { return (x + step * 0x1.8p23F) - step * 0x1.8p23F; }

/// The integers from -`top` to `top` - 1, under any scale.
struct EvenGrid {
  float top;

  Floats nearest(Floats x) const {
    x = x > -top ? x : splat(-top);
    return multiple_near(x < top - 1 ? x : splat(top - 1), splat(1));
  }
  Floats code(Floats number) const { return number + top; }

  /// Offers scales as shares of the block's peak. The peak goes to the negative end, which is the
  /// longer, or somewhat short of it, or is clipped.
  template <class Offer>
  void search(Floats /*peak*/, Offer offer) const {
    const bool is_coarse = top <= 8;
    const float step = is_coarse ? 0.25F : 1;
    for (int i = -5; i <= (is_coarse ? 4 : 0); ++i)
      offer(splat(-1 / (top + step * static_cast<float>(i))), true);
  }
};

/// 0, 0.5, 1, 1.5, 2, 3, 4 and 6 with either sign, under a power of two.
struct E2m1Grid {
  static Floats nearest(Floats x) {
    const Floats size = magnitude(x) < 6 ? magnitude(x) : splat(6);
    const Floats near =
        multiple_near(size, size < 2 ? splat(0.5) : (size < 4 ? splat(1) : splat(2)));
    return x < 0 ? -near : near;
  }
  static Floats code(Floats number) {
    const Floats size = magnitude(number);
    return (size < 2 ? 2 * size : (size < 6 ? size + 2 : splat(7))) +
           (number < 0 ? splat(8) : Floats{});
  }

  /// The scale of OCP MX 1.0, which puts the peak from 4 up to 8, and its neighbours.
  template <class Offer>
  static void search(Floats peak, Offer offer) {
    const auto power = std::bit_cast<Floats>(std::bit_cast<Words>(peak) & 0x7f800000);
    for (const float share : {0.25F, 0.5F, 0.125F}) offer(over(power * share, peak), false);
  }
};

template <class Grid>
Floats best_scale(const Block& block, const float* importance, const Grid& grid) {
  Floats peak{};
  for (const Floats& x : block) peak = magnitude(x) > magnitude(peak) ? x : peak;
  Block shares;  // NOLINT(*-member-init): of the peak, so that no square overflows.
  std::ranges::transform(block, shares.begin(), [&](Floats x) { return over(x, peak); });

  Floats best{};
  Floats best_gain{};
  // With `may_fit`, the scale only chooses the numbers, and is then fitted to them.
  grid.search(peak, [&](Floats scale, bool may_fit) {
    const Floats factor = over(splat(1), scale);
    Floats agreement{};
    Floats square{};
    for (std::size_t k = 0; k < kBlock; ++k) {
      const Floats number = grid.nearest(shares[k] * factor);
      const Floats weighted = number * importance[k];
      agreement += weighted * shares[k];
      square += weighted * number;
    }
    if (may_fit) scale = over(agreement, square);
    const Floats gain = scale * (2 * agreement - scale * square);  // What the error is less by.
    best = gain > best_gain ? scale : best;
    best_gain = gain > best_gain ? gain : best_gain;
  });
  return best * peak;
}

/// With zeros beyond the matrix.
Block block_at(const Tensor& matrix, std::int64_t row, std::int64_t column) {
  const std::int64_t columns = matrix.shape()[1];
  const float* const elements = matrix.values<float>().data();
  Block block{};
  for (std::int64_t k = 0; column < columns && k < std::min(kBlock, matrix.shape()[0] - row); ++k) {
    const float* from = elements + (row + k) * columns + column;
    Floats& to = block[static_cast<std::size_t>(k)];
    if (column + kLanes <= columns) {
      std::memcpy(&to, from, sizeof(to));
    } else {
      std::memcpy(&to, from, static_cast<std::size_t>(columns - column) * sizeof(float));
    }
  }
  return block;
}

/// Gives the scales as they will be read back.
Floats store_scales(Floats scales, Tensor& all, std::int64_t at) {
  const DType dtype = all.dtype();
  for (std::int64_t lane = 0; lane < kLanes; ++lane) {
    // That type has no zero, and its least number would be taken for one.
    const float wanted = dtype == DType::kF8E8M0 ? std::max(scales[lane], 0x1p-126F) : scales[lane];
    const Scalar scale = Scalar::of(dtype, wanted);
    store(dtype, all.mutable_bytes(), at + lane, scale);
    scales[lane] = static_cast<float>(scale.real());
  }
  return scales;
}

template <class Grid>
void fill(Blocks& blocks, const Tensor& matrix, const std::vector<float>& importance,
          const Grid& grid) {
  const Shape& shape = blocks.numbers.shape();
  const std::int64_t words = shape[2];
  const std::int64_t per_word = kBlock / words;
  const std::int64_t bits = 32 / per_word;
  for (std::int64_t row = 0; row < shape[1] * kBlock; row += kBlock) {
    poll_cancel();
    for (std::int64_t column = 0; column < shape[0] * kPanel; column += kLanes) {
      const Block block = block_at(matrix, row, column);
      const std::int64_t number = column / kPanel * shape[1] + row / kBlock;
      const Floats scale = store_scales(best_scale(block, importance.data() + row, grid),
                                        blocks.scales, number * kPanel + column % kPanel);
      const Floats factor = over(splat(1), scale);
      for (std::int64_t word = 0; word < words; ++word) {
        Words packed{};
        for (std::int64_t i = 0; i < per_word; ++i) {
          const Floats x = block[static_cast<std::size_t>(word * per_word + i)];
          const Integers code =
              __builtin_convertvector(grid.code(grid.nearest(x * factor)), Integers);
          packed |= std::bit_cast<Words>(code) << static_cast<std::uint32_t>(i * bits);
        }
        std::memcpy(blocks.numbers.mutable_bytes() +
                        ((number * words + word) * kPanel + column % kPanel) * kWordBytes,
                    &packed, sizeof(packed));
      }
    }
  }
}

}  // namespace

const SmallFormat& SmallFormat::named(std::string_view name) {
  const auto* found = std::ranges::find(kSmallFormats, name, &SmallFormat::name);
  if (found == kSmallFormats.end())
    fail("there is no format of weights {}; there are {}", quote(name), quote_names(kSmallFormats));
  return *found;
}

bool SmallFormat::holds(float largest) const {
  if (largest == 0) return true;
  if (!has_blocks() && floats == DType::kF16) return largest >= 0x1p-14F && largest <= kLargestF16;
  return largest >= 0x1p-100F && largest <= 0x1p120F;
}

float largest_magnitude(const Tensor& tensor) {
  // As integers, magnitudes keep their order, and NaN is the greatest.
  std::int32_t most = 0;
  for (const float x : tensor.values<float>())
    most = std::max(most, std::bit_cast<std::int32_t>(std::abs(x)));
  return std::bit_cast<float>(most);
}

Blocks round_to_blocks(const Tensor& matrix, const SmallFormat& format,
                       std::span<const float> importance) {
  const std::int64_t panels = ceil_div(matrix.shape()[1], kPanel);
  const std::int64_t count = ceil_div(matrix.shape()[0], kBlock);
  DType scale_type = format.floats;
  if (!format.is_e2m1()) {
    // The numbers are chosen for the scale as it is stored, so it needs only a few bits.
    const float scale = largest_magnitude(matrix) / format.zero_point();
    if (scale != 0 && (scale < 0x1p-17F || scale > kLargestF16 / 2)) scale_type = DType::kF32;
  }
  Blocks blocks{Tensor::uninitialized(
                    DType::kU8, {panels, count, kBlock * format.bits / 32, kPanel, kWordBytes}),
                Tensor::uninitialized(scale_type, {panels, count, kPanel})};
  std::vector<float> of_each_row(importance.begin(), importance.end());
  of_each_row.resize(static_cast<std::size_t>(count * kBlock), 1);
  if (format.is_e2m1()) {
    fill(blocks, matrix, of_each_row, E2m1Grid());
  } else {
    fill(blocks, matrix, of_each_row, EvenGrid{format.zero_point()});
  }
  return blocks;
}

}  // namespace spool

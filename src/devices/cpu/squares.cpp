#include "devices/cpu/squares.hpp"

#include "core/memory.hpp"
#include "primitives/matmul.hpp"

namespace spool::cpu {

bool Squares::suit(const primitives::Window& window, std::int64_t inputs, std::int64_t outputs) {
  return window.kernel == Shape{3, 3} && window.strides == Shape{1, 1} &&
         window.dilations == Shape{1, 1} && inputs % primitives::kPanel == 0 &&
         outputs % primitives::kPanel == 0;
}

std::optional<Squares> Squares::cut(const Engine& engine, const primitives::Window& window,
                                    const Shape& image, const Shape& result, std::int64_t fewest) {
  if (!suit(window, image.back(), result.back())) return std::nullopt;
  std::optional<Squares> best;
  std::int64_t fewest_products =
      7 * result[0] * result[1] * result[2];  // Of 9: transforms cost too.
  for (const auto* transforms : {&engine.simd.winograd.small, &engine.simd.winograd.large}) {
    Squares squares;
    squares.transforms_ = transforms;
    squares.image_ = image;
    squares.before_ = window.before;
    squares.images_ = result[0];
    squares.height_ = result[1];
    squares.width_ = result[2];
    squares.down_ = ceil_div(result[1], transforms->side);
    squares.across_ = ceil_div(result[2], transforms->side);
    const std::int64_t products = squares.count() * squares.positions();
    if (squares.count() < fewest || products >= fewest_products) continue;
    squares.zeros_.resize(static_cast<std::size_t>(image.back()));
    best = std::move(squares);
    fewest_products = products;
  }
  return best;
}

Squares::Corner Squares::corner(std::int64_t square) const {
  const std::int64_t side = transforms_->side;
  const std::int64_t line = square / across_;
  return placed(line / down_, line % down_ * side, square % across_ * side);
}

void Squares::transform_patches(const float* image, Range squares, Range channels,
                                const Stage& to) const {
  const std::int64_t wide = transforms_->side + 2;
  const std::int64_t height = image_[1];
  const std::int64_t width = image_[2];
  const std::int64_t depth = image_[3];
  std::array<const float*, simd::WinogradTransforms::kMostPositions> pixels{};
  Corner at = corner(squares.begin);
  for (std::int64_t square = squares.begin; square < squares.end; ++square, at = after(at)) {
    const std::int64_t top = at.y - before_[0];
    const std::int64_t left = at.x - before_[1];
    const Range inside{std::max<std::int64_t>(0, -left), std::min(wide, width - left)};
    if (top < 0 || top + wide > height || inside.size() < wide) pixels.fill(zeros_.data());
    for (std::int64_t y = std::max<std::int64_t>(0, top); y < std::min(height, top + wide); ++y) {
      const std::int64_t first = ((at.image * height + y) * width + left) * depth + channels.begin;
      const float** const line = pixels.data() + (y - top) * wide;
      for (std::int64_t x = inside.begin; x < inside.end; ++x) line[x] = image + first + x * depth;
    }
    transforms_->input(pixels.data(), channels.size(),
                       to.data + (square - squares.begin) * channels.size(), to.position_stride);
  }
}

}  // namespace spool::cpu

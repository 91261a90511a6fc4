#pragma once

#include "devices/cpu/planning.hpp"
#include "devices/cpu/simd/winograd.hpp"
#include "primitives/window.hpp"

namespace spool::cpu {

/// The result of a 3 x 3 convolution, cut into the squares of Winograd's method.
class Squares {
 public:
  /// The pixel of the result where a square starts, and how much of the square is inside.
  struct Corner {
    std::int64_t image;
    std::int64_t y;
    std::int64_t x;
    std::int64_t rows;
    std::int64_t columns;
  };

  /// Transformed squares: [position, square, channel].
  struct Stage {
    float* data;
    std::int64_t position_stride;

    /// A line more than is needed, so that the positions fall in different sets of the cache.
    static std::int64_t stride_for(std::int64_t count) { return count + 16; }
  };

  /// Whether the method applies to such a convolution, if the image is large enough.
  static bool suit(const primitives::Window& window, std::int64_t inputs, std::int64_t outputs);
  /// The way that needs the fewest products, if it has at least `fewest` squares and repays its
  /// transforms.
  static std::optional<Squares> cut(const Engine& engine, const primitives::Window& window,
                                    const Shape& image, const Shape& result, std::int64_t fewest);

  const simd::WinogradTransforms& transforms() const { return *transforms_; }
  std::int64_t count() const { return images_ * down_ * across_; }
  std::int64_t positions() const { return (transforms_->side + 2) * (transforms_->side + 2); }

  Corner corner(std::int64_t square) const;
  /// Of the next square.
  Corner after(const Corner& at) const {
    const std::int64_t side = transforms_->side;
    if (at.x + side < width_) return placed(at.image, at.y, at.x + side);
    return at.y + side < height_ ? placed(at.image, at.y + side, 0) : placed(at.image + 1, 0, 0);
  }
  /// Its number among all the pixels of the result.
  std::int64_t pixel(const Corner& at) const { return (at.image * height_ + at.y) * width_ + at.x; }

  /// Some channels of the patches that the squares read, from a dense image.
  void transform_patches(const float* image, Range squares, Range channels, const Stage& to) const;

 private:
  Squares() = default;

  Corner placed(std::int64_t image, std::int64_t y, std::int64_t x) const {
    const std::int64_t side = transforms_->side;
    return {image, y, x, std::min(side, height_ - y), std::min(side, width_ - x)};
  }

  const simd::WinogradTransforms* transforms_ = nullptr;
  Shape image_;
  Shape before_;
  std::int64_t images_ = 0;
  std::int64_t height_ = 0;
  std::int64_t width_ = 0;
  std::int64_t down_ = 0;
  std::int64_t across_ = 0;
  std::vector<float> zeros_;  ///< A pixel of padding.
};

}  // namespace spool::cpu

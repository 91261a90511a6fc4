#pragma once

#include "compiler/small_formats.hpp"
#include "graph/node.hpp"

namespace spool {

/// A constant matrix [K, N] in a small format, and the graphs that read it.
class SmallMatrix {
 public:
  enum class Layout : std::uint8_t {
    kPanels,   ///< For products.
    kColumns,  ///< Only for `columns`, which then finds each in one piece.
  };

  /// Takes the f32 elements of `original`, which the format `holds`. `importance` is that of
  /// `round_to_blocks`.
  SmallMatrix(const Value& original, const Tensor& elements, const SmallFormat& format,
              Layout layout, std::span<const float> importance = {});

  /// The product of f32, whose last `depth_axes` axes have K elements.
  Value times(const Value& a, std::size_t depth_axes = 1) const;
  /// f32[indices..., K]. Indices are those of `take`.
  Value columns(const Value& indices) const;

 private:
  /// [indices..., the rest], of the numbers or the scales.
  Value part_of_columns(const Value& stored, const Value& indices) const;

  const SmallFormat* format_;
  Layout layout_;
  std::int64_t depth_;
  std::int64_t width_;
  Value numbers_;
  Value scales_;  ///< None for floats of 16 bits.
};

}  // namespace spool

// Single elements, of any type.
#pragma once

#include <spool/dtype.hpp>
#include <spool/tensor.hpp>

#include <bit>
#include <cstdint>
#include <string>

namespace spool {

/// One element, widened: a double for the float types, and 64 bits of integer for the others.
/// Whoever holds it knows its type.
class Scalar {
 public:
  constexpr Scalar() = default;
  static constexpr Scalar from_bits(std::int64_t bits) { return Scalar(bits); }
  /// The nearest value of a float type. For the others, as `convert`.
  static Scalar of(DType dtype, double value);
  /// The low bits, for an integer type. For the others, as `convert`.
  static Scalar of_integer(DType dtype, std::int64_t value);

  constexpr double real() const { return std::bit_cast<double>(bits_); }
  constexpr std::int64_t integer() const { return bits_; }
  /// Whichever of the two holds a scalar of `dtype`, as a double.
  double to_double(DType dtype) const;

  /// The same bits: NaN equals itself, and -0 is not +0.
  bool operator==(const Scalar&) const = default;

 private:
  constexpr explicit Scalar(std::int64_t bits) : bits_(bits) {}

  std::int64_t bits_ = 0;
};

/// To a float: nearest, ties to even. To bool: not zero. To an integer: toward zero, keeping the
/// low bits; NaN gives 0 and an infinity the nearest end of the range.
Scalar convert(Scalar value, DType from, DType to);

/// Element `index` of an array of `dtype`.
Scalar load(DType dtype, const void* data, std::int64_t index);
void store(DType dtype, void* data, std::int64_t index, Scalar value);

/// The shortest text that reads back as the same value.
std::string to_string(Scalar value, DType dtype);

/// The ends of a type's finite range, as nearly as a double holds them.
double highest(DType dtype);
double lowest(DType dtype);

/// Every element through `convert`; the tensor itself if it has that type already.
Tensor convert(const Tensor& tensor, DType to);

/// A tensor of equal elements.
Tensor filled(DType dtype, const Shape& shape, Scalar value);

}  // namespace spool

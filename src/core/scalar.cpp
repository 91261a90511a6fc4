#include "core/scalar.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace spool {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// An IEEE 754 format of 16 bits.
struct NarrowFloat {
  int fraction_bits;
  int bias;

  int infinity() const { return (2 * bias + 1) << fraction_bits; }

  double decode(std::uint16_t bits) const {
    const int magnitude = bits & 0x7fff;
    const int exponent = magnitude >> fraction_bits;
    const int fraction = magnitude - (exponent << fraction_bits);
    const int significand = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
    double value = std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
    if (magnitude >= infinity()) value = fraction == 0 ? kInfinity : std::nan("");
    return (bits & 0x8000) != 0 ? -value : value;
  }

  std::uint16_t encode(double value) const {
    int magnitude = infinity();
    if (std::isnan(value)) {
      magnitude |= 1 << (fraction_bits - 1);
    } else if (!std::isinf(value)) {
      const int exponent = std::max(std::ilogb(value), 1 - bias);
      // A significand that rounds up to 2 carries into the exponent, as it should.
      const double significand = std::rint(std::ldexp(std::abs(value), fraction_bits - exponent));
      magnitude = std::min(
          magnitude, ((exponent + bias - 1) << fraction_bits) + static_cast<int>(significand));
    }
    return static_cast<std::uint16_t>(magnitude | (std::signbit(value) ? 0x8000 : 0));
  }
};

constexpr NarrowFloat kF16{.fraction_bits = 10, .bias = 15};
constexpr NarrowFloat kBF16{.fraction_bits = 7, .bias = 127};

Scalar real(double value) { return Scalar::from_bits(std::bit_cast<std::int64_t>(value)); }

template <class T>
T read(const void* data, std::int64_t index) {
  return static_cast<const T*>(data)[index];
}

template <class T, class From>
void write(void* data, std::int64_t index, From value) {
  static_cast<T*>(data)[index] = static_cast<T>(value);
}

/// The value after a trip through memory, which rounds or wraps it to its type.
Scalar narrow(DType dtype, Scalar wide) {
  alignas(8) std::byte cell[8];
  store(dtype, cell, 0, wide);
  return load(dtype, cell, 0);
}

std::int64_t truncate(double value, DType to) {
  if (std::isnan(value)) return 0;
  if (std::isinf(value)) {
    if (info(to).kind == DTypeKind::kUnsigned) return value > 0 ? -1 : 0;
    const std::int64_t highest =
        std::numeric_limits<std::int64_t>::max() >> (64 - 8 * byte_size(to));
    return value > 0 ? highest : -highest - 1;
  }
  const auto magnitude = static_cast<std::uint64_t>(std::fmod(std::abs(value), 0x1p64));
  return static_cast<std::int64_t>(value < 0 ? 0 - magnitude : magnitude);
}

/// The nearest value of a float type. Bits that a double would round away are first gathered into
/// one that it keeps, so that a narrower type is rounded to only once.
Scalar nearest(DType dtype, std::uint64_t magnitude, bool negative) {
  constexpr std::uint64_t kLost = 0x7ff;
  if (dtype != DType::kF64 && magnitude >> 53 != 0 && (magnitude & kLost) != 0) {
    magnitude = (magnitude & ~kLost) | (kLost + 1);
  }
  const auto value = static_cast<double>(magnitude);
  return Scalar::of(dtype, negative ? -value : value);
}

}  // namespace

Scalar Scalar::of(DType dtype, double value) {
  if (dtype == DType::kF32) return spool::real(static_cast<float>(value));
  if (is_float(dtype)) return narrow(dtype, spool::real(value));
  if (dtype == DType::kBool) return Scalar(value != 0 ? 1 : 0);
  return narrow(dtype, Scalar(truncate(value, dtype)));
}

Scalar Scalar::of_integer(DType dtype, std::int64_t value) {
  if (!is_float(dtype)) return narrow(dtype, Scalar(value));
  const auto bits = static_cast<std::uint64_t>(value);
  return nearest(dtype, value < 0 ? 0 - bits : bits, value < 0);
}

double Scalar::to_double(DType dtype) const {
  if (is_float(dtype)) return real();
  if (dtype == DType::kU64) return static_cast<double>(static_cast<std::uint64_t>(bits_));
  return static_cast<double>(bits_);
}

Scalar convert(Scalar value, DType from, DType to) {
  if (is_float(from)) return Scalar::of(to, value.real());
  if (from == DType::kU64 && is_float(to)) {
    return nearest(to, static_cast<std::uint64_t>(value.integer()), false);
  }
  return Scalar::of_integer(to, value.integer());
}

Scalar load(DType dtype, const void* data, std::int64_t index) {
  switch (dtype) {
    case DType::kBool: return Scalar::from_bits(read<std::uint8_t>(data, index) != 0 ? 1 : 0);
    case DType::kI8: return Scalar::from_bits(read<std::int8_t>(data, index));
    case DType::kU8: return Scalar::from_bits(read<std::uint8_t>(data, index));
    case DType::kI16: return Scalar::from_bits(read<std::int16_t>(data, index));
    case DType::kU16: return Scalar::from_bits(read<std::uint16_t>(data, index));
    case DType::kI32: return Scalar::from_bits(read<std::int32_t>(data, index));
    case DType::kU32: return Scalar::from_bits(read<std::uint32_t>(data, index));
    case DType::kI64:
    case DType::kU64: return Scalar::from_bits(read<std::int64_t>(data, index));
    case DType::kF16: return real(kF16.decode(read<std::uint16_t>(data, index)));
    case DType::kBF16: return real(kBF16.decode(read<std::uint16_t>(data, index)));
    case DType::kF32: return real(read<float>(data, index));
    case DType::kF64: return real(read<double>(data, index));
  }
  __builtin_unreachable();
}

void store(DType dtype, void* data, std::int64_t index, Scalar value) {
  switch (dtype) {
    case DType::kBool: return write<std::uint8_t>(data, index, value.integer() != 0);
    case DType::kI8:
    case DType::kU8: return write<std::uint8_t>(data, index, value.integer());
    case DType::kI16:
    case DType::kU16: return write<std::uint16_t>(data, index, value.integer());
    case DType::kI32:
    case DType::kU32: return write<std::uint32_t>(data, index, value.integer());
    case DType::kI64:
    case DType::kU64: return write<std::int64_t>(data, index, value.integer());
    case DType::kF16: return write<std::uint16_t>(data, index, kF16.encode(value.real()));
    case DType::kBF16: return write<std::uint16_t>(data, index, kBF16.encode(value.real()));
    case DType::kF32: return write<float>(data, index, value.real());
    case DType::kF64: return write<double>(data, index, value.real());
  }
}

std::string to_string(Scalar value, DType dtype) {
  if (dtype == DType::kBool) return value.integer() != 0 ? "true" : "false";
  if (dtype == DType::kF64) return fmt::format("{}", value.real());
  if (is_float(dtype)) return fmt::format("{}", static_cast<float>(value.real()));
  if (dtype == DType::kU64) return std::to_string(static_cast<std::uint64_t>(value.integer()));
  return std::to_string(value.integer());
}

Tensor convert(const Tensor& tensor, DType to) {
  const DType from = tensor.dtype();
  if (from == to) return tensor;
  Tensor result = Tensor::uninitialized(to, tensor.shape());
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    store(to, result.mutable_bytes(), i, convert(load(from, tensor.bytes(), i), from, to));
  }
  return result;
}

Tensor filled(DType dtype, const Shape& shape, Scalar value) {
  Tensor result = Tensor::uninitialized(dtype, shape);
  for (std::int64_t i = 0; i < result.count(); ++i) store(dtype, result.mutable_bytes(), i, value);
  return result;
}

}  // namespace spool

#include "core/scalar.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/narrow_float.hpp"

namespace spool {
namespace {

Scalar real(double value) { return Scalar::from_bits(std::bit_cast<std::int64_t>(value)); }

template <class T>
T read(const void* data, std::int64_t index) {
  return static_cast<const T*>(data)[index];
}

template <class T, class From>
void write(void* data, std::int64_t index, From value) {
  static_cast<T*>(data)[index] = static_cast<T>(value);
}

/// The mask of an element of 8 bits or fewer.
int low_bits(DType dtype) { return (1 << info(dtype).bits) - 1; }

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
    const std::int64_t highest = std::numeric_limits<std::int64_t>::max() >> (64 - info(to).bits);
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
    case DType::kF16:
    case DType::kBF16: return real(decode_float(dtype, read<std::uint16_t>(data, index)));
    case DType::kF32: return real(read<float>(data, index));
    case DType::kF64: return real(read<double>(data, index));
    default: break;
  }
  const std::uint8_t bits = read<std::uint8_t>(data, index) & low_bits(dtype);
  if (is_float(dtype)) return real(decode_float(dtype, bits));
  const bool is_negative = info(dtype).kind == DTypeKind::kSigned && bits > low_bits(dtype) / 2;
  return Scalar::from_bits(is_negative ? bits - low_bits(dtype) - 1 : bits);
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
    case DType::kF16:
    case DType::kBF16: return write<std::uint16_t>(data, index, encode_float(dtype, value.real()));
    case DType::kF32: return write<float>(data, index, value.real());
    case DType::kF64: return write<double>(data, index, value.real());
    default: break;
  }
  const std::int64_t bits = is_float(dtype) ? encode_float(dtype, value.real()) : value.integer();
  write<std::uint8_t>(data, index, bits & low_bits(dtype));
}

std::string to_string(Scalar value, DType dtype) {
  if (dtype == DType::kBool) return value.integer() != 0 ? "true" : "false";
  if (dtype == DType::kF64) return fmt::format("{}", value.real());
  if (is_float(dtype)) return fmt::format("{}", static_cast<float>(value.real()));
  if (dtype == DType::kU64) return std::to_string(static_cast<std::uint64_t>(value.integer()));
  return std::to_string(value.integer());
}

double highest(DType dtype) {
  if (dtype == DType::kF64) return std::numeric_limits<double>::max();
  if (dtype == DType::kF32) return std::numeric_limits<float>::max();
  if (is_float(dtype)) return largest_float(dtype);
  return Scalar::of(dtype, std::numeric_limits<double>::infinity()).to_double(dtype);
}

double lowest(DType dtype) {
  if (dtype == DType::kF8E8M0) return decode_float(dtype, 0);
  if (is_float(dtype)) return -highest(dtype);
  return info(dtype).kind == DTypeKind::kSigned ? -highest(dtype) - 1 : 0;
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

#pragma once

#include <spool/spool.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace spool {

/// The type of a tensor's elements.
enum class DType : spool_dtype {
  kBool = SPOOL_BOOL,
  kI8 = SPOOL_I8,
  kU8 = SPOOL_U8,
  kI16 = SPOOL_I16,
  kU16 = SPOOL_U16,
  kI32 = SPOOL_I32,
  kU32 = SPOOL_U32,
  kI64 = SPOOL_I64,
  kU64 = SPOOL_U64,
  kF16 = SPOOL_F16,
  kBF16 = SPOOL_BF16,
  kF32 = SPOOL_F32,
  kF64 = SPOOL_F64,
  kF8E4M3FN = SPOOL_F8E4M3FN,
  kF8E4M3FNUZ = SPOOL_F8E4M3FNUZ,
  kF8E5M2 = SPOOL_F8E5M2,
  kF8E5M2FNUZ = SPOOL_F8E5M2FNUZ,
  kF8E8M0 = SPOOL_F8E8M0,
  kF4E2M1 = SPOOL_F4E2M1,
  kI4 = SPOOL_I4,
  kU4 = SPOOL_U4,
  kI2 = SPOOL_I2,
  kU2 = SPOOL_U2,
};

enum class DTypeKind : std::uint8_t { kBool, kSigned, kUnsigned, kFloat };

struct DTypeInfo {
  std::string_view name;
  DTypeKind kind;
  std::size_t bits;  ///< An element of under 8 still takes a byte, and is in its low bits.
};

/// Indexed by `DType`.
inline constexpr std::array<DTypeInfo, 23> kDTypes{{
    {"bool", DTypeKind::kBool, 8},        {"i8", DTypeKind::kSigned, 8},
    {"u8", DTypeKind::kUnsigned, 8},      {"i16", DTypeKind::kSigned, 16},
    {"u16", DTypeKind::kUnsigned, 16},    {"i32", DTypeKind::kSigned, 32},
    {"u32", DTypeKind::kUnsigned, 32},    {"i64", DTypeKind::kSigned, 64},
    {"u64", DTypeKind::kUnsigned, 64},    {"f16", DTypeKind::kFloat, 16},
    {"bf16", DTypeKind::kFloat, 16},      {"f32", DTypeKind::kFloat, 32},
    {"f64", DTypeKind::kFloat, 64},       {"f8e4m3fn", DTypeKind::kFloat, 8},
    {"f8e4m3fnuz", DTypeKind::kFloat, 8}, {"f8e5m2", DTypeKind::kFloat, 8},
    {"f8e5m2fnuz", DTypeKind::kFloat, 8}, {"f8e8m0", DTypeKind::kFloat, 8},
    {"f4e2m1", DTypeKind::kFloat, 4},     {"i4", DTypeKind::kSigned, 4},
    {"u4", DTypeKind::kUnsigned, 4},      {"i2", DTypeKind::kSigned, 2},
    {"u2", DTypeKind::kUnsigned, 2},
}};

constexpr const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<std::size_t>(dtype)]; }
constexpr std::string_view to_string(DType dtype) { return info(dtype).name; }
constexpr std::size_t byte_size(DType dtype) { return (info(dtype).bits + 7) / 8; }
constexpr bool is_float(DType dtype) { return info(dtype).kind == DTypeKind::kFloat; }
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::kBool; }

constexpr std::optional<DType> find_dtype(std::string_view name) {
  for (std::size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

/// Among the types that C and NumPy have: two bytes of float mean f16, and one means nothing.
constexpr std::optional<DType> find_dtype(DTypeKind kind, std::size_t bytes) {
  for (std::size_t i = 0; i <= SPOOL_F64; ++i) {
    if (kDTypes[i].kind == kind && kDTypes[i].bits == 8 * bytes) return static_cast<DType>(i);
  }
  return std::nullopt;
}

/// The `DType` of a C++ arithmetic type.
template <class T>
inline constexpr DType kDTypeOf = [] {
  static_assert(std::is_arithmetic_v<T>);
  if (std::is_same_v<std::remove_cv_t<T>, bool>) return DType::kBool;
  if (std::is_floating_point_v<T>) return *find_dtype(DTypeKind::kFloat, sizeof(T));
  return *find_dtype(std::is_signed_v<T> ? DTypeKind::kSigned : DTypeKind::kUnsigned, sizeof(T));
}();

}  // namespace spool

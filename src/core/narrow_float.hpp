// The bits of the float types of 16 bits and fewer.
#pragma once

#include <spool/dtype.hpp>

#include <cstdint>

namespace spool {

double decode_float(DType dtype, std::uint16_t bits);

/// Rounds to nearest, ties to even. What is too large becomes an infinity, or NaN in a type without
/// one, or the largest value in a type with neither.
std::uint16_t encode_float(DType dtype, double value);

/// The largest finite value.
double largest_float(DType dtype);

}  // namespace spool

// NumPy's format for one array, in memory: what a .npy file and a member of a .npz file hold.
#pragma once

#include <spool/tensor.hpp>

#include <span>
#include <vector>

namespace spool {

/// Reads formats 1 to 3, in either byte order and in C or Fortran order. Accepts any bytes, and
/// keeps no reference to them.
Tensor decode_npy(std::span<const std::byte> bytes);

/// Writes format 1. NumPy has no bf16, so that is widened to f32, which loses nothing.
std::vector<std::byte> encode_npy(const Tensor& tensor);

}  // namespace spool

// NumPy's format for one array, in memory: what a .npy file and a member of a .npz file hold.
#pragma once

#include "data/stored_array.hpp"

namespace spool {

bool is_npy(std::span<const std::byte> bytes);

/// Reads formats 1 to 3, and accepts any bytes. Fortran order is turned round, through a `Spill`.
data::StoredArray parse_npy(const SharedBytes& file);

/// Writes format 1. NumPy has no bf16, so that is widened to f32, which loses nothing.
std::vector<std::byte> encode_npy(const Tensor& tensor);

}  // namespace spool

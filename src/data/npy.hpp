// NumPy's format for one array, in memory: what a .npy file and a member of a .npz file hold.
#pragma once

#include "data/stored_array.hpp"

namespace spool::data {

bool is_npy(std::span<const std::byte> bytes);

/// Reads formats 1 to 3, and accepts any bytes. Fortran order is turned round, through a `Spill`.
StoredArray parse_npy(const SharedBytes& file);

/// Writes format 1. A type that NumPy lacks, such as bf16, is widened, which loses nothing.
std::vector<std::byte> encode_npy(const Tensor& tensor);

}  // namespace spool::data

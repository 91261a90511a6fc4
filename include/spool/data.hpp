// Tensors in files. What is read is the caller's own copy, in the machine's byte order, and within
// the process's limits. A file that is written appears whole or not at all.
#pragma once

#include <spool/tensor.hpp>

#include <filesystem>
#include <map>
#include <string>

namespace spool {

/// NumPy's format for one array of bools, integers or floats. A type that NumPy lacks, such as
/// bf16, is written as a wider one.
SPOOL_API Tensor read_npy(const std::filesystem::path& path);
SPOOL_API void write_npy(const std::filesystem::path& path, const Tensor& tensor);

/// NumPy's archive of named arrays, read compressed or not, and written uncompressed.
SPOOL_API NamedTensors read_npz(const std::filesystem::path& path);
SPOOL_API void write_npz(const std::filesystem::path& path, const NamedTensors& tensors);

/// Hugging Face's format for named weights. Integers of under 8 bits are written as bytes.
SPOOL_API NamedTensors read_safetensors(const std::filesystem::path& path);
SPOOL_API void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                                 const std::map<std::string, std::string>& metadata = {});

/// A PNG or JPEG file as u8[height, width, channels], upright, with 1 channel or 3.
SPOOL_API Tensor read_image(const std::filesystem::path& path);

/// The format of MNIST and its kin, gzipped or not.
SPOOL_API Tensor read_idx(const std::filesystem::path& path);

}  // namespace spool

// Tensors in files. A file that is written appears whole or not at all.
#pragma once

#include <spool/tensor.hpp>

#include <filesystem>
#include <map>

namespace spool {

/// NumPy's format for one array.
SPOOL_API Tensor read_npy(const std::filesystem::path& path);
SPOOL_API void write_npy(const std::filesystem::path& path, const Tensor& tensor);

/// NumPy's archive of named arrays, compressed or not.
SPOOL_API NamedTensors read_npz(const std::filesystem::path& path);
SPOOL_API void write_npz(const std::filesystem::path& path, const NamedTensors& tensors);

/// Hugging Face's format for named weights.
SPOOL_API NamedTensors read_safetensors(const std::filesystem::path& path);
SPOOL_API void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                                 const std::map<std::string, std::string>& metadata = {});

/// A PNG or JPEG file as u8[height, width, channels], upright, with 1 channel or 3.
SPOOL_API Tensor read_image(const std::filesystem::path& path);

/// The format of MNIST and its kin, gzipped or not.
SPOOL_API Tensor read_idx(const std::filesystem::path& path);

}  // namespace spool

// Arrays that stay in their files.
#pragma once

#include <spool/tensor.hpp>

#include <bit>
#include <functional>

#include "core/file.hpp"

namespace spool::data {

/// A copy of these positions along an axis. The elements need no alignment.
Tensor take_along(const Tensor& all, std::size_t axis, std::span<const std::int64_t> positions);

/// Dense, row-major elements as a file has them: in either byte order, and with any alignment.
class StoredArray {
 public:
  /// Refuses bytes that are too few or too many for the shape.
  StoredArray(DType dtype, const Shape& shape, const SharedBytes& elements, std::endian order);

  DType dtype() const { return raw_.dtype(); }
  const Shape& shape() const { return raw_.shape(); }
  /// Copies, which are ordinary tensors. Each is held to max_memory.
  Tensor load() const;
  Tensor take(std::size_t axis, std::span<const std::int64_t> positions) const;
  StoredArray reshaped(const Shape& shape) const;

  /// Whether the last axis holds strings, padded with zeros: bytes if u8, and UTF-32 if u32.
  bool is_text = false;
  /// Whether its format is one for images.
  bool is_idx = false;

 private:
  Tensor decoded(Tensor copy) const;

  Tensor raw_;
  std::endian order_;
};

/// One array of several, which is not looked at until it is opened.
struct ListedArray {
  std::string name;
  std::string place;                  ///< For messages: "'a.npz', array 'x'".
  std::function<StoredArray()> open;  ///< Its refusal names the place.
};

/// An array of an archive. `read` need not say where its refusal is from.
ListedArray list_member(const std::filesystem::path& archive, const std::string& name,
                        std::function<StoredArray()> read);

/// Copies of them all, which together are held to max_memory.
NamedTensors load_all(std::span<const ListedArray> arrays);

/// The arrays of an archive. An npz file's compressed ones, used or not, are together held to
/// max_decompressed_size.
std::vector<ListedArray> list_npz(const std::filesystem::path& path);
std::vector<ListedArray> list_safetensors(const std::filesystem::path& path);

/// These accept any bytes.
bool is_idx(std::span<const std::byte> bytes);
StoredArray parse_idx(const SharedBytes& file);

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace spool::data

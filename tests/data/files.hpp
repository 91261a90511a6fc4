// Files of each format, built byte by byte so that they can be wrong in any way.
#pragma once

#include <fmt/core.h>
#include <zlib.h>
#include <spool/data.hpp>
#include <spool/dataset.hpp>

#include <algorithm>
#include <fstream>

#include "support/scratch.hpp"

namespace spool::testing::files {

using Bytes = std::string;

inline Bytes little(std::uint64_t number, std::size_t size) {
  Bytes bytes;
  for (; bytes.size() < size; number >>= 8) bytes += static_cast<char>(number & 255);
  return bytes;
}

inline Bytes big(std::uint64_t number, std::size_t size) {
  const Bytes bytes = little(number, size);
  return {bytes.rbegin(), bytes.rend()};
}

inline Bytes blank(std::size_t size) { return Bytes(size, '\0'); }

inline Bytes times(std::size_t count, const Bytes& piece) {
  Bytes bytes;
  for (std::size_t i = 0; i < count; ++i) bytes += piece;
  return bytes;
}

inline std::uint64_t crc(const Bytes& bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

inline Bytes zlib(const Bytes& bytes) {
  uLong size = compressBound(bytes.size());
  Bytes stream = blank(size);
  ::compress(reinterpret_cast<Bytef*>(stream.data()), &size,
             reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  return stream.substr(0, size);
}

inline Bytes deflated(const Bytes& bytes) {
  const Bytes stream = zlib(bytes);
  return stream.substr(2, stream.size() - 6);
}

inline Bytes gzip(const Bytes& bytes) {
  return "\x1f\x8b\x08" + blank(7) + deflated(bytes) + little(crc(bytes), 4) +
         little(bytes.size(), 4);
}

struct Member {
  std::string name;
  Bytes contents;
  bool is_compressed = false;
  std::size_t listed_size = 0;  ///< 0 for the true one.
  std::size_t listings = 1;
};

inline Bytes zip(const std::vector<Member>& members) {
  Bytes body, list;
  std::size_t count = 0;
  for (const auto& [name, contents, is_compressed, listed_size, listings] : members) {
    const Bytes stored = is_compressed ? deflated(contents) : contents;
    const Bytes fields = little(20, 4) + little(is_compressed ? 8 : 0, 2) + blank(4) +
                         little(crc(contents), 4) + little(stored.size(), 4) +
                         little(listed_size != 0 ? listed_size : contents.size(), 4) +
                         little(name.size(), 4);
    list += times(listings,
                  "PK\1\2" + little(20, 2) + fields + blank(10) + little(body.size(), 4) + name);
    body += "PK\3\4" + fields + name + stored;
    count += listings;
  }
  return body + list + "PK\5\6" + blank(4) + times(2, little(count, 2)) + little(list.size(), 4) +
         little(body.size(), 4) + blank(2);
}

inline Bytes npy_with(const std::string& header) {
  return "\x93NUMPY" + little(1, 2) + little(header.size(), 2) + header;
}

inline Bytes npy(const std::string& shape, const Bytes& elements, const std::string& descr = "|u1",
                 bool is_fortran = false) {
  return npy_with(fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': ({})}}\n", descr,
                              is_fortran ? "True" : "False", shape)) +
         elements;
}

inline Bytes safetensors_with(const std::string& header) {
  return little(header.size(), 8) + header;
}

/// Of one array, x.
inline Bytes safetensors(const std::string& shape, const Bytes& elements,
                         const std::string& dtype = "U8", const std::string& metadata = "{}") {
  return safetensors_with(fmt::format(
             R"({{"__metadata__":{},"x":{{"dtype":"{}","shape":[{}],"data_offsets":[0,{}]}}}})",
             metadata, dtype, shape, elements.size())) +
         elements;
}

inline Bytes idx(const std::vector<std::uint32_t>& shape, const Bytes& elements, int type = 0x08) {
  Bytes header = big(type, 3) + big(shape.size(), 1);
  for (const std::uint32_t size : shape) header += big(size, 4);
  return header + elements;
}

/// Grey, of 8 bits. Each of the `rows` begins with its filter.
inline Bytes png(std::uint32_t width, std::uint32_t height, const Bytes& rows) {
  const auto chunk = [](const Bytes& typed) {
    return big(typed.size() - 4, 4) + typed + big(crc(typed), 4);
  };
  return "\x89PNG\r\n\x1a\n" + chunk("IHDR" + big(width, 4) + big(height, 4) + little(8, 5)) +
         chunk("IDAT" + zlib(rows)) + chunk("IEND");
}

inline Bytes jpeg_with(int marker, const Bytes& segment, std::size_t count = 1) {
  const Bytes marked = "\xff" + big(marker, 1) + big(segment.size() + 2, 2) + segment;
  return "\xff\xd8" + times(count, marked) + "\xff\xd9";
}

inline Port port(DType dtype, const Shape& shape) {
  const std::vector<std::string> nameless(shape.size());
  return {"x", dtype, shape, nameless, nameless};
}

/// A file that goes with the object.
class File {
 public:
  File(const std::string& name, const Bytes& bytes) : path_(folder_ / name) {
    std::ofstream(path_, std::ios::binary) << bytes;
  }

  const std::filesystem::path& path() const { return path_; }

  /// The first tensor, by the reader for its extension.
  Tensor read() const {
    const std::string extension = path_.extension();
    if (extension == ".npy") return read_npy(path_);
    if (extension == ".npz") return read_npz(path_).at(0).tensor;
    if (extension == ".safetensors") return read_safetensors(path_).at(0).tensor;
    if (extension == ".idx") return read_idx(path_);
    if (extension == ".png" || extension == ".jpg") return read_image(path_);
    return read_input(path_, port(DType::kF32, {-1, -1}));
  }

  SharedDataset open(const Shape& input = {-1, -1}) const {
    return open_dataset(path_, std::vector{port(DType::kF32, input)});
  }

 private:
  ScratchDirectory folder_;
  std::filesystem::path path_;
};

}  // namespace spool::testing::files

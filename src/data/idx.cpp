// IDX: two zero bytes, the element type, the rank, a u32 for each size, and the elements. All
// numbers are big-endian.
#include <spool/data.hpp>

#include "core/error.hpp"
#include "core/file.hpp"
#include "core/text.hpp"
#include "data/elements.hpp"
#include "data/gzip.hpp"

namespace spool {
namespace {

constexpr std::size_t kMagicBytes = 4;

DType element_type(std::span<const std::byte> bytes) {
  if (bytes.size() >= kMagicBytes && bytes[0] == std::byte{0} && bytes[1] == std::byte{0}) {
    switch (std::to_integer<int>(bytes[2])) {
      case 0x08: return DType::kU8;
      case 0x09: return DType::kI8;
      case 0x0b: return DType::kI16;
      case 0x0c: return DType::kI32;
      case 0x0d: return DType::kF32;
      case 0x0e: return DType::kF64;
      default: break;
    }
  }
  fail("this is not an IDX file");
}

Tensor decode_idx(std::span<const std::byte> bytes) {
  const DType dtype = element_type(bytes);
  const Shape rank{std::to_integer<std::int64_t>(bytes[3])};
  const std::size_t size_bytes = byte_size(DType::kU32, rank);
  bytes = bytes.subspan(kMagicBytes);
  if (bytes.size() < size_bytes) fail("the header is cut short");

  const Tensor sizes =
      decode_elements(DType::kU32, rank, bytes.first(size_bytes), std::endian::big);
  Shape shape;
  for (const std::uint32_t size : sizes.values<std::uint32_t>()) shape.push_back(size);
  return decode_elements(dtype, shape, bytes.subspan(size_bytes), std::endian::big);
}

}  // namespace

Tensor read_idx(const std::filesystem::path& path) {
  const SharedBytes file = map_file(path);
  return with_context(quote(path.string()), [&] {
    return is_gzip(file.bytes) ? decode_idx(gunzip(file.bytes)) : decode_idx(file.bytes);
  });
}

}  // namespace spool

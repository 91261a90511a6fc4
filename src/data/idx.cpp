// IDX: two zero bytes, the element type, the rank, a u32 for each size, and the elements. All
// numbers are big-endian.
#include <spool/data.hpp>

#include "core/error.hpp"
#include "core/foreign.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "data/gzip.hpp"
#include "data/stored_array.hpp"

namespace spool {
namespace data {
namespace {

constexpr std::size_t kIdxMagicBytes = 4;

std::optional<DType> idx_type(std::span<const std::byte> bytes) {
  if (bytes.size() < kIdxMagicBytes || bytes[0] != std::byte{0} || bytes[1] != std::byte{0})
    return {};
  switch (std::to_integer<int>(bytes[2])) {
    case 0x08: return DType::kU8;
    case 0x09: return DType::kI8;
    case 0x0b: return DType::kI16;
    case 0x0c: return DType::kI32;
    case 0x0d: return DType::kF32;
    case 0x0e: return DType::kF64;
    default: return {};
  }
}

}  // namespace

bool is_idx(std::span<const std::byte> bytes) { return idx_type(bytes).has_value(); }

StoredArray parse_idx(const SharedBytes& file) {
  const std::optional<DType> dtype = idx_type(file.bytes);
  if (!dtype) refuse_foreign(file.bytes, "an IDX file");
  check_limit(Limit::kRank, std::to_integer<std::uint64_t>(file.bytes[3]), "the array");
  const Shape rank{std::to_integer<std::int64_t>(file.bytes[3])};
  const std::size_t size_bytes = byte_size(DType::kU32, rank);
  const std::span<const std::byte> rest = file.bytes.subspan(kIdxMagicBytes);
  if (rest.size() < size_bytes) fail("the header is cut short");

  const Tensor sizes =
      StoredArray(DType::kU32, rank, {{}, rest.first(size_bytes)}, std::endian::big).load();
  Shape shape;
  for (const std::uint32_t size : sizes.values<std::uint32_t>()) shape.push_back(size);
  StoredArray array(*dtype, shape, {file.owner, rest.subspan(size_bytes)}, std::endian::big);
  array.is_idx = true;
  return array;
}

}  // namespace data

Tensor read_idx(const std::filesystem::path& path) {
  const SharedBytes file = data::map_unzipped(path);
  return with_context(quote(path.string()), [&] { return data::parse_idx(file).load(); });
}

}  // namespace spool

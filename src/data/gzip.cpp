#include "data/gzip.hpp"

#include <zlib.h>

#include <algorithm>

#include "core/cancel.hpp"
#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "data/spill.hpp"

namespace spool::data {
namespace {

bool is_gzip(std::span<const std::byte> bytes) {
  return bytes.size() >= 2 && bytes[0] == std::byte{0x1f} && bytes[1] == std::byte{0x8b};
}

SharedBytes gunzip(std::span<const std::byte> bytes) {
  constexpr int kGzipWrapper = 16;
  z_stream stream{};
  if (inflateInit2(&stream, kGzipWrapper + MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> closer(&stream, inflateEnd);

  Spill contents;
  for (std::vector<std::byte> chunk(1 << 18);;) {
    const std::size_t offered = std::min(bytes.size(), chunk.size());
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<std::byte*>(bytes.data()));
    stream.avail_in = static_cast<uInt>(offered);
    stream.next_out = reinterpret_cast<Bytef*>(chunk.data());
    stream.avail_out = static_cast<uInt>(chunk.size());
    const int status = inflate(&stream, Z_NO_FLUSH);
    bytes = bytes.subspan(offered - stream.avail_in);
    contents.append({chunk.data(), chunk.size() - stream.avail_out});
    check_limit(Limit::kDecompressedSize, contents.size(), "the gzip data so far");

    if (status == Z_STREAM_END) {
      if (!is_gzip(bytes)) return std::move(contents).finish();
      inflateReset(&stream);  // Files that were joined end to end make one file.
    } else if (status == Z_BUF_ERROR) {
      fail("the gzip data is cut short");
    } else if (status != Z_OK) {
      fail("the gzip data is damaged: {}", stream.msg != nullptr ? stream.msg : zError(status));
    }
  }
}

}  // namespace

std::uint32_t crc_of(std::string_view bytes) {
  uLong crc = 0;
  while (!bytes.empty()) {
    poll_cancel();
    const std::size_t count = std::min(bytes.size(), std::size_t{1} << 22);
    crc = crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), count);
    bytes.remove_prefix(count);
  }
  return static_cast<std::uint32_t>(crc);
}

SharedBytes map_unzipped(const std::filesystem::path& path) {
  const SharedBytes file = map_file(path);
  if (!is_gzip(file.bytes)) return file;
  return with_context(quote(path.string()), [&] { return gunzip(file.bytes); });
}

}  // namespace spool::data

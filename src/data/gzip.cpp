#include "data/gzip.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/memory.hpp"

namespace spool {

bool is_gzip(std::span<const std::byte> bytes) {
  return bytes.size() >= 2 && bytes[0] == std::byte{0x1f} && bytes[1] == std::byte{0x8b};
}

std::vector<std::byte> gunzip(std::span<const std::byte> bytes) {
  constexpr int kGzipWrapper = 16;
  constexpr std::size_t kChunk = 1 << 20;
  z_stream stream{};
  if (inflateInit2(&stream, kGzipWrapper + MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> closer(&stream, inflateEnd);

  const std::size_t limit = physical_memory() / 2;
  std::vector<std::byte> contents;
  while (contents.size() < limit) {
    contents.resize(contents.size() + kChunk);
    const std::size_t offered = std::min(bytes.size(), kChunk);
    stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
    stream.avail_in = static_cast<uInt>(offered);
    stream.next_out = reinterpret_cast<Bytef*>(&contents[contents.size() - kChunk]);
    stream.avail_out = kChunk;
    const int status = inflate(&stream, Z_NO_FLUSH);
    bytes = bytes.subspan(offered - stream.avail_in);
    contents.resize(contents.size() - stream.avail_out);

    if (status == Z_STREAM_END) {
      if (!is_gzip(bytes)) return contents;
      inflateReset(&stream);  // Files that were joined end to end make one file.
    } else if (status == Z_BUF_ERROR) {
      fail("the gzip data is cut short");
    } else if (status != Z_OK) {
      fail("the gzip data is damaged: {}", stream.msg != nullptr ? stream.msg : zError(status));
    }
  }
  fail("the gzip data will not fit in memory");
}

}  // namespace spool

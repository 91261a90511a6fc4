// stb decodes the pixels. It reads no orientation, accepts a file that is cut short, and trusts
// some of what it reads, so the structure of a file is checked here first.
#include "data/image.hpp"

#include <zlib.h>

#include <cstdlib>
#include <limits>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/stored_array.hpp"

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_FAILURE_USERMSG
#define STBI_ASSERT(condition) ((void)0)
// A damaged file may leave parts unwritten, and should give the same pixels every time.
#define STBI_MALLOC(size) std::calloc(size, 1)
#define STBI_REALLOC std::realloc
#define STBI_FREE std::free
#include <stb_image.h>

namespace spool {
namespace {

constexpr std::string_view kPng = "\x89PNG\r\n\x1a\n";
constexpr std::string_view kJpeg = "\xff\xd8\xff";
constexpr std::size_t kNowhere = std::string_view::npos;

enum class Depth : std::uint8_t { kHeader, kWhole };

std::string_view part(std::string_view bytes, std::size_t at, std::size_t size) {
  if (at > bytes.size() || size > bytes.size() - at) fail("the image is cut short or damaged");
  return bytes.substr(at, size);
}

std::size_t number(std::string_view bytes, std::size_t at, std::size_t size,
                   bool big_endian = true) {
  bytes = part(bytes, at, size);
  std::size_t value = 0;
  for (std::size_t i = 0; i < size; ++i)
    value = value << 8 | static_cast<unsigned char>(bytes[big_endian ? i : size - 1 - i]);
  return value;
}

/// Gives the EXIF data, if there is any before the pixels.
std::string_view check_png(std::string_view file, Depth depth) {
  std::string_view exif;
  bool in_header = true;
  for (std::size_t at = kPng.size();;) {
    const std::string_view chunk = part(file, at + 4, 4 + number(file, at, 4));
    const std::string_view type = chunk.substr(0, 4);
    if (type == "IEND") return exif;
    if (type == "eXIf" && in_header) exif = chunk.substr(4);
    if (type == "IDAT") {
      in_header = false;
      if (depth == Depth::kHeader && file.substr(at).rfind("IEND") != kNowhere) return exif;
    }
    const bool is_critical = (type[0] & 0x20) == 0;
    if (is_critical && number(file, at + 4 + chunk.size(), 4) !=
                           crc32_z(0, reinterpret_cast<const Bytef*>(chunk.data()), chunk.size()))
      fail("the image is damaged: the checksum of {} is wrong", quote(type));
    at += 8 + chunk.size();
  }
}

/// stb overruns its tables if one has more than 256 codes.
void check_huffman_tables(std::string_view segment) {
  constexpr std::size_t kLengths = 16;
  while (!segment.empty()) {
    std::size_t codes = 0;
    for (std::size_t length = 1; length <= kLengths; ++length) codes += number(segment, length, 1);
    if (codes > 256) fail("the image is damaged: a Huffman table has {} codes", codes);
    segment.remove_prefix(part(segment, 0, 1 + kLengths + codes).size());
  }
}

std::string_view check_jpeg(std::string_view file, Depth depth) {
  constexpr std::size_t kTables = 0xc4, kRestart = 0xd0, kEnd = 0xd9, kScan = 0xda, kExif = 0xe1;
  std::string_view exif;
  bool in_header = true;
  for (std::size_t at = 2;;) {
    at = std::min(file.find('\xff', at), file.size()) + 1;
    const std::size_t marker = number(file, at, 1);
    if (marker == kEnd && !in_header) return exif;
    if (marker == 0 || marker == 0xff || (marker & ~7U) == kRestart) continue;  // No segment.
    const std::string_view segment = part(file, at + 3, number(file, at + 1, 2) - 2);
    at += 3 + segment.size();
    if (marker == kTables) check_huffman_tables(segment);
    if (marker == kExif && in_header && segment.starts_with(std::string_view("Exif\0\0", 6)))
      exif = segment.substr(6);
    if (marker == kScan) {
      in_header = false;
      if (depth == Depth::kHeader && file.substr(at).rfind("\xff\xd9") != kNowhere) return exif;
    }
  }
}

/// How the stored rows and columns make the upright image.
struct Orientation {
  bool transposed = false;
  bool rows_reversed = false;
  bool columns_reversed = false;

  bool operator==(const Orientation&) const = default;
};

/// From EXIF data, which is a TIFF file. Damaged data counts for nothing, as in viewers.
Orientation find_orientation(std::string_view exif) {
  constexpr std::size_t kTag = 0x112, kEntryBytes = 12;
  if (exif.empty()) return {};
  const bool big_endian = exif.starts_with("MM");
  try {
    const std::size_t table = number(exif, 4, 4, big_endian);
    for (std::size_t i = 0; i < number(exif, table, 2, big_endian); ++i) {
      const std::size_t entry = table + 2 + i * kEntryBytes;
      if (number(exif, entry, 2, big_endian) != kTag) continue;
      const std::size_t code = number(exif, entry + 8, 2, big_endian);
      return {code >= 5 && code <= 8, code == 3 || code == 4 || code == 6 || code == 7,
              code == 2 || code == 3 || code == 7 || code == 8};
    }
  } catch (const Error&) {
  }
  return {};
}

class ImageFile {
 public:
  ImageFile(std::span<const std::byte> bytes, Depth depth) : file_(data::as_text(bytes)) {
    if (!data::is_image(bytes)) fail("this is not a PNG or JPEG image");
    if (file_.size() > std::numeric_limits<int>::max()) fail("the file is too large for an image");
    orientation_ =
        find_orientation((file_.starts_with(kPng) ? check_png : check_jpeg)(file_, depth));
    if (stbi_info_from_memory(begin(), size(), &width_, &height_, &channels_) == 0)
      fail("the image's header is damaged, or of a kind that is not supported");
    channels_ = channels_ < 3 ? 1 : 3;
    if (std::int64_t{width_} * height_ > data::kMostPixels) {
      fail("the image has {} x {} pixels, and the limit is {} in all", width_, height_,
           data::kMostPixels);
    }
  }

  Shape shape() const {
    if (orientation_.transposed) return {width_, height_, channels_};
    return {height_, width_, channels_};
  }

  Tensor decode() const {
    int width = 0, height = 0, channels = 0;
    const std::shared_ptr<const stbi_uc> stored(
        stbi_load_from_memory(begin(), size(), &width, &height, &channels, channels_),
        stbi_image_free);
    const char* reason = stbi_failure_reason();
    if (!stored) fail("the image is damaged: {}", printable(reason != nullptr ? reason : "?"));
    if (width != width_ || height != height_) fail("the image is damaged: it has two sizes");
    if (orientation_ == Orientation{}) return {DType::kU8, shape(), stored};

    Tensor upright = Tensor::uninitialized(DType::kU8, shape());
    std::uint8_t* end = upright.mutable_values<std::uint8_t>().data();
    for (std::int64_t y = 0; y < upright.shape()[0]; ++y) {
      for (std::int64_t x = 0; x < upright.shape()[1]; ++x) {
        auto [row, column] = orientation_.transposed ? std::pair(x, y) : std::pair(y, x);
        if (orientation_.rows_reversed) row = height_ - 1 - row;
        if (orientation_.columns_reversed) column = width_ - 1 - column;
        end = std::copy_n(stored.get() + (row * width_ + column) * channels_, channels_, end);
      }
    }
    return upright;
  }

 private:
  const stbi_uc* begin() const { return reinterpret_cast<const stbi_uc*>(file_.data()); }
  int size() const { return static_cast<int>(file_.size()); }

  std::string_view file_;
  Orientation orientation_;
  int width_ = 0, height_ = 0, channels_ = 0;
};

}  // namespace

bool data::is_image(std::span<const std::byte> bytes) {
  return as_text(bytes).starts_with(kPng) || as_text(bytes).starts_with(kJpeg);
}

Shape data::image_shape(const std::filesystem::path& path) {
  const SharedBytes file = map_file(path);
  return with_context([&] { return quote(path.string()); },
                      [&] { return ImageFile(file.bytes, Depth::kHeader).shape(); });
}

Tensor read_image(const std::filesystem::path& path) {
  const SharedBytes file = map_file(path);
  return with_context([&] { return quote(path.string()); },
                      [&] { return ImageFile(file.bytes, Depth::kWhole).decode(); });
}

}  // namespace spool

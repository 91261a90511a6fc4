// stb decodes the pixels. It is compiled in, with only PNG and JPEG. It trusts some of what it
// reads, so it sees a file only after `check_image`, and allocates through `DecoderMemory`.
#include "data/image.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "core/error.hpp"
#include "core/file.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "data/image_structure.hpp"

namespace spool::data {
namespace {

/// Bounds the blocks that stb allocates on this thread, for as long as it lives.
class DecoderMemory {
 public:
  /// `plausible` is the largest block that a sound file of this size and header could need.
  explicit DecoderMemory(std::uint64_t plausible)
      : most_(std::min({plausible, limit_of(Limit::kDecompressedSize), limit_of(Limit::kMemory)})) {
    current = this;
  }
  DecoderMemory(const DecoderMemory&) = delete;
  DecoderMemory& operator=(const DecoderMemory&) = delete;
  ~DecoderMemory() { current = nullptr; }

  /// Throws if stb failed for want of a block.
  void check() const {
    if (denied_ == 0) return;
    if (denied_ <= most_) throw std::bad_alloc();
    check_limit(Limit::kDecompressedSize, denied_, "the image");
    check_limit(Limit::kMemory, denied_, "decoding the image");
    fail("the image is damaged: it holds far more data than its pixels need");
  }

  /// `realloc`, which must not throw through stb. New bytes are zero: a damaged file may leave some
  /// unwritten, and must not show what the heap held.
  static void* grow(void* block, std::size_t before, std::size_t size) {
    void* grown = nullptr;
    if (current == nullptr || size <= current->most_)
      grown = block == nullptr ? std::calloc(size, 1) : std::realloc(block, size);
    if (grown == nullptr && current != nullptr) current->denied_ = size;
    if (grown != nullptr && block != nullptr && size > before)
      std::memset(static_cast<std::byte*>(grown) + before, 0, size - before);
    return grown;
  }

 private:
  static inline thread_local DecoderMemory* current = nullptr;

  std::uint64_t most_;
  std::uint64_t denied_ = 0;
};

}  // namespace
}  // namespace spool::data

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_FAILURE_USERMSG
#define STBI_ASSERT(condition) ((void)0)
#define STBI_MALLOC(size) spool::data::DecoderMemory::grow(nullptr, 0, size)
#define STBI_REALLOC_SIZED spool::data::DecoderMemory::grow
#define STBI_FREE std::free
#include <stb_image.h>

namespace spool {
namespace data {
namespace {

class ImageFile {
 public:
  ImageFile(std::span<const std::byte> file, Reach reach)
      : file_(file), orientation_(check_image(file, reach)) {
    if (file_.size() > std::numeric_limits<int>::max()) fail("the file is too large for an image");
    if (stbi_info_from_memory(begin(), size(), &width_, &height_, &channels_) == 0)
      fail("the image's header is damaged, or of a kind that is not supported");
    channels_ = channels_ < 3 ? 1 : 3;
    if (std::int64_t{width_} * height_ > kMostPixels) {
      fail("the image has {} x {} pixels, and the limit is {} in all", width_, height_,
           kMostPixels);
    }
    check_limit(Limit::kDecompressedSize, byte_size(DType::kU8, shape()), "the image");
    check_limit(Limit::kMemory, byte_size(DType::kU8, shape()), "the image");
  }

  Shape shape() const {
    if (orientation_.transposed) return {width_, height_, channels_};
    return {height_, width_, channels_};
  }

  Tensor decode() const {
    // A stored pixel has up to 8 bytes, JPEG pads the sides, and stb's buffers grow by doubling.
    constexpr std::int64_t kPadding = 32;
    constexpr std::size_t kSlack = 1 << 20;
    DecoderMemory memory(
        2 * (byte_size(DType::kU64, {height_ + kPadding, width_ + kPadding}) + file_.size()) +
        kSlack);
    int width = 0, height = 0, channels = 0;
    const std::shared_ptr<const stbi_uc> stored(
        stbi_load_from_memory(begin(), size(), &width, &height, &channels, channels_),
        stbi_image_free);
    if (!stored) {
      memory.check();
      const char* reason = stbi_failure_reason();
      fail("the image is damaged: {}", printable(reason != nullptr ? reason : "?"));
    }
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

  std::span<const std::byte> file_;
  Orientation orientation_;
  int width_ = 0, height_ = 0, channels_ = 0;
};

}  // namespace

Shape image_shape(const std::filesystem::path& path) {
  const SharedBytes file = map_file(path);
  return with_context([&] { return quote(path.string()); },
                      [&] { return ImageFile(file.bytes, Reach::kHeader).shape(); });
}

}  // namespace data

Tensor read_image(const std::filesystem::path& path) {
  const SharedBytes file = map_file(path);
  return with_context([&] { return quote(path.string()); },
                      [&] { return data::ImageFile(file.bytes, data::Reach::kWhole).decode(); });
}

}  // namespace spool

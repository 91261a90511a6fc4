#include "data/image_structure.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/foreign.hpp"
#include "core/text.hpp"
#include "data/gzip.hpp"
#include "data/stored_array.hpp"

namespace spool::data {
namespace {

constexpr std::string_view kPng = "\x89PNG\r\n\x1a\n";
constexpr std::string_view kJpeg = "\xff\xd8\xff";

void check_present(bool is_there) {
  if (!is_there) fail("the image is cut short or damaged");
}

std::string_view bytes_at(std::string_view bytes, std::size_t at, std::size_t size) {
  check_present(at <= bytes.size() && size <= bytes.size() - at);
  return bytes.substr(at, size);
}

std::size_t number_at(std::string_view bytes, std::size_t at, std::size_t size,
                      bool big_endian = true) {
  bytes = bytes_at(bytes, at, size);
  std::size_t value = 0;
  for (std::size_t i = 0; i < size; ++i)
    value = value << 8 | static_cast<unsigned char>(bytes[big_endian ? i : size - 1 - i]);
  return value;
}

/// Gives the EXIF data, if there is any before the pixels.
std::string_view check_png(std::string_view file, Reach reach) {
  std::string_view exif;
  bool in_header = true;
  for (std::size_t at = kPng.size();;) {
    const std::string_view chunk = bytes_at(file, at + 4, 4 + number_at(file, at, 4));
    const std::string_view type = chunk.substr(0, 4);
    if (type == "IEND") return exif;
    if (type == "eXIf" && in_header) exif = chunk.substr(4);
    if (type == "IDAT") in_header = false;
    if (!in_header && reach == Reach::kHeader) {
      check_present(file.substr(at).rfind("IEND") != file.npos);
      return exif;
    }
    const bool is_critical = (type[0] & 0x20) == 0;
    if (is_critical && number_at(file, at + 4 + chunk.size(), 4) != crc_of(chunk))
      fail("the image is damaged: the checksum of {} is wrong", quote(type));
    at += 8 + chunk.size();
  }
}

/// stb overruns its tables if one has more than 256 codes.
void check_huffman_tables(std::string_view segment) {
  constexpr std::size_t kLengths = 16;
  while (!segment.empty()) {
    std::size_t codes = 0;
    for (std::size_t length = 1; length <= kLengths; ++length)
      codes += number_at(segment, length, 1);
    if (codes > 256) fail("the image is damaged: a Huffman table has {} codes", codes);
    segment.remove_prefix(bytes_at(segment, 0, 1 + kLengths + codes).size());
  }
}

std::string_view check_jpeg(std::string_view file, Reach reach) {
  constexpr std::size_t kTables = 0xc4, kRestart = 0xd0, kEnd = 0xd9, kScan = 0xda, kExif = 0xe1;
  // A scan of a few bytes makes the decoder go over the whole image. Encoders write about ten.
  constexpr std::size_t kMostScans = 256;
  std::string_view exif;
  for (std::size_t at = 2, scans = 0;;) {
    at = std::min(file.find('\xff', at), file.size()) + 1;
    const std::size_t marker = number_at(file, at, 1);
    if (marker == kEnd && scans > 0) return exif;
    if (marker == 0 || marker == 0xff || (marker & ~7U) == kRestart) continue;  // No segment.
    const std::string_view segment = bytes_at(file, at + 3, number_at(file, at + 1, 2) - 2);
    at += 3 + segment.size();
    if (marker == kTables) check_huffman_tables(segment);
    if (marker == kExif && scans == 0 && segment.starts_with(std::string_view("Exif\0\0", 6)))
      exif = segment.substr(6);
    if (marker != kScan) continue;
    if (++scans > kMostScans) fail("the image has more than {} scans", kMostScans);
    if (reach == Reach::kHeader) {
      check_present(file.substr(at).rfind("\xff\xd9") != file.npos);
      return exif;
    }
  }
}

/// From EXIF data, which is a TIFF file. Damaged data counts for nothing, as in viewers.
Orientation find_orientation(std::string_view exif) {
  constexpr std::size_t kTag = 0x112, kEntryBytes = 12;
  if (exif.empty()) return {};
  const bool big_endian = exif.starts_with("MM");
  try {
    const std::size_t table = number_at(exif, 4, 4, big_endian);
    for (std::size_t i = 0; i < number_at(exif, table, 2, big_endian); ++i) {
      const std::size_t entry = table + 2 + i * kEntryBytes;
      if (number_at(exif, entry, 2, big_endian) != kTag) continue;
      const std::size_t code = number_at(exif, entry + 8, 2, big_endian);
      return {code >= 5 && code <= 8, code == 3 || code == 4 || code == 6 || code == 7,
              code == 2 || code == 3 || code == 7 || code == 8};
    }
  } catch (const Error&) {
  }
  return {};
}

}  // namespace

bool is_image(std::span<const std::byte> bytes) {
  return as_text(bytes).starts_with(kPng) || as_text(bytes).starts_with(kJpeg);
}

Orientation check_image(std::span<const std::byte> bytes, Reach reach) {
  if (!is_image(bytes)) refuse_foreign(bytes, "a PNG or JPEG image");
  const std::string_view file = as_text(bytes);
  return find_orientation((file.starts_with(kPng) ? check_png : check_jpeg)(file, reach));
}

}  // namespace spool::data

#include "inspect/assembly/elements.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "inspect/assembly/numbers.hpp"

namespace spool::assembly {
namespace {

/// In elements: the most that are always shown, and the most that a full text gives as numbers.
constexpr std::int64_t kFew = 16;
constexpr std::int64_t kReadable = 256;
constexpr std::int64_t kNumbersInALine = 8;
constexpr std::size_t kBytesInALine = 72;
constexpr std::string_view kNewLine = "\n    ";

constexpr std::string_view kDigits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
constexpr std::uint8_t kNoDigit = 0xff;
constexpr std::array<std::uint8_t, 256> kDigitValues = [] {
  std::array<std::uint8_t, 256> values{};
  values.fill(kNoDigit);
  for (std::size_t value = 0; value < kDigits.size(); ++value)
    values[static_cast<unsigned char>(kDigits[value])] = static_cast<std::uint8_t>(value);
  return values;
}();

void print_base64_line(std::span<const std::byte> bytes, const Write& write) {
  std::array<char, kNewLine.size() + kBytesInALine / 3 * 4> line{};
  char* end = std::ranges::copy(kNewLine, line.data()).out;
  const auto byte = [&](std::size_t at) {
    return at < bytes.size() ? std::to_integer<std::uint32_t>(bytes[at]) : 0;
  };
  for (std::size_t at = 0; at < bytes.size(); at += 3) {
    const std::uint32_t group = byte(at) << 16 | byte(at + 1) << 8 | byte(at + 2);
    for (const int shift : {18, 12, 6, 0}) *end++ = kDigits[group >> shift & 63];
  }
  std::fill(end - (3 - bytes.size() % 3) % 3, end, '=');
  write({line.data(), end});
}

void print_base64(std::span<const std::byte> bytes, const Write& write) {
  write("base64 {");
  for (std::size_t at = 0; at < bytes.size(); at += kBytesInALine)
    print_base64_line(bytes.subspan(at, std::min(kBytesInALine, bytes.size() - at)), write);
  write("\n}");
}

Tensor read_base64(Scanner& scanner, DType dtype, const Shape& shape) {
  const Token start = scanner.peek();
  const std::string_view text = scanner.take_block();
  Tensor room =
      Tensor::uninitialized(DType::kU8, {static_cast<std::int64_t>(text.size() / 4 * 3 + 2)});
  std::byte* const first = room.mutable_bytes();
  std::byte* end = first;
  std::uint32_t held = 0;
  int held_bits = 0;
  for (const char& letter : text) {
    const std::uint8_t value = kDigitValues[static_cast<unsigned char>(letter)];
    if (value == kNoDigit) {
      if (std::string_view(" \n\r\t=").find(letter) != std::string_view::npos) continue;
      Token{Kind::kMark, {&letter, 1}}.refuse_for("a digit of base64");
    }
    held = held << 6 | value;
    held_bits += 6;
    if (held_bits < 8) continue;
    held_bits -= 8;
    *end++ = static_cast<std::byte>(held >> held_bits);
  }
  const std::size_t wanted = byte_size(dtype, shape);
  if (static_cast<std::size_t>(end - first) != wanted)
    start.refuse("{}{} takes {} bytes, not {}", dtype, shape, wanted, end - first);
  return {dtype, shape, room.storage()};
}

void print_numbers(const Tensor& tensor, const Write& write) {
  const bool has_lines = tensor.count() > kFew;
  std::string text = "[";
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    if (i > 0) text += ',';
    text += has_lines && i % kNumbersInALine == 0 ? kNewLine : i > 0 ? " " : "";
    text += print_element(tensor.dtype(), tensor.bytes() + i * byte_size(tensor.dtype()));
  }
  write(text + (has_lines ? "\n]" : "]"));
}

Tensor read_numbers(Scanner& scanner, DType dtype, const Shape& shape) {
  const Token start = scanner.expect("[");
  std::vector<std::byte> bytes;
  scanner.read_list("]", [&] {
    bytes.resize(bytes.size() + byte_size(dtype));
    read_element(scanner.take(), dtype, &bytes[bytes.size() - byte_size(dtype)]);
  });
  if (bytes.size() != byte_size(dtype, shape)) {
    start.refuse("{}{} has {} elements, not {}", dtype, shape, element_count(shape),
                 bytes.size() / byte_size(dtype));
  }
  return Tensor::borrow(dtype, shape, bytes.data()).clone();
}

}  // namespace

void print_elements(const tape::Stored& stored, bool full, const Write& write) {
  const Tensor& tensor = stored.elements;
  if (tensor.rank() == 0) {
    write((stored.is_splat() ? "splat " : "") + print_element(tensor.dtype(), tensor.bytes()));
  } else if (tensor.count() <= (full ? kReadable : kFew)) {
    print_numbers(tensor, write);
  } else if (full) {
    print_base64({tensor.bytes(), tensor.byte_size()}, write);
  } else {
    write("...");
  }
}

Tensor read_elements(Scanner& scanner, DType dtype, const Shape& shape) {
  const Token first = scanner.peek();
  if (first.is("..."))
    first.refuse("the elements were left out; use `spool dis --full` for a text that assembles");
  if (first.is("[")) return read_numbers(scanner, dtype, shape);
  if (scanner.accept("base64")) return read_base64(scanner, dtype, shape);
  if (!scanner.accept("splat") && !shape.empty()) first.refuse_for("'[', 'splat' or 'base64'");
  Tensor element = Tensor::uninitialized(dtype, {});
  read_element(scanner.take(), dtype, element.mutable_bytes());
  return element;
}

}  // namespace spool::assembly

#include "data/npy.hpp"

#include <spool/data.hpp>

#include <algorithm>
#include <charconv>

#include "core/error.hpp"
#include "core/file.hpp"
#include "core/memory.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"
#include "data/elements.hpp"

namespace spool {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
/// NumPy's letter for each `DTypeKind`.
constexpr std::string_view kKinds = "biuf";

/// Reads the header, a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class Literal {
 public:
  explicit Literal(std::string_view text) : rest_(text) {}

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) { check(accept(token)); }

  bool boolean() {
    if (accept("True")) return true;
    expect("False");
    return false;
  }

  std::int64_t integer() {
    skip_spaces();
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    check(error == std::errc());
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    accept("L");  // From Python 2.
    return value;
  }

  std::string_view string() {
    const bool single = accept("'");
    if (!single) expect("\"");
    const std::size_t end = rest_.find(single ? '\'' : '"');
    check(end != std::string_view::npos);
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  /// Calls `read_item` for each item between the brackets.
  template <class ReadItem>
  void items(std::string_view open, std::string_view close, ReadItem read_item) {
    expect(open);
    while (!accept(close)) {
      read_item();
      if (!accept(",")) return expect(close);
    }
  }

 private:
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size())); }

  void check(bool well_formed) const {
    if (!well_formed) fail("the header is malformed at {}", quote(rest_.substr(0, 20)));
  }

  std::string_view rest_;
};

struct Header {
  DType dtype;
  std::endian byte_order;
  bool fortran_order;
  Shape shape;
};

/// Of a description such as "<f4": byte order, kind and bytes.
DType parse_dtype(std::string_view descr) {
  if (descr.size() == 3 && kKinds.find(descr[1]) != std::string_view::npos) {
    const auto kind = static_cast<DTypeKind>(kKinds.find(descr[1]));
    if (const auto dtype = find_dtype(kind, static_cast<std::size_t>(descr[2] - '0')))
      return *dtype;
  }
  fail("the element type {} is not supported: only bool, integers and floats are", quote(descr));
}

Header parse_header(std::string_view text) {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
  Literal literal(text);
  literal.items("{", "}", [&] {
    const std::string_view key = literal.string();
    literal.expect(":");
    if (key == "descr") {
      if (literal.accept("[")) fail("arrays of records are not supported");
      descr = literal.string();
    } else if (key == "fortran_order") {
      fortran_order = literal.boolean();
    } else if (key == "shape") {
      shape.emplace();
      literal.items("(", ")", [&] { shape->push_back(literal.integer()); });
    } else {
      fail("the header has the unknown key {}", quote(key));
    }
  });
  if (!descr || !fortran_order || !shape) {
    fail("the header lacks one of 'descr', 'fortran_order' and 'shape'");
  }
  return {parse_dtype(*descr), descr->starts_with('>') ? std::endian::big : std::endian::little,
          *fortran_order, *shape};
}

/// `source` holds its elements with the first axis varying fastest.
Tensor to_row_major(const Tensor& source) {
  const Shape& shape = source.shape();
  const auto width = static_cast<std::int64_t>(byte_size(source.dtype()));
  Tensor result = Tensor::uninitialized(source.dtype(), shape);
  for (std::int64_t from = 0; from < source.count(); ++from) {
    std::int64_t to = 0;
    std::int64_t rest = from;
    for (const std::int64_t size : shape) {
      to = to * size + rest % size;
      rest /= size;
    }
    std::copy_n(source.bytes() + from * width, width, result.mutable_bytes() + to * width);
  }
  return result;
}

}  // namespace

Tensor decode_npy(std::span<const std::byte> bytes) {
  std::string_view rest(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const auto take = [&](std::size_t count) {
    if (rest.size() < count) fail("the header is cut short");
    const std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(count);
    return taken;
  };

  if (!rest.starts_with(kMagic)) fail("this is not a NumPy array (.npy)");
  take(kMagic.size());
  const int format = static_cast<unsigned char>(take(2)[0]);
  if (format < 1 || format > 3) fail("npy format {} is not supported: only 1 to 3 are", format);
  const Tensor length =
      decode_elements(format == 1 ? DType::kU16 : DType::kU32, {},
                      std::as_bytes(std::span(take(format == 1 ? 2 : 4))), std::endian::little);
  const Header header = parse_header(take(convert(length, DType::kU64).item<std::uint64_t>()));

  const Tensor tensor =
      decode_elements(header.dtype, header.shape, bytes.last(rest.size()), header.byte_order);
  return header.fortran_order ? to_row_major(tensor) : tensor;
}

std::vector<std::byte> encode_npy(const Tensor& tensor) {
  static_assert(std::endian::native == std::endian::little);
  const DTypeInfo& type = info(tensor.dtype());
  if (find_dtype(type.kind, byte_size(tensor.dtype())) != tensor.dtype()) {
    // NumPy lacks this type, and one of its own holds every value.
    return encode_npy(convert(tensor, *find_dtype(type.kind, is_float(tensor.dtype()) ? 4 : 1)));
  }

  const std::string literal = fmt::format(
      "{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({})}}",
      kKinds[static_cast<std::size_t>(type.kind)], byte_size(tensor.dtype()),
      join(
          tensor.shape(), [](std::int64_t size) { return fmt::format("{},", size); }, " "));
  // Spaces and a newline pad the header, so that the elements are aligned.
  constexpr std::size_t kPreamble = kMagic.size() + 4;
  const std::size_t length = round_up(kPreamble + literal.size() + 1, kAlignment) - kPreamble;
  const std::string header = fmt::format("{}{:c}{:c}{:c}{:c}{:<{}}\n", kMagic, 1, 0, length % 256,
                                         length / 256, literal, length - 1);

  std::vector<std::byte> bytes(header.size() + tensor.byte_size());
  const auto elements = std::ranges::copy(std::as_bytes(std::span(header)), bytes.begin()).out;
  std::copy_n(tensor.bytes(), tensor.byte_size(), elements);
  return bytes;
}

Tensor read_npy(const std::filesystem::path& path) {
  const SharedBytes file = map_file(path);
  return with_context(quote(path.string()), [&] { return decode_npy(file.bytes); });
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  write_file(path, encode_npy(tensor));
}

}  // namespace spool

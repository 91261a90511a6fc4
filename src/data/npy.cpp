#include "data/npy.hpp"

#include <spool/data.hpp>

#include <algorithm>
#include <charconv>

#include "core/error.hpp"
#include "core/file.hpp"
#include "core/foreign.hpp"
#include "core/limits.hpp"
#include "core/memory.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"
#include "data/spill.hpp"

namespace spool {
namespace data {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kNpyMagic = "\x93NUMPY";
/// NumPy's letter for each `DTypeKind`.
constexpr std::string_view kKindLetters = "biuf";
constexpr std::size_t kMostQuoted = 20;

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
    if (!well_formed) fail("the header is malformed at {}", quote(rest_.substr(0, kMostQuoted)));
  }

  std::string_view rest_;
};

struct NpyHeader {
  std::string_view descr;  ///< Such as "<f4": byte order, kind and size.
  bool fortran_order;
  Shape shape;
};

/// Only records nest, and they are refused at their first bracket.
NpyHeader parse_npy_header(std::string_view text) {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
  Literal literal(text);
  literal.items("{", "}", [&] {
    const std::string_view key = literal.string();
    literal.expect(":");
    if (key == "descr") {
      if (literal.accept("["))
        fail("arrays of records are not supported; save each field as an array");
      descr = literal.string();
    } else if (key == "fortran_order") {
      fortran_order = literal.boolean();
    } else if (key == "shape") {
      shape.emplace();
      std::size_t rank = 0;
      literal.items("(", ")", [&] {
        const std::int64_t size = literal.integer();
        if (++rank <= kMaxRank) shape->push_back(size);
      });
      check_limit(Limit::kRank, rank, "the array");
    } else {
      fail("the header has the unknown key {}", quote(key.substr(0, kMostQuoted)));
    }
  });
  if (!descr || !fortran_order || !shape) {
    fail("the header lacks one of 'descr', 'fortran_order' and 'shape'");
  }
  return {*descr, *fortran_order, *shape};
}

/// The elements of `source` have `width` bytes each, and the first axis varies fastest.
SharedBytes to_row_major(std::span<const std::byte> source, const Shape& shape,
                         std::int64_t width) {
  const std::int64_t rows = shape[0];
  const std::int64_t row_bytes = std::ssize(source) / rows;
  // Rows lie side by side in the source, so several at a time use all of each cache line.
  const std::int64_t together = std::min(rows, ceil_div(std::int64_t{1} << 20, row_bytes));
  const std::size_t block_bytes = byte_size(DType::kU8, {together, row_bytes});
  check_limit(Limit::kMemory, block_bytes, "turning the array from Fortran order");
  std::vector<std::byte> block(block_bytes);
  Spill result;
  for (std::int64_t first = 0; first < rows; first += together) {
    const std::int64_t count = std::min(together, rows - first);
    for (std::int64_t from = 0; from < row_bytes / width; ++from) {
      std::int64_t to = 0;
      std::int64_t rest = from;
      for (std::size_t axis = 1; axis < shape.size(); rest /= shape[axis++])
        to = to * shape[axis] + rest % shape[axis];
      for (std::int64_t row = 0; row < count; ++row) {
        std::copy_n(source.data() + (from * rows + first + row) * width, width,
                    block.data() + row * row_bytes + to * width);
      }
    }
    result.append({block.data(), static_cast<std::size_t>(count * row_bytes)});
  }
  return std::move(result).finish();
}

StoredArray npy_array(const NpyHeader& header, const SharedBytes& elements) {
  const std::string_view descr = header.descr;
  if (descr.starts_with("|O")) {
    fail(
        "it holds Python objects as a pickle, which Spool never opens; save an array of numbers or "
        "strings, with rows of one length");
  }
  const bool has_order = descr.find_first_of("<>|=") == 0;
  const char kind = has_order && descr.size() > 2 ? descr[1] : '?';
  std::uint32_t size = 0;
  const char* end = descr.data() + descr.size();
  const bool has_size = kind != '?' && std::from_chars(&descr[2], end, size).ptr == end;
  const bool is_text = kind == 'U' || kind == 'S';

  std::optional<DType> dtype;
  Shape shape = header.shape;
  if (is_text) {
    dtype = kind == 'U' ? DType::kU32 : DType::kU8;
    shape.push_back(size);
  } else if (kKindLetters.find(kind) != std::string_view::npos) {
    dtype = find_dtype(static_cast<DTypeKind>(kKindLetters.find(kind)), size);
  }
  if (!has_size || !dtype) {
    fail("the element type {} is not supported: only bool, integers and floats are",
         quote(descr.substr(0, kMostQuoted)));
  }

  const std::endian order = descr[0] == '>' ? std::endian::big : std::endian::little;
  StoredArray array(*dtype, shape, elements, order);
  if (header.fortran_order && header.shape.size() > 1 && !elements.bytes.empty()) {
    const std::int64_t width = std::ssize(elements.bytes) / element_count(header.shape);
    array = {*dtype, shape, to_row_major(elements.bytes, header.shape, width), order};
  }
  array.is_text = is_text;
  return array;
}

}  // namespace

bool is_npy(std::span<const std::byte> bytes) { return as_text(bytes).starts_with(kNpyMagic); }

StoredArray parse_npy(const SharedBytes& file) {
  std::string_view rest = as_text(file.bytes);
  const auto take = [&](std::size_t count) {
    if (rest.size() < count) fail("the header is cut short");
    const std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(count);
    return taken;
  };

  if (!is_npy(file.bytes)) refuse_foreign(file.bytes, "a NumPy array (.npy)");
  take(kNpyMagic.size());
  const int format = static_cast<unsigned char>(take(2)[0]);
  if (format < 1 || format > 3) fail("npy format {} is not supported: only 1 to 3 are", format);
  const std::string_view length_bytes = take(format == 1 ? 2 : 4);
  std::uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  const NpyHeader header = parse_npy_header(take(length));
  return npy_array(header, {file.owner, file.bytes.last(rest.size())});
}

std::vector<std::byte> encode_npy(const Tensor& tensor) {
  const DTypeInfo& type = info(tensor.dtype());
  if (find_dtype(type.kind, byte_size(tensor.dtype())) != tensor.dtype()) {
    // NumPy lacks this type, and one of its own holds every value.
    return encode_npy(convert(tensor, *find_dtype(type.kind, is_float(tensor.dtype()) ? 4 : 1)));
  }

  const std::string literal = fmt::format(
      "{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({})}}",
      kKindLetters[static_cast<std::size_t>(type.kind)], byte_size(tensor.dtype()),
      join(
          tensor.shape(), [](std::int64_t size) { return fmt::format("{},", size); }, " "));
  // Spaces and a newline pad the header, so that the elements are aligned.
  constexpr std::size_t kPreamble = kNpyMagic.size() + 4;
  const std::size_t length = round_up(kPreamble + literal.size() + 1, kAlignment) - kPreamble;
  const std::string header = fmt::format("{}{:c}{:c}{:c}{:c}{:<{}}\n", kNpyMagic, 1, 0,
                                         length % 256, length / 256, literal, length - 1);

  std::vector<std::byte> bytes(header.size() + tensor.byte_size());
  const auto elements = std::ranges::copy(std::as_bytes(std::span(header)), bytes.begin()).out;
  std::copy_n(tensor.bytes(), tensor.byte_size(), elements);
  return bytes;
}

}  // namespace data

Tensor read_npy(const std::filesystem::path& path) {
  const SharedBytes file = map_file(path);
  return with_context(quote(path.string()), [&] { return data::parse_npy(file).load(); });
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  write_file(path, data::encode_npy(tensor));
}

}  // namespace spool

#include "inspect/assembly/numbers.hpp"

#include <charconv>
#include <cmath>

namespace spool::assembly {
namespace {

/// None unless all of the text is a number that `T` holds.
template <class T, class... Base>
std::optional<T> parse(std::string_view text, Base... base) {
  T number{};
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), number, base...);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

std::optional<std::uint64_t> parse_bits(std::string_view text) {
  return text.starts_with("0x") ? parse<std::uint64_t>(text.substr(2), 16) : std::nullopt;
}

template <class T>
std::optional<Scalar> parse_float(std::string_view text, DType dtype) {
  const std::optional<T> number = parse<T>(text);
  if (!number) return std::nullopt;
  const Scalar value = Scalar::of(dtype, *number);
  // A type without infinities and NaN takes what is far too large for its largest value.
  const bool is_kept = std::isfinite(*number)
                           ? std::isfinite(value.real()) && std::abs(*number) / 2 < highest(dtype)
                           : std::fpclassify(*number) == std::fpclassify(value.real());
  return is_kept ? std::optional(value) : std::nullopt;
}

/// A float is rounded. None if the type has no such value.
std::optional<Scalar> parse_decimal(std::string_view text, DType dtype) {
  if (dtype == DType::kF64) return parse_float<double>(text, dtype);
  if (is_float(dtype)) return parse_float<float>(text, dtype);
  if (dtype == DType::kBool && (text == "true" || text == "false"))
    return Scalar::from_bits(text == "true" ? 1 : 0);
  std::optional<std::int64_t> number;
  if (dtype != DType::kU64) {
    number = parse<std::int64_t>(text);
  } else if (const std::optional<std::uint64_t> wide = parse<std::uint64_t>(text)) {
    number = static_cast<std::int64_t>(*wide);
  }
  if (!number || Scalar::of_integer(dtype, *number).integer() != *number) return std::nullopt;
  return Scalar::from_bits(*number);
}

[[noreturn]] void refuse_value(const Token& token, DType dtype) {
  token.refuse_for(fmt::format("a value of {}", dtype));
}

/// Room for one element of any type.
struct alignas(std::uint64_t) Cell {
  std::byte bytes[sizeof(std::uint64_t)]{};

  std::uint64_t bits() const { return std::bit_cast<std::uint64_t>(*this); }
};

Cell stored(Scalar value, DType dtype) {
  Cell cell;
  store(dtype, cell.bytes, 0, value);
  return cell;
}

Cell read_cell(const Token& token, DType dtype) {
  if (const std::optional<Scalar> value = parse_decimal(token.text, dtype))
    return stored(*value, dtype);
  const std::optional<std::uint64_t> bits = parse_bits(token.text);
  if (!bits || *bits > UINT64_MAX >> (64 - 8 * byte_size(dtype))) refuse_value(token, dtype);
  return std::bit_cast<Cell>(*bits);
}

}  // namespace

bool is_literal(const Token& token) {
  return token.is(Kind::kNumber) || token.is("true") || token.is("false") || token.is("inf") ||
         token.is("nan");
}

DType natural_dtype(const Token& token) {
  if (token.is("true") || token.is("false")) return DType::kBool;
  const bool is_whole = token.text.find_first_not_of("-0123456789") == std::string_view::npos;
  return is_whole ? DType::kI64 : DType::kF32;
}

std::optional<std::uint64_t> number_after(char letter, std::string_view word) {
  return word.starts_with(letter) ? parse<std::uint64_t>(word.substr(1)) : std::nullopt;
}

std::int64_t read_integer(const Token& token) {
  if (const std::optional<std::int64_t> number = parse<std::int64_t>(token.text)) return *number;
  token.refuse_for("a whole number of at most 64 bits");
}

std::int64_t read_size(const Token& token) {
  const std::int64_t size = read_integer(token);
  if (size < 0) token.refuse_for("a number that is not negative");
  return size;
}

std::string print_element(DType dtype, const std::byte* element) {
  Cell cell;
  std::memcpy(cell.bytes, element, byte_size(dtype));
  std::string decimal = to_string(load(dtype, cell.bytes, 0), dtype);
  const std::optional<Scalar> again = parse_decimal(decimal, dtype);
  if (again && stored(*again, dtype).bits() == cell.bits()) return decimal;
  return fmt::format("0x{:0{}x}", cell.bits(), 2 * byte_size(dtype));
}

void read_element(const Token& token, DType dtype, std::byte* element) {
  std::memcpy(element, read_cell(token, dtype).bytes, byte_size(dtype));
}

std::string print_scalar(Scalar value, DType dtype) {
  std::string decimal = to_string(value, dtype);
  if (parse_decimal(decimal, dtype) == value) return decimal;
  return fmt::format("0x{:016x}", static_cast<std::uint64_t>(value.integer()));
}

Scalar read_scalar(const Token& token, DType dtype) {
  if (const std::optional<Scalar> value = parse_decimal(token.text, dtype)) return *value;
  if (!is_float(dtype)) return load(dtype, read_cell(token, dtype).bytes, 0);
  const std::optional<std::uint64_t> bits = parse_bits(token.text);
  if (!bits) refuse_value(token, dtype);
  return Scalar::from_bits(static_cast<std::int64_t>(*bits));
}

}  // namespace spool::assembly

#include "core/type.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "core/error.hpp"
#include "core/text.hpp"

namespace spool {
namespace {

std::string_view trim(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

bool is_name(std::string_view text) {
  const auto allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter >= 0x80;
  };
  return !text.empty() && (text[0] < '0' || text[0] > '9') && std::ranges::all_of(text, allowed);
}

Size parse_size(std::string_view text) {
  if (is_name(text)) return Size::symbol(std::string(text));
  std::int64_t size = -1;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), size);
  if (end != text.end() || size < 0) fail("{} is neither a size nor a name", quote(text));
  return size;
}

Axis parse_axis(std::string_view text) {
  const std::size_t equals = text.find('=');
  const std::string_view name = trim(text.substr(0, equals));
  if (equals == std::string_view::npos) {
    return {parse_size(name), std::string(is_name(name) ? name : "")};
  }
  if (!is_name(name)) fail("{} is not a name", quote(name));
  return {parse_size(trim(text.substr(equals + 1))), std::string(name)};
}

Type parse_type(std::string_view text) {
  const std::size_t open = text.find('[');
  if (open == std::string_view::npos || !text.ends_with(']')) {
    fail("expected the form f32[batch, pixel=784]");
  }
  const std::optional<DType> dtype = find_dtype(trim(text.substr(0, open)));
  if (!dtype) fail("the element type must be one of {}", join(kDTypes, &DTypeInfo::name));

  Type type{*dtype, {}};
  const std::string_view axes = trim(text.substr(open + 1, text.size() - open - 2));
  for (std::size_t start = 0; !axes.empty() && start <= axes.size();) {
    const std::size_t end = std::min(axes.find(',', start), axes.size());
    type.axes.push_back(parse_axis(axes.substr(start, end - start)));
    start = end + 1;
  }
  return type;
}

}  // namespace

std::size_t resolve_axis(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) fail("axis {} is out of range for rank {}", axis, rank);
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

Type Type::of(DType dtype, const Shape& shape) {
  Type type{dtype, {}};
  type.axes.reserve(shape.size());
  for (const std::int64_t size : shape) type.axes.push_back({size});
  return type;
}

Type Type::with_sizes(DType dtype, const Sizes& sizes) {
  Type type{dtype, {}};
  for (const Size& size : sizes) type.axes.push_back({size});
  return type;
}

Type Type::parse(std::string_view text) {
  return with_context([&] { return "type " + quote(text); },
                      [&] { return parse_type(trim(text)); });
}

const Size& Type::size(std::int64_t axis) const { return axes[resolve_axis(axis, rank())].size; }

Sizes Type::sizes() const {
  Sizes all;
  for (const Axis& axis : axes) all.push_back(axis.size);
  return all;
}

Size Type::count() const {
  Size result = 1;
  for (const Axis& axis : axes) result = result * axis.size;
  return result;
}

bool Type::is_static() const {
  return std::ranges::all_of(axes, [](const Axis& axis) { return axis.size.is_constant(); });
}

Shape Type::shape() const {
  Shape result;
  for (const Axis& axis : axes) result.push_back(axis.size.value());
  return result;
}

std::string to_string(const Axis& axis) {
  if (axis.name.empty() || axis.name == axis.size.symbol_name()) return to_string(axis.size);
  return fmt::format("{}={}", printable(axis.name), axis.size);
}

std::string to_string(const Type& type) {
  return fmt::format("{}{}[{}]", type.is_list ? "list of " : "", type.dtype,
                     join(type.axes, [](const Axis& axis) { return to_string(axis); }));
}

}  // namespace spool

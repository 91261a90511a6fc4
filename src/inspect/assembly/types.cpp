#include "inspect/assembly/types.hpp"

#include "core/limits.hpp"
#include "inspect/assembly/names.hpp"
#include "inspect/assembly/numbers.hpp"

namespace spool::assembly {
namespace {

/// Calls `read_axis` for each axis between the brackets, and gives the rank.
template <class Read>
std::size_t read_axes(Scanner& scanner, const Read& read_axis) {
  std::size_t rank = 0;
  scanner.expect("[");
  scanner.read_list("]", [&] {
    scanner.peek().blame([&] { check_limit(Limit::kRank, ++rank, "a tensor"); });
    read_axis();
  });
  return rank;
}

std::string print_axis(const Axis& axis) {
  const std::optional<std::string> symbol = axis.size.symbol_name();
  const std::string size = symbol ? print_name(*symbol) : to_string(axis.size);
  if (axis.name.empty()) return symbol ? "?" + size : size;
  return axis.name == symbol ? size : print_name(axis.name) + "=" + size;
}

Size read_axis_size(Scanner& scanner) {
  if (scanner.peek().is(Kind::kNumber)) return read_size(scanner.take());
  return Size::symbol(scanner.expect_name("a size or a name").name());
}

Axis read_axis(Scanner& scanner) {
  if (scanner.accept("?")) return {Size::symbol(scanner.expect_name("a name").name())};
  const Size first = read_axis_size(scanner);
  if (first.is_constant()) return {first};
  return {scanner.accept("=") ? read_axis_size(scanner) : first, *first.symbol_name()};
}

}  // namespace

DType read_dtype(Scanner& scanner) {
  const Token word = scanner.expect(Kind::kWord, "an element type");
  if (const std::optional<DType> dtype = find_dtype(word.text)) return *dtype;
  std::vector<std::string> known;
  for (const DTypeInfo& each : kDTypes) known.emplace_back(each.name);
  refuse_unknown(word, "element type", known);
}

Shape read_shape(Scanner& scanner) {
  const Token start = scanner.peek();
  Shape shape;
  read_axes(scanner, [&] { shape.push_back(read_size(scanner.take())); });
  start.blame([&] { return element_count(shape); });
  return shape;
}

std::string print_type(const Type& type) {
  return fmt::format("{}[{}]", type.dtype, join(type.axes, print_axis));
}

Type read_type(Scanner& scanner) {
  Type type{read_dtype(scanner), {}};
  read_axes(scanner, [&] { type.axes.push_back(read_axis(scanner)); });
  return type;
}

std::string print_register_type(const tape::Register& declared) {
  return fmt::format("{}{}[{}]", declared.is_list ? "list of " : "", declared.dtype,
                     join(std::string(declared.rank, '_'), std::identity()));
}

tape::Register read_register_type(Scanner& scanner) {
  const bool is_list = scanner.accept("list");
  if (is_list) scanner.expect("of");
  const DType dtype = read_dtype(scanner);
  const std::size_t rank = read_axes(scanner, [&] {
    if (!scanner.accept("_")) scanner.peek().refuse_for("'_', since a register has no fixed sizes");
  });
  return {dtype, rank, "", is_list};
}

}  // namespace spool::assembly

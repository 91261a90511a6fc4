// What operations take, besides values.
#pragma once

#include <spool/graph.hpp>

#include <concepts>
#include <optional>
#include <type_traits>
#include <variant>

namespace spool {

using Ints = std::vector<std::int64_t>;
/// One for each axis of a tensor; empty for an axis that has none.
using Names = std::vector<std::string>;

// NOLINTBEGIN(google-explicit-constructor): each of these exists to be converted to.

/// A value, or a number that takes the element type of the other operands.
struct Operand {
  Operand(Value value) : held(std::move(value)) {}
  Operand(Size size) : held(std::move(size)) {}
  Operand(bool truth) : held(truth) {}
  Operand(double number) : held(number) {}
  template <std::integral T>
  Operand(T number)
      : held(std::in_place_type<std::conditional_t<std::is_unsigned_v<T> && sizeof(T) == 8,
                                                   std::uint64_t, std::int64_t>>,
             number) {}
  Operand(const void*) = delete;  // A pointer or a text would become `true`.

  /// Null for a number.
  const Value* value() const { return std::get_if<Value>(&held); }

  std::variant<Value, Size, bool, double, std::int64_t, std::uint64_t> held;
};

/// One axis of a tensor: its name, or its position. A negative position counts from the end.
struct AxisRef {
  template <std::integral T>
  AxisRef(T position) : held(static_cast<std::int64_t>(position)) {}
  AxisRef(std::string name) : held(std::move(name)) {}
  AxisRef(const char* name) : held(std::string(name)) {}

  std::variant<std::int64_t, std::string> held;
};

/// One axis or several. If none are given, which differs from an empty list, the operation says
/// what that means: usually all of them.
struct AxisRefs {
  AxisRefs() = default;
  template <std::convertible_to<AxisRef> T>
  AxisRefs(const T& axis) : given({AxisRef(axis)}) {}
  AxisRefs(std::initializer_list<AxisRef> axes) : given(axes) {}
  template <std::convertible_to<AxisRef> T>
  AxisRefs(const std::vector<T>& axes) : given({axes.begin(), axes.end()}) {}

  std::optional<std::vector<AxisRef>> given;
};

/// Axes of two tensors that go together: those of two lists, or the last n of the first and the
/// first n of the second.
struct AxisPairs {
  template <std::integral T>
  AxisPairs(T n) : held(static_cast<std::int64_t>(n)) {}
  AxisPairs(AxisRefs first, AxisRefs second)
      : held(std::pair(std::move(first), std::move(second))) {}

  std::variant<std::int64_t, std::pair<AxisRefs, AxisRefs>> held;
};

/// The axes of a tensor that is to be made: `{2, n}`, or `{{"batch", n}, {"dim", 64}}`.
struct Dims : std::vector<Axis> {
  struct Item {
    template <std::convertible_to<Size> T>
    Item(const T& size) : axis{size} {}
    Item(std::string name, Size size) : axis{std::move(size), std::move(name)} {}
    Item(Axis whole) : axis(std::move(whole)) {}

    Axis axis;
  };

  Dims() = default;
  Dims(std::vector<Axis> axes) : vector(std::move(axes)) {}
  Dims(const Sizes& sizes) : vector(Type::with_sizes({}, sizes).axes) {}
  Dims(std::initializer_list<Item> items) {
    for (const Item& item : items) push_back(item.axis);
  }

  Sizes sizes() const { return Type{{}, *this}.sizes(); }
};

/// A size for each axis of a tensor: in their order, or by their names. An axis that is not named
/// gets the operation's default.
using PerAxis = Dims;

// NOLINTEND(google-explicit-constructor)

/// Something for each of a few axes, by their names.
template <class T>
using ByName = std::vector<std::pair<std::string, T>>;

}  // namespace spool

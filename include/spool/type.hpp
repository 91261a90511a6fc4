#pragma once

#include <spool/dtype.hpp>
#include <spool/shape.hpp>
#include <spool/size.hpp>

#include <string>
#include <string_view>
#include <vector>

namespace spool {

struct Axis {
  Size size;
  std::string name{};  ///< Empty if the axis has none.

  bool operator==(const Axis&) const = default;
};

/// What a tensor is, without its elements. The rank is fixed; sizes may be symbolic.
struct SPOOL_API Type {
  DType dtype = DType::kF32;
  std::vector<Axis> axes;
  /// Any number of such tensors, rather than one. Lists exist only inside a function.
  bool is_list = false;

  static Type of(DType dtype, const Shape& shape);
  static Type with_sizes(DType dtype, const Sizes& sizes);
  /// Reads "f32[batch, pixel=784, 3]": an axis called batch whose size is free, one called pixel,
  /// and one without a name. A free size takes its axis's name, unless given one: "row=n".
  static Type parse(std::string_view text);

  std::size_t rank() const { return axes.size(); }
  /// A negative axis counts from the end. Refuses one that is out of range.
  const Size& size(std::int64_t axis) const;
  Sizes sizes() const;
  Size count() const;
  bool is_static() const;
  /// Refuses a type with a symbolic size.
  Shape shape() const;

  bool operator==(const Type&) const = default;
};

SPOOL_API std::string to_string(const Axis& axis);
SPOOL_API std::string to_string(const Type& type);

}  // namespace spool

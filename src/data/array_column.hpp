// An array in a file, as examples of some type and shape.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/scalar.hpp"
#include "data/examples.hpp"
#include "data/stored_array.hpp"

namespace spool::data {

/// Converts, and calls `refuse(index, reason)` on an element that would lose more than precision.
template <class Refuse>
Tensor convert_faithfully(const Tensor& tensor, DType to, Refuse refuse) {
  const DType from = tensor.dtype();
  if (from == to) return tensor;
  check_limit(Limit::kMemory, byte_size(to, tensor.shape()), "the converted array");
  if (to == DType::kF64) return convert(tensor, to);
  Tensor result = Tensor::uninitialized(to, tensor.shape());
  if (from == DType::kF64 && to == DType::kF32) {  // What NumPy makes, so it should be quick.
    const std::span<float> narrow = result.mutable_values<float>();
    std::ranges::copy(tensor.values<double>(), narrow.begin());
    if (std::ranges::none_of(narrow, [](float x) { return std::isinf(x); })) return result;
  }
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    const Scalar value = load(from, tensor.bytes(), i), converted = convert(value, from, to);
    const double before = value.to_double(from), after = converted.to_double(to);
    if (is_float(to) ? std::isfinite(before) && !std::isfinite(after) : before != after) {
      const bool is_whole = before == std::trunc(before);
      refuse(i,
             to_string(value, from) + (is_whole ? " does not fit in " + std::string(to_string(to))
                                                : " is not a whole number"));
    }
    store(to, result.mutable_bytes(), i, converted);
  }
  return result;
}

/// An array whose examples lie along one axis.
class ArrayColumn {
 public:
  ArrayColumn(StoredArray array, std::string place, std::size_t axis)
      : array_(std::move(array)), place_(std::move(place)), axis_(axis) {
    if (array_.shape().size() <= axis_ || element_count(array_.shape()) == 0)
      fail("{} has no examples: it is {}", place_, type());
  }

  const StoredArray& array() const { return array_; }
  std::size_t axis() const { return axis_; }
  std::int64_t size() const { return array_.shape()[axis_]; }
  Shape example_shape() const { return without_axis(array_.shape(), axis_); }
  std::string type() const { return fmt::format("{}{}", array_.dtype(), array_.shape()); }
  const std::string& place() const { return place_; }
  std::string place(std::int64_t example) const {
    return fmt::format("{}, example {}", place_, example);
  }

  /// With this type, and this shape for each example.
  Tensor take(std::span<const std::int64_t> examples, DType dtype, const Shape& shape) const {
    const Tensor stored = array_.take(axis_, examples);
    const auto refuse = [&](std::int64_t index, const std::string& reason) {
      for (std::size_t inner = axis_ + 1; inner < stored.rank(); ++inner)
        index /= stored.shape()[inner];
      fail("{}: {}", place(examples[index % std::ssize(examples)]), reason);
    };
    return convert_faithfully(stored, dtype, refuse)
        .reshaped(with_axis(shape, axis_, std::ssize(examples)));
  }

 private:
  StoredArray array_;
  std::string place_;
  std::size_t axis_;
};

/// The targets that go with the inputs in `first`. Their examples lie along the first axis, unless
/// only the axis that `first` has them on fits. Names become labels, which settles `classes`; and
/// numbers are names if all the `classes` that are given are numbers.
ArrayColumn open_target(const ListedArray& listed, const ArrayColumn& first,
                        std::vector<std::string>& classes);

}  // namespace spool::data

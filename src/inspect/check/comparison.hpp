// Whether two tensors agree, but for rounding.
#pragma once

#include <spool/tensor.hpp>

#include <functional>
#include <optional>

namespace spool::check {

/// An element may be off by `absolute + relative * |expected|`.
struct Tolerance {
  /// By default, as befits the element type. Integers get none.
  std::optional<double> relative{};
  /// By default, `relative` times the size of the expected tensor's large elements.
  std::optional<double> absolute{};
};

/// One element of the two tensors.
struct Sample {
  Shape position;
  double expected = 0;
  double actual = 0;
  double allowed = 0;
};

struct Comparison {
  bool is_same_type = true;    ///< If not, nothing else is set.
  std::int64_t differing = 0;  ///< The elements that are off by more than is allowed.
  /// Those of them that are NaN or infinite on one side only, which is never allowed.
  std::int64_t not_finite = 0;
  Sample first{};  ///< Of those that differ.
  Sample worst{};

  // Over all the elements that are finite on both sides.
  double largest_error = 0;
  double mean_error = 0;
  double relative_error = 0;  ///< The largest, as a share of the size of the large elements.

  bool agrees() const { return is_same_type && differing == 0; }
};

/// Moves each element of a float tensor up or down by its share of the relative tolerance.
using Jitter = std::function<Tensor(const Tensor&)>;
/// Computes the expected tensor again, from its operands as the argument has moved them.
using Recompute = std::function<Tensor(const Jitter&)>;

/// No tolerance on a result can tell a fault from rounding that has been amplified: by a sum that
/// cancels, by quantising at a boundary, or by the choice between near ties. So with `recompute`,
/// an element also agrees if jittered operands move the expected one as far in its direction.
Comparison compare(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance = {},
                   const Recompute& recompute = {});

/// The default of `Tolerance::relative`.
double relative_tolerance(DType dtype);

/// The size of a tensor's large elements: the largest magnitude short of a thousand, since a mask
/// of -1e4 or -1e38 must not excuse every error beside it. It is well above the subnormal numbers,
/// which devices may flush.
double scale_of(const Tensor& tensor);
/// Likewise, but a few elements that are far larger than the rest count for less: it is ten times
/// the median of those that are not zero, kept between a hundredth of that scale and all of it.
double typical_scale_of(const Tensor& tensor);

}  // namespace spool::check

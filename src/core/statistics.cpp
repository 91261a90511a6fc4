#include "core/statistics.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/scalar.hpp"

namespace spool {

Statistics::Statistics(const Tensor& tensor) {
  double count = 0;
  double average = 0;
  double squares = 0;  // About the average, by Welford's method.
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    const double value = load(tensor.dtype(), tensor.bytes(), i).to_double(tensor.dtype());
    if (!std::isfinite(value)) {
      ++(std::isnan(value) ? nans : infinities);
      continue;
    }
    if (value == 0) ++zeros;
    min = std::fmin(min, value);
    max = std::fmax(max, value);
    const double step = value - average;
    average += step / ++count;
    squares += step * (value - average);
  }
  if (count == 0) return;
  mean = average;
  deviation = std::sqrt(squares / count);
}

std::string to_string(const Statistics& of) {
  std::string odd = of.nans > 0 ? fmt::format("{} NaN", of.nans) : "";
  if (of.infinities > 0)
    odd += fmt::format("{}{} infinite", odd.empty() ? "" : ", ", of.infinities);
  if (std::isnan(of.min)) return odd.empty() ? "no elements" : odd;
  return fmt::format("min {:g}, mean {:g}, max {:g}{}{}", of.min, of.mean, of.max,
                     odd.empty() ? "" : "; ", odd);
}

std::string first_elements(const Tensor& tensor) {
  constexpr std::int64_t kShown = 6;
  std::string text;
  for (std::int64_t i = 0; i < std::min(tensor.count(), kShown); ++i) {
    if (i > 0) text += ", ";
    const Scalar value = load(tensor.dtype(), tensor.bytes(), i);
    const bool is_nan = std::isnan(value.to_double(tensor.dtype()));
    text += is_nan ? "nan" : to_string(value, tensor.dtype());  // A NaN's sign means nothing.
  }
  return fmt::format("[{}{}]", text, tensor.count() > kShown ? ", ..." : "");
}

}  // namespace spool

// A tensor in a few numbers.
#pragma once

#include <spool/tensor.hpp>

#include <cmath>

namespace spool {

struct Statistics {
  explicit Statistics(const Tensor& tensor);

  // Of the finite elements: NaN if there are none.
  double min = NAN;
  double mean = NAN;
  double max = NAN;
  double deviation = NAN;

  std::int64_t zeros = 0;
  std::int64_t nans = 0;
  std::int64_t infinities = 0;
};

/// "min -1, mean 0.25, max 3; 2 NaN, 1 infinite".
std::string to_string(const Statistics& of);

/// "[1, 2, 3, ...]".
std::string first_elements(const Tensor& tensor);

}  // namespace spool

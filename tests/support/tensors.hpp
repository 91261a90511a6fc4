#pragma once

#include <gtest/gtest.h>
#include <spool/spool.hpp>

namespace spool::testing {

/// Seeded: floats from -1 to 1, integers from 0 to 2, and bools.
Tensor random_tensor(DType dtype, const Shape& shape, std::uint64_t seed);

/// A tensor for each input of the graph, with `free_size` for each size that is free.
NamedTensors random_inputs(const Graph& graph, std::int64_t free_size = 3);

Value random_weight(const std::string& name, const Shape& shape, DType dtype = DType::kF32);

template <class T>
Tensor tensor_of(const std::vector<T>& values, const Shape& shape) {
  return view(values, shape).clone();
}

std::vector<double> doubles_of(const Tensor& tensor);

/// The same type and shape, NaN and infinities in the same places, and elsewhere within `tolerance`
/// times the largest finite element of `expected`.
::testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, double tolerance);

::testing::AssertionResult has_same_bits(const Tensor& actual, const Tensor& expected);

}  // namespace spool::testing

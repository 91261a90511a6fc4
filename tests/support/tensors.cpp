#include "support/tensors.hpp"

#include <cmath>
#include <cstring>

#include "core/random.hpp"
#include "core/scalar.hpp"

namespace spool::testing {

Tensor random_tensor(DType dtype, const Shape& shape, std::uint64_t seed) {
  Random random(seed);
  Tensor tensor = Tensor::uninitialized(dtype, shape);
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    const double value =
        is_float(dtype) ? random.symmetric() : static_cast<double>(random.below(3));
    store(dtype, tensor.mutable_bytes(), i, Scalar::of(dtype, value));
  }
  return tensor;
}

NamedTensors random_inputs(const Graph& graph, std::int64_t free_size) {
  NamedTensors inputs;
  for (const Value& input : graph.inputs) {
    Shape shape;
    for (const Size& size : input.sizes())
      shape.push_back(size.is_constant() ? size.value() : free_size);
    inputs.push_back({input.name(), random_tensor(input.dtype(), shape, inputs.size())});
  }
  return inputs;
}

Value random_weight(const std::string& name, const Shape& shape, DType dtype) {
  return weight(name, random_tensor(dtype, shape, mix(0, name)));
}

std::vector<double> doubles_of(const Tensor& tensor) {
  const Tensor wide = convert(tensor, DType::kF64);
  return {wide.values<double>().begin(), wide.values<double>().end()};
}

::testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected,
                                    double tolerance) {
  if (to_string(actual) != to_string(expected)) {
    return ::testing::AssertionFailure() << to_string(actual) << " is not " << to_string(expected);
  }
  if (!is_float(actual.dtype())) return has_same_bits(actual, expected);
  const std::vector<double> got = doubles_of(actual);
  const std::vector<double> wanted = doubles_of(expected);
  double largest = 0;
  for (const double value : wanted)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  for (std::size_t i = 0; i < got.size(); ++i) {
    const bool both_nan = std::isnan(got[i]) && std::isnan(wanted[i]);
    if (both_nan || got[i] == wanted[i] || std::abs(got[i] - wanted[i]) <= tolerance * largest)
      continue;
    return ::testing::AssertionFailure() << "element " << i << " of " << to_string(actual) << " is "
                                         << got[i] << ", not " << wanted[i];
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult has_same_bits(const Tensor& actual, const Tensor& expected) {
  if (to_string(actual) == to_string(expected) &&
      (actual.count() == 0 ||
       std::memcmp(actual.bytes(), expected.bytes(), actual.byte_size()) == 0)) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure()
         << to_string(actual) << " and " << to_string(expected) << " differ";
}

}  // namespace spool::testing

#include <cmath>

#include "primitives/primitive.hpp"

namespace spool::primitives {
namespace {

/// (x, scale, bias): layer normalisation over the last axis.
Types infer_normalize(const Infer& op) {
  op.expect_inputs(3);
  op.expect_arguments(0);
  op.expect_floats(3);
  op.expect_rank(0, 1, kMaxRank);
  op.attributes.real("epsilon");
  for (const std::size_t input : {1, 2}) {
    op.expect_rank(input, 1);
    op.expect_equal({0, -1}, {input, 0});
  }
  return {op[0]};
}

void run_normalize(const Launch& launch) {
  const TensorRef& x = launch.inputs[0];
  const std::int64_t count = x.shape().back();
  for_each_position(with_last(x.shape(), 1), [&](const Shape& row) {
    const auto element = [&](std::int64_t i) { return x.real(with_last(row, i)); };
    double mean = 0;
    for (std::int64_t i = 0; i < count; ++i) mean += element(i);
    mean /= static_cast<double>(count);
    double variance = 0;
    for (std::int64_t i = 0; i < count; ++i) variance += (element(i) - mean) * (element(i) - mean);
    variance /= static_cast<double>(count);

    const double deviation = std::sqrt(variance + launch.attributes.real("epsilon"));
    for (std::int64_t i = 0; i < count; ++i) {
      const double scaled = (element(i) - mean) / deviation * launch.inputs[1].real({i});
      launch.results[0].set_real(with_last(row, i), scaled + launch.inputs[2].real({i}));
    }
  });
}

}  // namespace

const Primitive kNormalize{"normalize", "epsilon", infer_normalize, run_normalize};

}  // namespace spool::primitives

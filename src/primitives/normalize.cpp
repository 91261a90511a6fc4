#include <cmath>
#include <numeric>

#include "primitives/primitive.hpp"
#include "primitives/working_memory.hpp"

namespace spool::primitives {
namespace {

/// (x, scale, bias): layer normalisation over the last axis. Without the bias it is RMS
/// normalisation, which does not take off the mean either.
Types infer_normalize(const Infer& op) {
  op.expect_inputs(2, 3);
  op.expect_arguments(0);
  op.expect_floats(op.inputs.size());
  op.expect_rank(0, 1, kMaxRank);
  op.attributes.real("epsilon");
  for (std::size_t input = 1; input < op.inputs.size(); ++input) {
    op.expect_rank(input, 1);
    op.expect_equal({0, -1}, {input, 0});
  }
  return {op[0]};
}

/// A row of the first input, in deviations from its mean, or from zero unless it is centred.
struct Normal {
  Normal(const Launch& launch, const Shape& row, bool is_centred) {
    const TensorRef& x = launch.inputs[0];
    elements.reserve(affordable<double>(x.shape().back()));
    for (std::int64_t i = 0; i < x.shape().back(); ++i)
      elements.push_back(x.real(with_last(row, i)));
    const auto count = static_cast<double>(elements.size());
    const double mean =
        is_centred ? std::accumulate(elements.begin(), elements.end(), 0.0) / count : 0;
    double squares = 0;
    for (const double element : elements) squares += (element - mean) * (element - mean);
    deviation = std::sqrt(squares / count + launch.attributes.real("epsilon"));
    for (double& element : elements) element = (element - mean) / deviation;
  }

  double operator[](std::int64_t i) const { return elements[static_cast<std::size_t>(i)]; }

  std::vector<double> elements;
  double deviation;
};

void run_normalize(const Launch& launch) {
  if (launch.results[0].view.count() == 0) return;
  const Shape& shape = launch.inputs[0].shape();
  const bool is_centred = launch.inputs.size() == 3;
  for_each_position(with_last(shape, 1), [&](const Shape& row) {
    const Normal normal(launch, row, is_centred);
    for (std::int64_t i = 0; i < shape.back(); ++i) {
      const double scaled = normal[i] * launch.inputs[1].real({i});
      launch.results[0].set_real(with_last(row, i),
                                 is_centred ? scaled + launch.inputs[2].real({i}) : scaled);
    }
  });
}

/// (x, scale, dy, optional residual) -> the gradients of a layer norm's x, scale and bias. The
/// residual is added to the first.
Types infer_normalize_grad(const Infer& op) {
  op.expect_inputs(3, 4);
  op.expect_arguments(0);
  op.expect_floats(op.inputs.size());
  op.expect_rank(0, 1, kMaxRank);
  op.attributes.real("epsilon");
  op.expect_rank(1, 1);
  op.expect_equal({0, -1}, {1, 0});
  for (std::size_t input = 2; input < op.inputs.size(); ++input) op.expect_sizes(input, op[0].axes);
  return {op[0], op[1], op[1]};
}

void run_normalize_grad(const Launch& launch) {
  const TensorRef& scale = launch.inputs[1];
  const TensorRef& dy = launch.inputs[2];
  const std::int64_t count = scale.size(0);
  if (count == 0) return;
  using Pair = std::array<double, 2>;
  std::vector<Pair> sums(affordable<Pair>(count));
  for_each_position(with_last(dy.shape(), 1), [&](const Shape& row) {
    const Normal normal(launch, row, true);
    const auto slope = [&](std::int64_t i) { return dy.real(with_last(row, i)) * scale.real({i}); };
    double mean = 0;
    double tilt = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      mean += slope(i) / static_cast<double>(count);
      tilt += slope(i) * normal[i] / static_cast<double>(count);
    }
    for (std::int64_t i = 0; i < count; ++i) {
      const Shape at = with_last(row, i);
      sums[static_cast<std::size_t>(i)][0] += dy.real(at) * normal[i];
      sums[static_cast<std::size_t>(i)][1] += dy.real(at);
      const double dx = (slope(i) - mean - normal[i] * tilt) / normal.deviation;
      launch.results[0].set_real(at,
                                 launch.inputs.size() > 3 ? dx + launch.inputs[3].real(at) : dx);
    }
  });
  for (std::int64_t i = 0; i < count; ++i) {
    for (const std::size_t which : {0, 1})
      launch.results[1 + which].set_real({i}, sums[static_cast<std::size_t>(i)][which]);
  }
}

}  // namespace

const Primitive kNormalize{"normalize", "epsilon", infer_normalize, run_normalize};
const Primitive kNormalizeGrad{"normalize_grad", "epsilon", infer_normalize_grad,
                               run_normalize_grad};

}  // namespace spool::primitives

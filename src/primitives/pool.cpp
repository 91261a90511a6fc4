#include "primitives/pool.hpp"

#include <cmath>
#include <limits>

#include "core/text.hpp"
#include "primitives/window.hpp"

namespace spool::primitives {
namespace {

Type pooled_type(const Infer& op) {
  pooling_of(op.attributes);
  Type result{op[0].dtype, infer_window(op, kernel_attribute(op))};
  result.axes.push_back(op[0].axes.back());
  return result;
}

/// The result at one position is the sum of these elements of the image, divided by `divisor`.
struct Pooled {
  std::vector<Shape> sources;
  double divisor = 1;
};

Pooled pool_at(const Launch& launch, const Shape& position) {
  const TensorRef& x = launch.inputs[0];
  const Window window(launch.attributes, launch.arguments, x.shape(),
                      Shape(launch.attributes.integers("kernel")));
  std::vector<Shape> inside;
  for_each_position(window.kernel, [&](const Shape& tap) {
    if (const std::optional<Shape> source = window.source(position, tap)) inside.push_back(*source);
  });

  const Pooling pooling = pooling_of(launch.attributes);
  if (pooling == Pooling::kAverage) {
    return {inside, static_cast<double>(element_count(window.kernel))};
  }
  if (pooling == Pooling::kAverageInside || inside.empty()) {
    return {inside, static_cast<double>(inside.size())};
  }
  Shape winner = inside[0];
  for (const Shape& source : inside) {
    if (!std::isnan(x.real(winner)) && !(x.real(source) <= x.real(winner))) winner = source;
  }
  return {{winner}};
}

Types infer_pool(const Infer& op) {
  op.expect_inputs(1);
  op.expect_floats(1);
  return {pooled_type(op)};
}

void run_pool(const Launch& launch) {
  const bool is_max = pooling_of(launch.attributes) == Pooling::kMax;
  for_each_position(launch.results[0].shape(), [&](const Shape& position) {
    const Pooled pooled = pool_at(launch, position);
    double total = -0.0;
    for (const Shape& source : pooled.sources) total += launch.inputs[0].real(source);
    launch.results[0].set_real(position, is_max && pooled.sources.empty()
                                             ? -std::numeric_limits<double>::infinity()
                                             : total / pooled.divisor);
  });
}

/// (x, dy) -> the gradient of x.
Types infer_pool_grad(const Infer& op) {
  op.expect_inputs(2);
  op.expect_floats(2);
  op.expect_sizes(1, pooled_type(op).axes);
  return {op[0]};
}

void run_pool_grad(const Launch& launch) {
  const TensorRef& dy = launch.inputs[1];
  const TensorRef& dx = launch.results[0];
  for_each_position(dx.shape(), [&](const Shape& position) { dx.set_real(position, 0); });
  for_each_position(dy.shape(), [&](const Shape& position) {
    const Pooled pooled = pool_at(launch, position);
    for (const Shape& source : pooled.sources) {
      dx.set_real(source, dx.real(source) + dy.real(position) / pooled.divisor);
    }
  });
}

}  // namespace

const Primitive kPool{"pool", "dilations kernel pooling strides", infer_pool, run_pool};
const Primitive kPoolGrad{"pool_grad", "dilations kernel pooling strides", infer_pool_grad,
                          run_pool_grad};

Pooling pooling_of(const Attributes& attributes) {
  const std::string& name = attributes.text("pooling");
  if (name == "max") return Pooling::kMax;
  if (name == "average") return Pooling::kAverage;
  if (name == "average_inside") return Pooling::kAverageInside;
  fail("there is no pooling {}", quote(name));
}

}  // namespace spool::primitives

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

/// Finds what the window holds when it is at a position of the result.
class Pooler {
 public:
  explicit Pooler(const Launch& launch)
      : x_(launch.inputs[0]),
        window_(launch.attributes, launch.arguments, x_.shape(),
                Shape(launch.attributes.integers("kernel"))),
        pooling_(pooling_of(launch.attributes)) {}

  /// The result is the sum of the image at each `visit(source)`, over the divisor.
  template <class Visit>
  void for_each_source(const Shape& position, Visit visit) const {
    if (pooling_ != Pooling::kMax) return for_each_inside(position, visit);
    std::optional<Shape> winner;
    for_each_inside(position, [&](const Shape& source) {
      if (!winner || (!std::isnan(x_.real(*winner)) && !(x_.real(source) <= x_.real(*winner))))
        winner = source;
    });
    if (winner) visit(*winner);
  }

  double divisor(const Shape& position) const {
    if (pooling_ == Pooling::kMax) return 1;
    if (pooling_ == Pooling::kAverage) return static_cast<double>(element_count(window_.kernel));
    double inside = 0;
    for_each_inside(position, [&](const Shape&) { ++inside; });
    return inside;
  }

 private:
  template <class Visit>
  void for_each_inside(const Shape& position, Visit visit) const {
    for_each_position(window_.kernel, [&](const Shape& tap) {
      if (const std::optional<Shape> source = window_.source(position, tap)) visit(*source);
    });
  }

  const TensorRef& x_;
  Window window_;
  Pooling pooling_;
};

Types infer_pool(const Infer& op) {
  op.expect_inputs(1);
  op.expect_floats(1);
  return {pooled_type(op)};
}

void run_pool(const Launch& launch) {
  const bool is_max = pooling_of(launch.attributes) == Pooling::kMax;
  const Pooler pooler(launch);
  for_each_position(launch.results[0].shape(), [&](const Shape& position) {
    double total = is_max ? -std::numeric_limits<double>::infinity() : -0.0;
    pooler.for_each_source(position, [&](const Shape& source) {
      total = is_max ? launch.inputs[0].real(source) : total + launch.inputs[0].real(source);
    });
    launch.results[0].set_real(position, total / pooler.divisor(position));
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
  const Pooler pooler(launch);
  for_each_position(dy.shape(), [&](const Shape& position) {
    const double share = dy.real(position) / pooler.divisor(position);
    pooler.for_each_source(
        position, [&](const Shape& source) { dx.set_real(source, dx.real(source) + share); });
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

// One update of Adam or AdamW. As a `map` it would take twice the time, and could not flush the
// subnormal numbers to which the moments of unused weights decay.
#include "primitives/adam.hpp"

#include <cmath>

namespace spool::primitives {
namespace {

/// (weight, mean, square, gradient, learning rate, step from 1) -> (weight, mean, square).
/// Step 0 changes nothing.
Types infer_adam(const Infer& op) {
  op.expect_inputs(6);
  op.expect_arguments(0);
  op.expect_floats(4);
  static_cast<void>(AdamSettings(op.attributes));
  for (const std::size_t input : {1, 2, 3}) op.expect_sizes(input, op[0].axes);
  op.expect_dtype(4, DType::kF32);
  op.expect_rank(4, 0);
  op.expect_dtype(5, DType::kI64);
  op.expect_rank(5, 0);
  return {op[0], op[0], op[0]};
}

void run_adam(const Launch& launch) {
  const AdamSettings settings(launch.attributes);
  const std::int64_t number = launch.inputs[5].get({}).integer();
  const AdamFactors factors(settings, launch.inputs[4].real({}), number);
  for_each_position(launch.inputs[0].shape(), [&](const Shape& position) {
    const auto input = [&](std::size_t i) { return launch.inputs[i].real(position); };
    if (number == 0) {
      for (const std::size_t i : {0, 1, 2}) launch.results[i].set_real(position, input(i));
      return;
    }
    const double gradient = input(3);
    const double mean = settings.beta1 * input(1) + (1 - settings.beta1) * gradient;
    const double square = settings.beta2 * input(2) + (1 - settings.beta2) * gradient * gradient;
    const double step = mean / (std::sqrt(square) * factors.correction + settings.epsilon);
    launch.results[0].set_real(position, input(0) * factors.keep - factors.rate * step);
    launch.results[1].set_real(position, mean);
    launch.results[2].set_real(position, square);
  });
}

}  // namespace

const Primitive kAdam{"adam", "beta1 beta2 decay epsilon", infer_adam, run_adam};

AdamSettings::AdamSettings(const Attributes& attributes)
    : beta1(attributes.real("beta1")),
      beta2(attributes.real("beta2")),
      epsilon(attributes.real("epsilon")),
      decay(attributes.real("decay")) {}

AdamFactors::AdamFactors(const AdamSettings& settings, double learning_rate, std::int64_t step)
    : keep(1 - learning_rate * settings.decay),
      rate(learning_rate / (1 - std::pow(settings.beta1, step))),
      correction(1 / std::sqrt(1 - std::pow(settings.beta2, step))) {}

}  // namespace spool::primitives

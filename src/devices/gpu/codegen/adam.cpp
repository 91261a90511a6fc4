// Adam. The step and the rate stay on the device, so each thread works out the factors from them.
#include "primitives/adam.hpp"

#include <cmath>

#include "core/memory.hpp"
#include "devices/gpu/codegen/reals.hpp"

namespace spool::gpu {
namespace {

/// `betaN()`, `restN()`, which is 1 - beta, and `warmthN(steps)`, which is 1 - beta^steps. Those
/// differences would lose most of their digits if they were taken in f32.
void define_beta(Shader& shader, int number, double beta, DType dtype) {
  define_real(shader, fmt::format("beta{}", number), beta, dtype);
  define_real(shader, fmt::format("rest{}", number), 1 - beta, dtype);
  if (beta > 0) define_real(shader, fmt::format("log_beta{}", number), std::log(beta), dtype);
  shader.define(fmt::format("fn warmth{}(steps: Real) -> Real {{ return {}; }}", number,
                            beta > 0 ? fmt::format("-expm1_Real(steps * log_beta{}())", number)
                                     : fmt::format("Real(1) - pow_Real(beta{}(), steps)", number)));
}

}  // namespace

void plan_adam(Planning& p) {
  const Array weight = p.result();
  if (weight.count() == 0) return;
  const primitives::AdamSettings settings(p.attributes);
  Shader shader;
  const std::array<std::string, 3> state{"weight", "mean", "square"};
  for (std::size_t number = 0; number < state.size(); ++number) {
    shader.read_quads(state[number], p.input(number));
    shader.write_quads("next_" + state[number], p.result(number));
    p.step.in_place.emplace_back(number, number);
  }
  shader.read_quads("gradient", p.input(3));
  shader.read_in_order("learning_rate", p.input(4));
  shader.read_in_order("step_number", p.input(5));
  define_beta(shader, 1, settings.beta1, weight.dtype);
  define_beta(shader, 2, settings.beta2, weight.dtype);
  define_real(shader, "epsilon", settings.epsilon, weight.dtype);
  define_real(shader, "decay", settings.decay, weight.dtype);
  shader.for_each(ceil_div(weight.count(), 4), R"(
  var weights = weight_quad(4 * i);
  var means = mean_quad(4 * i);
  var squares = square_quad(4 * i);
  let gradients = gradient_quad(4 * i);
  let steps = Real_of_i64(step_number_at(0));
  let keep = Real(1) - Real(learning_rate_at(0)) * decay();
  let rate = Real(learning_rate_at(0)) / warmth1(steps);
  let correction = Real(1) / sqrt_Real(warmth2(steps));
  unroll for (var lane = 0; lane < 4; lane += 1) {
    if (steps != Real(0)) {
      let slope = gradients[lane];
      means[lane] = beta1() * means[lane] + rest1() * slope;
      squares[lane] = beta2() * squares[lane] + rest2() * slope * slope;
      let change = div_Real(means[lane], sqrt_Real(squares[lane]) * correction + epsilon());
      weights[lane] = weights[lane] * keep - rate * change;
    }
  }
  set_next_weight_quad(4 * i, weights);
  set_next_mean_quad(4 * i, means);
  set_next_square_quad(4 * i, squares);)");
  p.add(with_reals(std::move(shader), weight.dtype));
}

}  // namespace spool::gpu

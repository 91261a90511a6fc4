#include "devices/cpu/adam.hpp"

#include <algorithm>

#include "devices/cpu/float_mode.hpp"

namespace spool::cpu {

AdamUpdate::AdamUpdate(const Engine& engine, const primitives::AdamSettings& settings,
                       const Buffers& buffers)
    : kernels_(engine.simd.elements), buffers_(buffers) {
  const std::int64_t step = *buffers.input<std::int64_t>(5);
  if (step == 0) return;
  const primitives::AdamFactors factors(settings, *buffers.input(4), step);
  const auto narrow = [](auto... values) {
    return simd::ElementKernels::Adam{static_cast<float>(values)...};
  };
  factors_ = narrow(settings.beta1, 1 - settings.beta1, settings.beta2, 1 - settings.beta2,
                    settings.epsilon, factors.keep, factors.rate, factors.correction);
}

void AdamUpdate::operator()(Range elements, const float* gradient) const {
  const auto in = [&](std::size_t number) { return buffers_.input(number) + elements.begin; };
  const auto out = [&](std::size_t number) { return buffers_.result(number) + elements.begin; };
  if (factors_) {
    const FloatMode mode(FloatMode::flushing());
    return kernels_.adam(*factors_, std::array{out(0), out(1), out(2)}.data(),
                         std::array{in(0), in(1), in(2), gradient}.data(), elements.size());
  }
  for (const std::size_t number : {0, 1, 2}) {
    if (out(number) != in(number)) std::copy_n(in(number), elements.size(), out(number));
  }
}

Body plan_adam(Planning& p) {
  for (std::size_t input = 0; input < 4; ++input) p.make_dense(input);
  p.step.in_place = {{0, 0}, {1, 1}, {2, 2}};
  const Range all{0, element_count(p.shape(0))};
  const std::int64_t tasks = p.engine.pool.tasks_for(8 * static_cast<double>(all.size()));
  return [&engine = p.engine, all, tasks,
          settings = primitives::AdamSettings(p.attributes())](const Buffers& buffers) {
    const AdamUpdate update(engine, settings, buffers);
    engine.pool.run(tasks, [&](std::int64_t task) {
      const Range part = all.part(task, tasks, kAlignment / sizeof(float));
      update(part, buffers.input(3) + part.begin);
    });
  };
}

}  // namespace spool::cpu

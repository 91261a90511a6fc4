#include "primitives/adam.hpp"

#include <algorithm>

#include "devices/cpu/planning.hpp"
#include "devices/cpu/simd/elements.hpp"

namespace spool::cpu {

Body plan_adam(Planning& p) {
  for (std::size_t input = 0; input < 4; ++input) p.make_dense(input);
  p.step.in_place = {{0, 0}, {1, 1}, {2, 2}};
  const Range all{0, element_count(p.shape(0))};
  const std::int64_t tasks = p.engine.pool.tasks_for(8 * static_cast<double>(all.size()));
  return [&engine = p.engine, all, tasks,
          settings = primitives::AdamSettings(p.attributes())](const Buffers& buffers) {
    const std::int64_t step = *buffers.input<std::int64_t>(5);
    if (step == 0) {
      for (const std::size_t number : {0, 1, 2}) {
        if (buffers.result(number) != buffers.input(number))
          std::copy_n(buffers.input(number), all.size(), buffers.result(number));
      }
      return;
    }
    const primitives::AdamFactors factors(settings, *buffers.input(4), step);
    const auto narrow = [](auto... values) {
      return simd::ElementKernels::Adam{static_cast<float>(values)...};
    };
    const simd::ElementKernels::Adam update =
        narrow(settings.beta1, 1 - settings.beta1, settings.beta2, 1 - settings.beta2,
               settings.epsilon, factors.keep, factors.rate, factors.correction);
    engine.pool.run(tasks, [&](std::int64_t task) {
      const Range part = all.part(task, tasks, kAlignment / sizeof(float));
      const auto in = [&](std::size_t number) { return buffers.input(number) + part.begin; };
      const auto out = [&](std::size_t number) { return buffers.result(number) + part.begin; };
      engine.simd.elements.adam(update, std::array{out(0), out(1), out(2)}.data(),
                                std::array{in(0), in(1), in(2), in(3)}.data(), part.size());
    });
  };
}

}  // namespace spool::cpu

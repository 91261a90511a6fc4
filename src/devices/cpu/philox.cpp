#include "devices/cpu/planning.hpp"
#include "devices/cpu/simd/random.hpp"

namespace spool::cpu {

Body plan_philox(Planning& p) {
  return [&engine = p.engine, count = p.arguments()[0],
          rounds = p.attributes().integer("rounds")](const Buffers& buffers) {
    const auto input = [&](std::size_t number) { return *buffers.input<std::uint64_t>(number); };
    const primitives::Philox stream{input(0), input(1), input(2), rounds};
    engine.pool.split(ceil_div(count, 4), 16, [&](Range blocks) {
      engine.simd.random.philox(stream.after(blocks.begin),
                                buffers.result<std::uint32_t>(0) + 4 * blocks.begin,
                                std::min(4 * blocks.end, count) - 4 * blocks.begin);
    });
  };
}

}  // namespace spool::cpu

#include "core/memory.hpp"
#include "devices/cpu/paired_products.hpp"
#include "devices/cpu/tile_program.hpp"

namespace spool::cpu {

Body plan_map(Planning& p) {
  if (Body body = plan_paired_products(p)) return body;
  const Shape domain = p.result().shape;
  const TileProgram program(
      p.engine, p.attributes().expression("body"), broadcast_inputs(p, 0, domain),
      primitives::body_arguments(*p.step.launch.kernel, p.arguments()), View::dense(domain));
  if (p.step.launch.results.size() == 1) {
    for (std::size_t input = 0; input < p.input_count(); ++input)
      p.step.in_place.emplace_back(0, input);
  }

  ThreadPool& pool = p.engine.pool;
  const Tile whole{{0, program.rows()}, {0, program.columns()}};
  const std::int64_t wanted =
      pool.tasks_for(static_cast<double>(whole.count()) * static_cast<double>(program.cost()));
  const bool by_rows =
      whole.rows.size() >= std::min(4 * wanted, ceil_div(whole.columns.size(), kTile));
  const std::int64_t tasks =
      std::min(wanted, by_rows ? whole.rows.size() : ceil_div(whole.columns.size(), kTile));
  return [&pool, program, whole, by_rows, tasks](const Buffers& buffers) {
    pool.run(tasks, [&](std::int64_t task) {
      const Tile area = by_rows ? Tile{whole.rows.part(task, tasks), whole.columns}
                                : Tile{whole.rows, whole.columns.part(task, tasks, kTile)};
      TileProgram::Runner(program, buffers.inputs).store(area, buffers.results);
    });
  };
}

}  // namespace spool::cpu

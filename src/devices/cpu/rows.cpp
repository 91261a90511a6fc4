// The primitives that work on each row of the last axis by itself.
#include "devices/cpu/simd/rows.hpp"
#include "devices/cpu/planning.hpp"
#include "primitives/softmax.hpp"

namespace spool::cpu {
namespace {

/// Makes the inputs dense, and gives a body that calls `visit(buffers, row, width)` for each row.
template <class Visit>
Body row_by_row(Planning& p, std::int64_t cost, Visit visit) {
  for (std::size_t input = 0; input < p.input_count(); ++input) p.make_dense(input);
  const std::int64_t width = p.shape(0).back();
  const std::int64_t rows = element_count(p.shape(0)) / width;
  return [&pool = p.engine.pool, rows, width, cost, visit](const Buffers& buffers) {
    pool.split(rows, width * cost, [&](Range range) {
      for (std::int64_t row = range.begin; row < range.end; ++row) visit(buffers, row, width);
    });
  };
}

constexpr std::int64_t kExponentialCost = 10;

}  // namespace

Body plan_softmax(Planning& p) {
  p.step.in_place = {{0, 0}};
  return row_by_row(p, kExponentialCost,
                    [&kernels = p.engine.simd.rows, log = p.attributes().flag("log")](
                        const Buffers& buffers, std::int64_t row, std::int64_t width) {
                      const float* x = buffers.input(0) + row * width;
                      float* y = buffers.result(0) + row * width;
                      if (log) return kernels.log_softmax(y, x, width);
                      kernels.softmax(y, x, width, 1, nullptr);
                    });
}

Body plan_cross_entropy(Planning& p) {
  const auto label = [dtype = p.slot(1).dtype, classes = p.shape(0).back()](const Buffers& buffers,
                                                                            std::int64_t row) {
    return primitives::checked_label(load(dtype, buffers.inputs[1], row).integer(), classes);
  };
  Body losses = row_by_row(p, kExponentialCost,
                           [&kernels = p.engine.simd.rows, label](
                               const Buffers& buffers, std::int64_t row, std::int64_t width) {
                             const float* logits = buffers.input(0) + row * width;
                             const auto [largest, log_total] = kernels.log_sum(logits, width);
                             buffers.result(0)[row] =
                                 log_total - (logits[label(buffers, row)] - largest);
                           });
  return [losses = std::move(losses), label,
          rows = element_count(p.shape(1))](const Buffers& buffers) {
    for (std::int64_t row = 0; row < rows; ++row) label(buffers, row);  // Tasks may not fail.
    losses(buffers);
  };
}

Body plan_normalize(Planning& p) {
  p.step.in_place = {{0, 0}};
  return row_by_row(
      p, 5,
      [&kernels = p.engine.simd.rows, epsilon = static_cast<float>(p.attributes().real("epsilon"))](
          const Buffers& buffers, std::int64_t row, std::int64_t width) {
        kernels.normalize(buffers.result(0) + row * width, buffers.input(0) + row * width, width,
                          buffers.input(1), buffers.input(2), epsilon);
      });
}

}  // namespace spool::cpu

// The primitives that work on each row of the last axis by itself.
#include "devices/cpu/simd/rows.hpp"

#include "core/memory.hpp"
#include "devices/cpu/planning.hpp"
#include "primitives/softmax.hpp"

namespace spool::cpu {
namespace {

using simd::Rows;

constexpr std::int64_t kExponentialCost = 10;
constexpr std::int64_t kNormCost = 5;

/// Makes the inputs dense.
Rows rows_of(Planning& p) {
  for (std::size_t input = 0; input < p.input_count(); ++input) p.make_dense(input);
  const std::int64_t width = p.shape(0).back();
  return {element_count(p.shape(0)) / width, width};
}

/// A body that calls `visit(buffers, first, rows)` for runs of at most `most` rows.
template <class Visit>
Body in_runs(Planning& p, std::int64_t cost, Visit visit, std::int64_t most = INT32_MAX) {
  return [&pool = p.engine.pool, all = rows_of(p), cost, visit, most](const Buffers& buffers) {
    pool.split(all.count, all.width * cost, [&](Range range) {
      for (std::int64_t first = range.begin; first < range.end; first += most)
        visit(buffers, first, Rows{std::min(most, range.end - first), all.width});
    });
  };
}

auto label_reader(const Planning& p) {
  return [dtype = p.slot(1).dtype](const Buffers& buffers, std::int64_t row) {
    return load(dtype, buffers.inputs[1], row).integer();
  };
}

float epsilon_of(const Planning& p) { return static_cast<float>(p.attributes().real("epsilon")); }

}  // namespace

Body plan_softmax(Planning& p) {
  p.step.in_place = {{0, 0}};
  return in_runs(p, kExponentialCost,
                 [&kernels = p.engine.simd.rows, log = p.attributes().flag("log")](
                     const Buffers& buffers, std::int64_t first, Rows rows) {
                   const float* x = buffers.input(0) + first * rows.width;
                   float* y = buffers.result(0) + first * rows.width;
                   if (log) return kernels.log_softmax(y, x, rows);
                   kernels.softmax(y, x, rows, nullptr);
                 });
}

Body plan_cross_entropy(Planning& p) {
  constexpr std::int64_t kRun = 64;
  const auto label = label_reader(p);
  const auto run = [&kernels = p.engine.simd.rows, label](const Buffers& buffers,
                                                          std::int64_t first, Rows rows) {
    const float* logits = buffers.input(0) + first * rows.width;
    simd::RowKernels::LogSum sums[kRun];
    kernels.log_sums(sums, logits, rows);
    for (std::int64_t r = 0; r < rows.count; ++r) {
      const float own = logits[r * rows.width + label(buffers, first + r)];
      buffers.result(0)[first + r] = sums[r].log_total - (own - sums[r].largest);
    }
  };
  return [losses = in_runs(p, kExponentialCost, run, kRun), label,
          all = rows_of(p)](const Buffers& buffers) {
    for (std::int64_t row = 0; row < all.count; ++row)  // So that the first is refused.
      primitives::checked_label(label(buffers, row), all.width);
    losses(buffers);
  };
}

Body plan_cross_entropy_grad(Planning& p) {
  p.step.in_place = {{0, 0}};
  return in_runs(p, kExponentialCost,
                 [&kernels = p.engine.simd.rows, label = label_reader(p)](
                     const Buffers& buffers, std::int64_t first, Rows rows) {
                   const float* dy = buffers.input(2) + first;
                   float* dx = buffers.result(0) + first * rows.width;
                   kernels.softmax(dx, buffers.input(0) + first * rows.width, rows, dy);
                   for (std::int64_t r = 0; r < rows.count; ++r) {
                     const std::int64_t own = label(buffers, first + r);
                     if (own >= 0 && own < rows.width) dx[r * rows.width + own] -= dy[r];
                   }
                 });
}

Body plan_normalize(Planning& p) {
  p.step.in_place = {{0, 0}};
  return in_runs(p, kNormCost,
                 [&kernels = p.engine.simd.rows, epsilon = epsilon_of(p)](
                     const Buffers& buffers, std::int64_t first, Rows rows) {
                   const float* bias = buffers.inputs.size() > 2 ? buffers.input(2) : nullptr;
                   kernels.normalize(buffers.result(0) + first * rows.width,
                                     buffers.input(0) + first * rows.width, rows,
                                     {buffers.input(1), bias, epsilon});
                 });
}

/// The rows are cut into chunks by the shape alone, and a second pass adds up the chunks' sums.
Body plan_normalize_grad(Planning& p) {
  constexpr std::int64_t kChunkFloats = 8192, kFewestRows = 16, kMostChunks = 128;
  const Rows all = rows_of(p);
  const std::int64_t chunks = std::clamp<std::int64_t>(
      all.count / std::max(kFewestRows, kChunkFloats / all.width), 1, kMostChunks);
  const std::int64_t record = round_up<std::int64_t>(2 * all.width, 16);  // No line is shared.
  p.step.scratch_bytes = byte_size(DType::kF32, {chunks, record});
  p.step.in_place = {{0, 2}, {0, 0}};
  if (p.input_count() > 3) p.step.in_place.emplace_back(0, 3);

  return [&engine = p.engine, all, chunks, record,
          epsilon = epsilon_of(p)](const Buffers& buffers) {
    auto* const sums = static_cast<float*>(buffers.scratch);
    engine.pool.split(chunks, all.count / chunks * all.width * 2 * kNormCost, [&](Range range) {
      for (std::int64_t chunk = range.begin; chunk < range.end; ++chunk) {
        const Range own = Range{0, all.count}.part(chunk, chunks);
        const std::int64_t start = own.begin * all.width;
        const float* residual = buffers.inputs.size() > 3 ? buffers.input(3) + start : nullptr;
        engine.simd.rows.normalize_grad(
            {buffers.input(2) + start, residual, buffers.result(0) + start, sums + chunk * record},
            buffers.input(0) + start, {own.size(), all.width},
            {buffers.input(1), nullptr, epsilon});
      }
    });
    engine.pool.split(all.width, 2 * chunks, [&](Range columns) {
      for (const std::int64_t which : {0, 1}) {
        engine.simd.rows.add_rows(
            buffers.result(static_cast<std::size_t>(1 + which)) + columns.begin,
            sums + which * all.width + columns.begin, {chunks, columns.size()}, record);
      }
    });
  };
}

}  // namespace spool::cpu

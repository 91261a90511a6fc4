#include "devices/cpu/sparse_gradients.hpp"

#include <algorithm>

#include "devices/cpu/adam.hpp"
#include "devices/cpu/thread_scratch.hpp"
#include "primitives/gather.hpp"

namespace spool::cpu {
namespace {

/// The input of `adam` that is the gradient, and the one after all its own.
constexpr std::size_t kGradient = 3;
constexpr std::size_t kIndices = 6;
constexpr std::int64_t kFloatsInABlock = 2048;

bool is_dense(const SlotView& input) { return input.view.is_dense() && input.view.count() > 0; }

bool adds_rows_to_zeros(const RunLaunch& launch, const Run& run) {
  if (launch.kernel->primitive != &primitives::kScatter) return false;
  const Attributes& attributes = launch.kernel->attributes;
  const Slot& table = run.slots[launch.inputs[0].slot];
  return attributes.integer("axis") == 0 && !attributes.flag("elements") &&
         attributes.text("fold") == "sum" && table.role == Slot::Role::kConstant &&
         table.dtype == DType::kF32 && element_count(table.shape) == 1 &&
         *static_cast<const std::uint32_t*>(table.constant) == 0 &&
         launch.inputs[2].view.count() > 0 &&
         run.slots[launch.results[0]].role == Slot::Role::kTemporary;
}

class ScatteredRows {
 public:
  ScatteredRows(const RunLaunch& scatter, const std::vector<Slot>& slots)
      : dtype_(slots[scatter.inputs[1].slot].dtype),
        shape_(scatter.inputs[1].view.sizes),
        rule_{scatter.inputs[0].view.sizes[0],
              primitives::negative_of(scatter.kernel->attributes)} {}

  std::int64_t count() const { return rule_.size; }

  void check(const void* indices) const {
    for (std::int64_t i = 0; i < element_count(shape_); ++i) {
      const std::int64_t index = load(dtype_, indices, i).integer();
      if (!rule_.allows(index)) rule_.refuse(index, position_at(i, shape_));
    }
  }

  /// Pairs of a row and the number of an update for it, in order. Skipped ones have the row -1.
  std::vector<std::pair<std::int64_t, std::int64_t>> sorted(const void* indices) const {
    std::vector<std::pair<std::int64_t, std::int64_t>> pairs;
    for (std::int64_t i = 0; i < element_count(shape_); ++i)
      pairs.emplace_back(rule_.position(load(dtype_, indices, i).integer()), i);
    std::ranges::sort(pairs);
    return pairs;
  }

 private:
  DType dtype_;
  Shape shape_;
  primitives::IndexRule rule_;
};

Body update_by_rows(const Engine& engine, const primitives::AdamSettings& settings,
                    const ScatteredRows& rows, std::int64_t width) {
  const simd::ElementKernels::Step add = engine.simd.elements.find_step(ScalarOp::kAdd);
  const std::int64_t block = ceil_div(kFloatsInABlock, width);
  return [=, &engine](const Buffers& buffers) {
    const AdamUpdate update(engine, settings, buffers);
    const auto pairs = rows.sorted(buffers.inputs[kIndices]);
    engine.pool.split(rows.count(), 7 * width, [&](Range own) {
      thread_local ThreadScratch scratch;
      float* const sums = scratch.get(block * width);
      auto next = std::ranges::lower_bound(pairs, std::pair(own.begin, std::int64_t{0}));
      bool is_clean = false;
      for (std::int64_t first = own.begin; first < own.end; first += block) {
        const std::int64_t end = std::min(own.end, first + block);
        if (!std::exchange(is_clean, true)) std::fill_n(sums, block * width, 0.0F);
        for (; next != pairs.end() && next->first < end; ++next, is_clean = false) {
          float* const sum = sums + (next->first - first) * width;
          add(sum, sum, buffers.input(kGradient) + next->second * width, nullptr, width);
        }
        update({first * width, end * width}, sums);
      }
    });
  };
}

}  // namespace

SparseGradients::SparseGradients(const Run& run) {
  for (const RunLaunch& launch : run.launches) {
    for (std::size_t input = 0; input < launch.inputs.size() && !scatters_.empty(); ++input) {
      const auto& [slot, view] = launch.inputs[input];
      const bool suits = launch.kernel->primitive == &primitives::kAdam && input == kGradient &&
                         view.sizes == run.slots[slot].shape &&
                         std::ranges::all_of(launch.inputs, is_dense);
      if (!suits) scatters_.erase(slot);
    }
    if (adds_rows_to_zeros(launch, run)) scatters_.emplace(launch.results[0], launch);
  }
}

bool SparseGradients::takes(const RunLaunch& launch) const {
  const bool is_update = launch.kernel->primitive == &primitives::kAdam;
  return scatters_.contains(is_update ? launch.inputs[kGradient].slot : launch.results[0]);
}

void SparseGradients::add_steps(const Engine& engine, std::vector<Slot>& slots,
                                std::vector<host::Step>& steps, RunLaunch launch) {
  Planning p(engine, slots, steps, std::move(launch), 0);
  RunLaunch& own = p.step.launch;
  if (own.kernel->primitive == &primitives::kScatter) {  // It only checks its indices.
    for (const std::size_t input : {1, 2}) p.make_dense(input);
    p.step.body = [rows = ScatteredRows(own, slots)](const Buffers& buffers) {
      rows.check(buffers.inputs[1]);
    };
    slots[own.results[0]].shape = {0};
    scatters_.at(own.results[0]) = own;
  } else {
    const RunLaunch& scatter = scatters_.at(own.inputs[kGradient].slot);
    const ScatteredRows rows(scatter, slots);
    p.step.body = update_by_rows(engine, primitives::AdamSettings(p.attributes()), rows,
                                 p.view(0).count() / rows.count());
    p.step.in_place = {{0, 0}, {1, 1}, {2, 2}};
    own.inputs[kGradient] = scatter.inputs[2];
    own.inputs.push_back(scatter.inputs[1]);
  }
  steps.push_back(std::move(p.step));
}

}  // namespace spool::cpu

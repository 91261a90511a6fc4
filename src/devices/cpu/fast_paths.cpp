// Which function plans each primitive, and on which types.
#include <algorithm>

#include "devices/cpu/float_mode.hpp"
#include "devices/cpu/planning.hpp"

namespace spool::cpu {
namespace {

enum class Computes : std::uint8_t {
  kAnyType,
  kF32,
  kF32Flushing,  ///< With subnormal numbers taken as zero, as they can slow it many times over.
  kAnyFlushing,  ///< Likewise, if it is on f32.
};

struct FastPath {
  const Primitive* primitive;
  Body (*plan)(Planning&);
  Computes computes;
};

constexpr FastPath kFastPaths[] = {
    {&primitives::kMap, plan_map, Computes::kAnyType},
    {&primitives::kReduce, plan_reduce, Computes::kAnyType},
    {&primitives::kCopy, plan_copy, Computes::kAnyType},
    {&primitives::kConcat, plan_concat, Computes::kAnyType},
    {&primitives::kPad, plan_pad, Computes::kAnyType},
    {&primitives::kGather, plan_gather, Computes::kAnyType},
    {&primitives::kScatter, plan_scatter, Computes::kAnyType},
    {&primitives::kCumulate, plan_cumulate, Computes::kAnyType},
    {&primitives::kSort, plan_sort, Computes::kAnyType},
    {&primitives::kMatmul, plan_matmul, Computes::kAnyFlushing},
    {&primitives::kMatmulInteger, plan_matmul_integer, Computes::kAnyType},
    {&primitives::kMatmulBlocks, plan_matmul_blocks, Computes::kF32Flushing},
    {&primitives::kConv, plan_conv, Computes::kAnyFlushing},
    {&primitives::kConvWeightGrad, plan_conv_weight_grad, Computes::kF32Flushing},
    {&primitives::kPool, plan_pool, Computes::kF32},
    {&primitives::kPoolGrad, plan_pool_grad, Computes::kF32},
    {&primitives::kSoftmax, plan_softmax, Computes::kF32},
    {&primitives::kCrossEntropy, plan_cross_entropy, Computes::kF32},
    {&primitives::kNormalize, plan_normalize, Computes::kF32},
    {&primitives::kAttention, plan_attention, Computes::kF32Flushing},
    {&primitives::kCrossEntropyGrad, plan_cross_entropy_grad, Computes::kF32},
    {&primitives::kNormalizeGrad, plan_normalize_grad, Computes::kF32},
    {&primitives::kAttentionGrad, plan_attention_grad, Computes::kF32Flushing},
    {&primitives::kAdam, plan_adam, Computes::kF32},
    {&primitives::kPhilox, plan_philox, Computes::kAnyType},
};

Body plan_fast_path(Planning& p) {
  const RunLaunch& launch = p.step.launch;
  const auto* path = std::ranges::find(kFastPaths, launch.kernel->primitive, &FastPath::primitive);
  if (path == std::end(kFastPaths)) return {};
  const auto is_empty = [](const SlotView& input) { return input.view.count() == 0; };
  // An empty cache or an empty list of updates is an everyday thing; those three mind it
  // themselves.
  const bool has_empty_input = path->plan != plan_concat && path->plan != plan_scatter &&
                               path->plan != plan_pad &&
                               std::ranges::any_of(launch.inputs, is_empty);
  if (has_empty_input || p.result().bytes() == 0) return {};
  const bool flushes = path->computes >= Computes::kF32Flushing;
  const bool needs_f32 =
      path->computes == Computes::kF32 || path->computes == Computes::kF32Flushing;
  const bool is_f32 = p.input_count() > 0 && p.slot(0).dtype == DType::kF32;
  if (needs_f32 && !is_f32) return {};

  Body body = path->plan(p);
  if (!body || !flushes || !is_f32) return body;
  return [body = std::move(body)](const Buffers& buffers) {
    const FloatMode mode(FloatMode::flushing());
    body(buffers);
  };
}

}  // namespace

void add_launch(const Engine& engine, std::vector<Slot>& slots, std::vector<host::Step>& steps,
                RunLaunch launch, std::int64_t row_stride) {
  Planning planning(engine, slots, steps, std::move(launch), row_stride);
  host::Step& step = planning.step;
  step.body = plan_fast_path(planning);
  if (!step.body) step.body = host::reference_body(step.launch, slots);
  steps.push_back(std::move(step));
}

}  // namespace spool::cpu

#include "devices/cpu/cpu_device.hpp"

#include <algorithm>

#include "devices/cpu/float_mode.hpp"
#include "devices/cpu/planning.hpp"

namespace spool::cpu {
namespace {

enum class Computes : std::uint8_t {
  kAnyType,
  kF32,
  kF32Flushing,  ///< With subnormal numbers taken as zero, as they can slow it many times over.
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
    {&primitives::kScatterAdd, plan_scatter_add, Computes::kF32},
    {&primitives::kMatmul, plan_matmul, Computes::kF32Flushing},
    {&primitives::kConv, plan_conv, Computes::kF32Flushing},
    {&primitives::kConvWeightGrad, plan_conv_weight_grad, Computes::kF32Flushing},
    {&primitives::kPool, plan_pool, Computes::kF32},
    {&primitives::kPoolGrad, plan_pool_grad, Computes::kF32},
    {&primitives::kSoftmax, plan_softmax, Computes::kF32},
    {&primitives::kCrossEntropy, plan_cross_entropy, Computes::kF32},
    {&primitives::kNormalize, plan_normalize, Computes::kF32},
    {&primitives::kAttention, plan_attention, Computes::kF32Flushing},
    {&primitives::kAdam, plan_adam, Computes::kF32Flushing},
};

Body plan_fast_path(Planning& p) {
  const RunLaunch& launch = p.step.launch;
  const auto* path = std::ranges::find(kFastPaths, launch.kernel->primitive, &FastPath::primitive);
  if (path == std::end(kFastPaths)) return {};
  const auto is_empty = [](const SlotView& input) { return input.view.count() == 0; };
  // A concatenation with an empty cache is an everyday thing; it minds empty inputs itself.
  const bool has_empty_input =
      path->plan != plan_concat && std::ranges::any_of(launch.inputs, is_empty);
  if (has_empty_input || p.result().bytes() == 0) return {};
  if (path->computes != Computes::kAnyType && p.slot(0).dtype != DType::kF32) return {};

  Body body = path->plan(p);
  if (!body || path->computes != Computes::kF32Flushing) return body;
  return [body = std::move(body)](const Buffers& buffers) {
    const FloatMode mode(FloatMode::flushing());
    body(buffers);
  };
}

class CpuDevice final : public host::HostDevice {
 public:
  explicit CpuDevice(std::size_t threads)
      : pool_(ThreadPool::shared(threads)), engine_{*pool_, derived_} {}

  std::unique_ptr<Plan> plan(Run run) override {
    std::vector<host::Step> steps;
    for (RunLaunch& launch : run.launches) {
      Planning planning(engine_, run.slots, steps, std::move(launch));
      host::Step& step = planning.step;
      step.body = plan_fast_path(planning);
      if (!step.body) step.body = host::reference_body(step.launch, run.slots);
      steps.push_back(std::move(step));
    }
    return host::make_plan(std::move(run.slots), std::move(steps));
  }

 private:
  std::shared_ptr<ThreadPool> pool_;
  DerivedWeights derived_;
  Engine engine_;
};

}  // namespace

std::unique_ptr<Device> open(std::size_t threads) {
  return std::make_unique<CpuDevice>(threads != 0 ? threads : usable_cores());
}

}  // namespace spool::cpu

#include "devices/gpu/codegen/planning.hpp"

#include <algorithm>

#include "core/memory.hpp"

namespace spool::gpu {
namespace {

struct Generator {
  const Primitive* primitive;
  void (*plan)(Planning&);
};

constexpr Generator kGenerators[] = {
    {&primitives::kMap, plan_map},
    {&primitives::kReduce, plan_reduce},
    {&primitives::kCopy, plan_copy},
    {&primitives::kConcat, plan_concat},
    {&primitives::kPad, plan_pad},
    {&primitives::kGather, plan_gather},
    {&primitives::kScatter, plan_scatter},
    {&primitives::kCumulate, plan_cumulate},
    {&primitives::kSort, plan_sort},
    {&primitives::kSuppress, plan_suppress},
    {&primitives::kMatmul, plan_matmul},
    {&primitives::kMatmulInteger, plan_matmul_integer},
    {&primitives::kMatmulBlocks, plan_matmul_blocks},
    {&primitives::kConv, plan_conv},
    {&primitives::kConvWeightGrad, plan_conv_weight_grad},
    {&primitives::kPool, plan_pool},
    {&primitives::kPoolGrad, plan_pool_grad},
    {&primitives::kSoftmax, plan_softmax},
    {&primitives::kCrossEntropy, plan_cross_entropy},
    {&primitives::kNormalize, plan_normalize},
    {&primitives::kAttention, plan_attention},
    {&primitives::kCrossEntropyGrad, plan_cross_entropy_grad},
    {&primitives::kNormalizeGrad, plan_normalize_grad},
    {&primitives::kAttentionGrad, plan_attention_grad},
    {&primitives::kAdam, plan_adam},
    {&primitives::kPhilox, plan_philox},
};

void check_types(const Planning& p) {
  const auto check = [&](DType dtype) {
    if (const std::string why = refusal_of(dtype, p.abilities); !why.empty()) fail("{}", why);
  };
  for (std::size_t i = 0; i < p.input_count(); ++i) check(p.input(i).dtype);
  for (std::size_t i = 0; i < p.result_count(); ++i) check(p.result(i).dtype);
  for (const Attribute& attribute : p.attributes.all()) {
    if (const auto* expression = std::get_if<Expression>(&attribute.data)) {
      for (const spool::Step& step : expression->steps) check(step.dtype);
    }
  }
}

/// Kernels add up places in 32 bits, and a small view may reach far into a large tensor.
void check_reach(const Planning& p) {
  for (std::size_t i = 0; i < p.input_count(); ++i) {
    const View view = p.input(i).view;
    std::int64_t last = view.offset;
    for (std::size_t axis = 0; axis < view.rank(); ++axis)
      last += std::max<std::int64_t>((view.sizes[axis] - 1) * view.strides[axis], 0);
    if (view.count() > 0) narrowed(last);
  }
}

}  // namespace

Array Planning::input(std::size_t number) const {
  const auto& [slot, view] = step.launch.inputs[number];
  return {slot, slots_[slot].dtype, view};
}

Array Planning::result(std::size_t number) const {
  const std::size_t slot = step.launch.results[number];
  return {slot, slots_[slot].dtype, View::dense(slots_[slot].shape)};
}

std::vector<Array> Planning::results() const {
  std::vector<Array> all;
  for (std::size_t i = 0; i < result_count(); ++i) all.push_back(result(i));
  return all;
}

Array Planning::scratch(DType dtype, const Shape& shape) {
  step.scratch.push_back({step.scratch_bytes, byte_size(dtype, shape)});
  step.scratch_bytes +=
      round_up(std::max<std::size_t>(step.scratch.back().bytes, 1), kMemoryAlignment);
  return {slots_.size() + step.scratch.size() - 1, dtype, View::dense(shape)};
}

std::size_t Planning::bytes_of(std::size_t memory) const {
  if (memory == kFaultMemory) return kMemoryAlignment;
  return memory < slots_.size() ? slots_[memory].bytes()
                                : step.scratch[memory - slots_.size()].bytes;
}

void Planning::add(Shader shader) {
  poll_cancel();
  if (shader.groups <= 0) return;
  std::size_t bytes = 0;
  for (const SharedArray& array : shader.shared) bytes += array.bytes();
  if (bytes > abilities.most_shared_bytes)
    fail("its kernel needs {} bytes of shared memory, and the device has {}", bytes,
         abilities.most_shared_bytes);
  step.shaders.push_back(std::move(shader));
}

std::string refusal_of(DType dtype, const Abilities& abilities) {
  return dtype == DType::kF64 && !abilities.has_f64 ? "WebGPU has no f64" : "";
}

Step generate(const Abilities& abilities, const std::vector<Slot>& slots, RunLaunch launch) {
  const Kernel& kernel = *launch.kernel;
  Planning p(abilities, slots, std::move(launch));
  with_context([&] { return describe(kernel.primitive->name, kernel.source); },
               [&] {
                 check_types(p);
                 std::ranges::find(kGenerators, kernel.primitive, &Generator::primitive)->plan(p);
                 check_reach(p);
                 fit_bindings(p);
               });
  return std::move(p.step);
}

}  // namespace spool::gpu

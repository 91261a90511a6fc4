#include "devices/work.hpp"

#include <algorithm>
#include <cmath>

#include "primitives/gather.hpp"
#include "primitives/map.hpp"
#include "primitives/quantized.hpp"

namespace spool {
namespace {

double real(std::int64_t number) { return static_cast<double>(number); }

double product(std::span<const std::int64_t> sizes) {
  double all = 1;
  for (const std::int64_t size : sizes) all *= real(size);
  return all;
}

struct Operands {
  const RunLaunch& launch;
  const std::vector<Slot>& slots;

  const Attributes& attributes() const { return launch.kernel->attributes; }
  bool is(const Primitive& primitive) const { return launch.kernel->primitive == &primitive; }
  const Slot& slot(std::size_t input) const { return slots[launch.inputs[input].slot]; }
  const Slot& result() const { return slots[launch.results[0]]; }

  Shape shape(std::size_t input) const { return unpacked_shape(launch, input); }
  double count(std::size_t input) const { return product(shape(input)); }
  /// Of all its axes but the last.
  double rows(std::size_t input) const {
    return product(part(shape(input), 0, shape(input).size() - 1));
  }
  double result_count() const { return product(result().shape); }
  double domain() const { return product(primitives::domain_of(attributes(), launch.arguments)); }
  double window() const { return product(attributes().integers("kernel")); }

  /// For each element of the expression, if there is one.
  double steps() const {
    return real(std::ranges::count_if(operators_of(*launch.kernel),
                                      [](ScalarOp op) { return op != ScalarOp::kCast; }));
  }
  /// For a result whose every element is a sum of this many products, and then its epilogue.
  double sums_of(double terms) const { return result_count() * (2 * terms + steps()); }

  /// What a broadcast or an overlap repeats is read once.
  double bytes(std::size_t input) const {
    const View& view = launch.inputs[input].view;
    auto all = static_cast<double>(byte_size(slot(input).dtype));
    for (std::size_t axis = 0; axis < view.rank(); ++axis) {
      if (view.strides[axis] != 0 || view.sizes[axis] == 0) all *= real(view.sizes[axis]);
    }
    return std::min(all, static_cast<double>(slot(input).bytes()));
  }
};

/// The maximum, a difference, an exponential, the sum, and a division.
constexpr double kSoftmaxFlops = 5;

double matmul_flops(const Operands& o) {
  const Shape a = o.shape(0);
  return o.sums_of(product(part(a, a.size() - primitives::depth_axes(o.attributes()), a.size())));
}

/// With `causal`, only the keys that a query sees count.
double attention_scores(const Operands& o) {
  const double queries = real(o.shape(0)[1]);
  const double keys = real(o.shape(1)[1]);
  if (!o.attributes().flag("causal") || queries == 0) return o.rows(0) * keys;
  const double seeing = std::min(queries, keys);
  return o.rows(0) / queries * seeing * (keys - (seeing - 1) / 2);
}

double attention_flops(const Operands& o) {
  const double features = real(o.shape(0).back() + o.shape(2).back());
  return attention_scores(o) * (2 * features + kSoftmaxFlops);
}

/// The scores again, four more products, and four operations to pass back through the softmax.
double attention_grad_flops(const Operands& o) {
  const double features = real(3 * o.shape(0).back() + 2 * o.shape(2).back());
  return attention_scores(o) * (2 * features + kSoftmaxFlops + 4);
}

struct Arithmetic {
  const Primitive* primitive;
  double (*flops)(const Operands&);
};

/// The other primitives do none.
constexpr Arithmetic kArithmetic[] = {
    {&primitives::kMap, [](const Operands& o) { return o.domain() * o.steps(); }},
    {&primitives::kReduce,
     [](const Operands& o) {
       return o.domain() * (o.steps() + real(std::ssize(o.launch.results)));
     }},
    {&primitives::kScatter,
     [](const Operands& o) { return primitives::scatter_op(o.attributes()) ? o.count(2) : 0; }},
    {&primitives::kCumulate, [](const Operands& o) { return o.count(0); }},
    {&primitives::kMatmul, matmul_flops},
    {&primitives::kMatmulInteger, matmul_flops},
    {&primitives::kMatmulBlocks, matmul_flops},
    {&primitives::kConv, [](const Operands& o) { return o.sums_of(o.rows(1)); }},
    {&primitives::kConvWeightGrad, [](const Operands& o) { return o.sums_of(o.rows(1)); }},
    {&primitives::kPool, [](const Operands& o) { return o.result_count() * o.window(); }},
    {&primitives::kPoolGrad, [](const Operands& o) { return o.count(1) * o.window(); }},
    {&primitives::kSoftmax, [](const Operands& o) { return o.count(0) * kSoftmaxFlops; }},
    {&primitives::kCrossEntropy,
     [](const Operands& o) { return o.count(0) * (kSoftmaxFlops - 1); }},
    // The mean, a difference, its square, their sum, a division, the scale and the bias. RMS
    // normalisation has no mean, difference or bias.
    {&primitives::kNormalize,
     [](const Operands& o) { return o.count(0) * (o.launch.inputs.size() == 3 ? 7 : 4); }},
    {&primitives::kAttention, attention_flops},
    {&primitives::kAttentionGrad, attention_grad_flops},
    {&primitives::kCrossEntropyGrad, [](const Operands& o) { return o.count(0) * kSoftmaxFlops; }},
    // Five to normalise again, four for two sums along a row, three for two across, and four for
    // dx.
    {&primitives::kNormalizeGrad, [](const Operands& o) { return o.count(0) * 16; }},
    // Three for the mean, four for the square, and seven for the weight.
    {&primitives::kAdam, [](const Operands& o) { return o.count(0) * 14; }},
};

double bytes_of(const Operands& o) {
  const auto result_bytes = static_cast<double>(o.result().bytes());
  // Only the rows that the indices pick.
  if (o.is(primitives::kGather))
    return std::min(o.bytes(0), result_bytes) + o.bytes(1) + result_bytes;
  const bool is_in_place =
      o.is(primitives::kScatter) && o.launch.inputs[0].view.is_dense() &&
      (o.slot(0).role == Slot::Role::kLastInput || o.slot(0).role == Slot::Role::kTemporary);
  if (is_in_place) return o.bytes(1) + 2 * o.bytes(2);

  double bytes = 0;
  const std::vector<SlotView>& inputs = o.launch.inputs;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    const auto is_same = [&](const SlotView& other) {
      return other.slot == inputs[input].slot && other.view == inputs[input].view;
    };
    if (std::ranges::none_of(std::span(inputs).first(input), is_same)) bytes += o.bytes(input);
  }
  for (const std::size_t slot : o.launch.results)
    bytes += static_cast<double>(o.slots[slot].bytes());
  return bytes;
}

}  // namespace

std::vector<ScalarOp> operators_of(const Kernel& kernel) {
  std::vector<ScalarOp> operators;
  for (const Attribute& attribute : kernel.attributes.all()) {
    const auto* expression = std::get_if<Expression>(&attribute.data);
    if (expression == nullptr) continue;
    for (const Step& step : expression->steps) {
      if (!step.used().empty()) operators.push_back(step.op);
    }
  }
  return operators;
}

Shape unpacked_shape(const RunLaunch& launch, std::size_t input) {
  const Shape& stored = launch.inputs[input].view.sizes;
  const Attributes& attributes = launch.kernel->attributes;
  if (input != 1 || !attributes.has("packed")) return stored;
  return with_last(part(stored, 1, stored.size()), attributes.integer("packed"));
}

Work work_of(const RunLaunch& launch, const std::vector<Slot>& slots) {
  const Operands operands{launch, slots};
  const auto* row =
      std::ranges::find(kArithmetic, launch.kernel->primitive, &Arithmetic::primitive);
  return {row != std::end(kArithmetic) ? row->flops(operands) : 0, bytes_of(operands)};
}

double operations_of(const RunLaunch& launch, const std::vector<Slot>& slots) {
  const Operands o{launch, slots};
  const Work work = work_of(launch, slots);
  double operations = work.flops + work.bytes;
  // What a broadcast repeats is visited each time, but not so all of a table.
  const bool has_table = o.is(primitives::kGather) || o.is(primitives::kScatter);
  for (std::size_t input = has_table ? 1 : 0; input < launch.inputs.size(); ++input)
    operations += product(launch.inputs[input].view.sizes);
  if (o.is(primitives::kSort)) operations += o.count(0) * std::log2(o.count(0) + 1);
  if (o.is(primitives::kSuppress))
    operations +=
        o.count(1) * real(std::clamp<std::int64_t>(launch.arguments[0], 0, o.shape(1).back()));
  return operations;
}

}  // namespace spool

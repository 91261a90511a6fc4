#include "devices/work.hpp"

#include <algorithm>
#include <cmath>

#include "primitives/fused.hpp"
#include "primitives/gather.hpp"
#include "primitives/map.hpp"
#include "primitives/reach.hpp"

namespace spool {
namespace {

double real(std::int64_t number) { return static_cast<double>(number); }

double product(std::span<const std::int64_t> sizes) {
  double all = 1;
  for (const std::int64_t size : sizes) all *= real(size);
  return all;
}

std::span<const Step> steps_of(const Kernel& kernel) {
  const Expression* expression = primitives::expression_of(kernel);
  return expression != nullptr ? std::span(expression->steps) : std::span<const Step>();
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
    return real(std::ranges::count_if(steps_of(*launch.kernel), [](const Step& step) {
      return !step.used().empty() && step.op != ScalarOp::kCast;
    }));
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

double flops_of(const Operands& o) {
  const auto* row =
      std::ranges::find(kArithmetic, o.launch.kernel->primitive, &Arithmetic::primitive);
  return row != std::end(kArithmetic) ? row->flops(o) : 0;
}

/// What a kernel may do besides the textbook's arithmetic and one visit to each operand.
double overhead_of(const Operands& o) {
  using namespace primitives;
  if (o.is(kSort)) return o.count(0) * std::log2(o.count(0) + 1);
  if (o.is(kSuppress))
    return o.count(1) * real(std::clamp<std::int64_t>(o.launch.arguments[0], 0, o.shape(1).back()));
  // The scores that are masked may be worked out too.
  if ((o.is(kAttention) || o.is(kAttentionGrad)) && o.attributes().flag("causal")) {
    return (o.rows(0) * real(o.shape(1)[1]) - attention_scores(o)) *
           (2 * real(o.shape(0).back() + o.shape(2).back()) + kSoftmaxFlops);
  }
  // Each row may meet all the numbers of the blocks, however few terms it has.
  if (o.is(kMatmulBlocks) && !has_halves(o.attributes()))
    return o.result_count() * real(o.shape(1)[1] * o.shape(1)[2]) * kWordBytes;
  // The image may be copied with its padding, however little of that the strides reach.
  if (o.is(kConv) || o.is(kConvWeightGrad)) {
    Shape padded = o.shape(0);
    for (std::size_t i = 0; i < o.launch.arguments.size(); ++i)
      padded[1 + i % (padded.size() - 2)] += o.launch.arguments[i];
    return product(padded);
  }
  return 0;
}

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
  for (const Step& step : steps_of(kernel)) {
    if (!step.used().empty()) operators.push_back(step.op);
  }
  return operators;
}

Shape unpacked_shape(const RunLaunch& launch, std::size_t input) {
  const Shape& stored = launch.inputs[input].view.sizes;
  return input == 1 ? primitives::unpacked_sizes(*launch.kernel, stored) : stored;
}

Work work_of(const RunLaunch& launch, const std::vector<Slot>& slots) {
  const Operands operands{launch, slots};
  return {flops_of(operands), bytes_of(operands)};
}

double operations_of(const RunLaunch& launch, const std::vector<Slot>& slots) {
  const Operands o{launch, slots};
  const double positions = o.is(primitives::kReduce) ? o.domain() : o.result_count();
  double operations =
      flops_of(o) + overhead_of(o) + positions * real(std::ssize(steps_of(*launch.kernel)));
  for (const std::size_t slot : launch.results) operations += product(slots[slot].shape);
  // What a broadcast repeats is visited each time. A table is not, if it is read where it lies.
  const bool spares_table = o.is(primitives::kGather) && launch.inputs[0].view.is_dense();
  for (std::size_t input = spares_table ? 1 : 0; input < launch.inputs.size(); ++input)
    operations += product(launch.inputs[input].view.sizes);
  return operations;
}

}  // namespace spool

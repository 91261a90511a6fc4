// Planning one launch: all that can be decided from its shapes is decided here, once, and the body
// that results only computes.
#pragma once

#include "devices/cpu/derived_weights.hpp"
#include "devices/cpu/simd/kernels.hpp"
#include "devices/cpu/thread_pool.hpp"
#include "devices/host/host_device.hpp"

namespace spool::cpu {

using host::Body;
using host::Buffers;

/// What kernels run on. It outlives every body.
struct Engine {
  ThreadPool& pool;
  DerivedWeights& derived;
  simd::Kernels simd{};
};

class Planning {
 public:
  Planning(const Engine& engine_used, std::vector<Slot>& slots, std::vector<host::Step>& steps,
           RunLaunch launch, std::int64_t row_stride)
      : engine(engine_used),
        step{{std::move(launch)}},
        slots_(slots),
        steps_(steps),
        row_stride_(row_stride) {}

  const Attributes& attributes() const { return step.launch.kernel->attributes; }
  const Ints& arguments() const { return step.launch.arguments; }
  std::size_t input_count() const { return step.launch.inputs.size(); }
  const Slot& slot(std::size_t input) const { return slots_[step.launch.inputs[input].slot]; }
  const Slot& result(std::size_t number = 0) const { return slots_[step.launch.results[number]]; }
  /// From one row of the result to the next. Only a convolution with one group may have gaps.
  std::int64_t row_stride() const { return std::max(row_stride_, result().shape.back()); }
  /// The body gets a pointer to the first element, so the offset here is 0.
  View view(std::size_t input) const;
  /// The elements of an f32 input, if it is a whole constant; or null.
  const float* constant(std::size_t input) const;
  /// The floats in this input and in the run's constants, which a loop's steps all read again. None
  /// for a run that is too long to be such a step.
  std::optional<std::int64_t> recurring_floats(std::size_t input) const;
  Shape shape(std::size_t input) const { return step.launch.inputs[input].view.sizes; }

  // Each of these adds a step before this one, whose result takes the place of an input.
  /// Unless it is dense already.
  void make_dense(std::size_t input);
  /// Dense, with zeros around it: `before` of them on each axis, to make up `padded`.
  void pad(std::size_t input, const Shape& before, const Shape& padded);

  const Engine& engine;
  host::Step step;

 private:
  void replace(std::size_t input, const Shape& shape, Body body);

  std::vector<Slot>& slots_;
  std::vector<host::Step>& steps_;
  std::int64_t row_stride_;
};

/// Appends a launch's steps, and the slots of what they prepare.
void add_launch(const Engine& engine, std::vector<Slot>& slots, std::vector<host::Step>& steps,
                RunLaunch launch, std::int64_t row_stride = 0);

// One for each primitive but `suppress`, whose reference loop is as fast. None is called for an
// empty result, and only `concat`, `pad` and `scatter` for an empty operand. An empty body means
// that the launch has no fast path. A view may have any strides and stand for any number of
// elements, so a body must not keep a table that grows with one.
Body plan_map(Planning& p);
Body plan_reduce(Planning& p);
Body plan_copy(Planning& p);
Body plan_concat(Planning& p);
Body plan_pad(Planning& p);
Body plan_gather(Planning& p);
Body plan_scatter(Planning& p);
Body plan_cumulate(Planning& p);
Body plan_sort(Planning& p);
Body plan_matmul(Planning& p);
Body plan_matmul_integer(Planning& p);
Body plan_matmul_blocks(Planning& p);
Body plan_conv(Planning& p);
Body plan_conv_weight_grad(Planning& p);
Body plan_pool(Planning& p);
Body plan_pool_grad(Planning& p);
Body plan_softmax(Planning& p);
Body plan_cross_entropy(Planning& p);
Body plan_cross_entropy_grad(Planning& p);
Body plan_normalize(Planning& p);
Body plan_normalize_grad(Planning& p);
Body plan_attention(Planning& p);
Body plan_attention_grad(Planning& p);
Body plan_adam(Planning& p);
Body plan_philox(Planning& p);

}  // namespace spool::cpu

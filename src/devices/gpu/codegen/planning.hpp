// From a launch to shaders. Each family of primitives has a file.
#pragma once

#include "devices/gpu/codegen/dialects.hpp"
#include "devices/layout.hpp"

namespace spool::gpu {

/// A launch as shaders, which run in order. Its scratch arrays are numbered after the run's slots.
struct Step : MemoryNeeds {
  struct Scratch {
    std::size_t offset;
    std::size_t bytes;
  };

  std::vector<Shader> shaders{};
  std::vector<Scratch> scratch{};
};

class Planning {
 public:
  Planning(const Abilities& able, const std::vector<Slot>& slots, RunLaunch launch)
      : abilities(able),
        attributes(launch.kernel->attributes),
        step{{std::move(launch)}},
        slots_(slots) {}

  const Ints& arguments() const { return step.launch.arguments; }
  std::size_t input_count() const { return step.launch.inputs.size(); }
  std::size_t result_count() const { return step.launch.results.size(); }
  Array input(std::size_t number) const;
  Array result(std::size_t number = 0) const;
  std::vector<Array> results() const;
  /// Dense memory that lasts as long as this launch.
  Array scratch(DType dtype, const Shape& shape);
  std::size_t bytes_of(std::size_t memory) const;

  /// One with no groups is dropped, and one that shares more memory than the device has is refused.
  void add(Shader shader);

  const Abilities& abilities;
  const Attributes& attributes;
  Step step;

 private:
  const std::vector<Slot>& slots_;
};

/// Why a device cannot compute in this type; empty if it can.
std::string refusal_of(DType dtype, const Abilities& abilities);

/// The shaders of any launch, within the device's abilities.
Step generate(const Abilities& abilities, const std::vector<Slot>& slots, RunLaunch launch);

// In elementwise.cpp.
/// Copies bits between two views of one shape.
Shader copying(const Array& from, const Array& to);
Shader filling(const Array& to, Scalar value);
/// Runs an expression over the shape of its results, to which the inputs broadcast.
Shader mapping(const Expression& body, std::span<const Array> inputs,
               std::span<const Array> results, std::span<const std::int64_t> arguments = {});
/// Defines `finish(i: i32, product: T)`, which stores the element of the results that is i-th in
/// row-major order, through the epilogue if there is one. The first `operands` inputs are the
/// product's.
void define_finish(Shader& shader, const Planning& p, std::size_t operands, DType product);

// Any input may be empty, and any result. An index must be checked even if nothing is gathered.
void plan_map(Planning&p), plan_reduce(Planning&p);
void plan_copy(Planning&p), plan_concat(Planning&p), plan_pad(Planning&p);
void plan_adam(Planning&p), plan_philox(Planning&p);
void plan_gather(Planning&p), plan_scatter(Planning&p);
void plan_cumulate(Planning&p), plan_sort(Planning&p), plan_suppress(Planning&p);
void plan_matmul(Planning&p), plan_matmul_integer(Planning&p), plan_matmul_blocks(Planning&p);
void plan_conv(Planning&p), plan_conv_weight_grad(Planning&p);
void plan_pool(Planning&p), plan_pool_grad(Planning&p);
void plan_softmax(Planning&p), plan_cross_entropy(Planning&p), plan_normalize(Planning&p);
void plan_cross_entropy_grad(Planning&p), plan_normalize_grad(Planning&p);
void plan_attention(Planning&p), plan_attention_grad(Planning&p);

/// In bindings.cpp. Rewrites the step's shaders that reach more memory than can be bound at once.
void fit_bindings(Planning& p);

}  // namespace spool::gpu

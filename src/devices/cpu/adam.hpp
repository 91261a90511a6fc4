#pragma once

#include "devices/cpu/planning.hpp"
#include "devices/cpu/simd/elements.hpp"
#include "primitives/adam.hpp"

namespace spool::cpu {

/// The update of an `adam` launch whose weight, mean and square are dense.
class AdamUpdate {
 public:
  AdamUpdate(const Engine& engine, const primitives::AdamSettings& settings,
             const Buffers& buffers);

  /// Of some elements, whose gradients start at `gradient`.
  void operator()(Range elements, const float* gradient) const;

 private:
  const simd::ElementKernels& kernels_;
  const Buffers& buffers_;
  std::optional<simd::ElementKernels::Adam> factors_;  ///< None if the step is left out.
};

}  // namespace spool::cpu

// Runs the CUDA text of kernels without a card, by compiling it for the host.
#pragma once

#include <map>

#include "devices/gpu/driver.hpp"
#include "support/scratch.hpp"

namespace spool::testing {

/// The threads of a group are fibres, which change at barriers. Threads and groups go forwards in
/// one submission and backwards in the next, so that a race gives two results. A misaligned vector,
/// an index outside an array or an overflow of signed arithmetic ends the process, saying where.
///
/// The compiler takes long to start, so work is done twice: first it only gathers kernels and
/// computes nothing, and then, after `compile_gathered`, it runs them.
class EmulatedCuda {
 public:
  using Launcher = void (*)(const std::intptr_t* parameters, int groups, int threads,
                            bool is_backwards);

  /// It must not outlive this.
  std::unique_ptr<gpu::Driver> driver();

  void compile_gathered();

  /// Stands in for cuBLASLt, with a plain loop.
  struct Products {
    std::int64_t least = gpu::kCudaAbilities.least_for_library;  ///< For drivers made from now on.
    bool declines = false;
    std::size_t done = 0;
  } products;

 private:
  class Driver;

  ScratchDirectory folder_;
  std::map<std::string, Launcher> kernels_;  ///< By source. Null until it is compiled.
  bool is_gathering_ = true;
};

}  // namespace spool::testing

#pragma once

#include "devices/gpu/codegen/scalars.hpp"
#include "devices/gpu/codegen/shader.hpp"

namespace spool::gpu {

inline constexpr std::int64_t kNoLibrary = INT64_MAX;

/// What a device can do. The defaults are what every WebGPU adapter can.
struct Abilities {
  Dialect dialect = Dialect::kWgsl;
  bool has_f64 = false;
  /// The multiply-adds from which a shader has a `product`: where a library's speed repays a second
  /// pass for the epilogue.
  std::int64_t least_for_library = kNoLibrary;
  std::size_t most_bindings = 8;
  std::size_t most_binding_bytes = std::size_t{128} << 20;
  std::size_t most_shared_bytes = 16384;
  bool is_software = false;  ///< Whether a CPU stands in for the GPU.

  /// A memory that is larger than a binding is bound in parts, of which all but the last are full.
  std::size_t bindings_for(std::size_t bytes) const {
    return bytes == 0 ? 1 : (bytes - 1) / most_binding_bytes + 1;
  }
};

/// Those of any CUDA device that has cuBLASLt.
inline constexpr Abilities kCudaAbilities{.dialect = Dialect::kCuda,
                                          .has_f64 = true,
                                          .least_for_library = std::int64_t{1} << 29,
                                          .most_bindings = 256,
                                          .most_binding_bytes = SIZE_MAX,
                                          .most_shared_bytes = 49152};

/// Every piece of memory starts at a multiple of this, and is padded to one.
inline constexpr std::size_t kMemoryAlignment = 256;

// Each gives a whole source, whose entry point is "entry". It takes `Shader::memories` in their
// order, and then the numbers that are arguments, in theirs.
std::string print_wgsl(const Shader& shader, const Abilities& abilities);
std::string print_cuda(const Shader& shader);

inline std::string print(const Shader& shader, const Abilities& abilities) {
  return abilities.dialect == Dialect::kCuda ? print_cuda(shader) : print_wgsl(shader, abilities);
}

}  // namespace spool::gpu

// Matrix products by cuBLASLt. The card's context must be current for all of this.
#pragma once

#include <array>
#include <functional>

#include "devices/gpu/codegen/shader.hpp"
#include "devices/gpu/cuda/api.hpp"

namespace spool::gpu::cuda {

class ProductLibrary {
 public:
  /// Queues a product, or returns false. It must not outlive the library.
  using Product = std::function<bool()>;

  /// Does not load it, which is slow and takes much memory. `toolkit` is as for
  /// `has_toolkit_library`.
  static bool is_installed(int driver_major, const std::filesystem::path& toolkit);
  /// Null if cuBLASLt is not installed, or does not start. It uses TF32 if $SPOOL_CUDA_TF32 is 1.
  static std::unique_ptr<ProductLibrary> load(int driver_major, Handle stream);

  virtual ~ProductLibrary() = default;

  /// `memories` are those of a, b and c. Null if there is no algorithm for these views.
  virtual Product prepare(const PlainProduct& product,
                          const std::array<DeviceAddress, 3>& memories) = 0;
};

}  // namespace spool::gpu::cuda

// cuBLASLt's matrices are column-major, so it sees each of ours transposed, and is asked for
// c' = b' a'.
#include "devices/gpu/cuda/products.hpp"

#include <algorithm>

namespace spool::gpu::cuda {
namespace {

constexpr int kNewestMajor = 13;
constexpr int kF32 = 0;
constexpr int kComputeF32 = 68, kComputeTf32 = 77;
constexpr int kTransposeFirst = 3, kTransposeSecond = 4;            // Of an operation.
constexpr int kBatchCount = 5, kBatchStride = 6;                    // Of a layout.
constexpr int kMostWorkspace = 1, kFirstAlignment = 5;              // Of a preference.
constexpr std::uint64_t kWorkspaceBytes = std::uint64_t{32} << 20;  // As NVIDIA advises for Hopper.

struct Heuristic {
  std::array<std::uint64_t, 8> algorithm;
  std::size_t workspace_bytes;
  int status;
  float waves;
  std::array<int, 4> reserved;
};

using Descriptor = std::shared_ptr<void>;
using Setter = Function<Handle, int, const void*, std::size_t>;

template <class... Parameters>
Descriptor make(const Function<Handle*, Parameters...>& create, const Function<Handle>& destroy,
                std::type_identity_t<Parameters>... arguments) {
  Handle made = nullptr;
  return create.attempt(&made, arguments...) == 0 ? Descriptor(made, destroy.attempt) : nullptr;
}

template <class T>
bool set(const Setter& setter, const Descriptor& descriptor, int attribute, T value) {
  return descriptor && setter.attempt(descriptor.get(), attribute, &value, sizeof value) == 0;
}

struct Matrix {
  Descriptor layout;  ///< Null if the view has none.
  std::int32_t is_transposed = 0;
  DeviceAddress first = 0;
  std::uint32_t alignment = 0;  ///< In bytes, of each matrix of the batch.
};

class CublasLt final : public ProductLibrary {
 public:
  CublasLt(Library library, Handle stream) : library_(std::move(library)), stream_(stream) {}
  ~CublasLt() override {
    if (workspace_ != 0) api().free.attempt(workspace_);
  }

  bool start() {
    handle_ = make(create_, destroy_);
    return handle_ && api().allocate.attempt(&workspace_, kWorkspaceBytes) == 0;
  }

  Product prepare(const PlainProduct& product,
                  const std::array<DeviceAddress, 3>& memories) override {
    const std::int64_t batch = product.c.sizes[0];
    const Matrix a = matrix(product.a, memories[0], batch);
    const Matrix b = matrix(product.b, memories[1], batch);
    const Matrix c = matrix(product.c, memories[2], batch);
    if (!a.layout || !b.layout || !c.layout || c.is_transposed != 0) return nullptr;

    const Descriptor operation = make(create_operation_, destroy_operation_, compute_, kF32);
    const Descriptor preference = make(create_preference_, destroy_preference_);
    bool is_set = set(set_operation_, operation, kTransposeFirst, b.is_transposed) &&
                  set(set_operation_, operation, kTransposeSecond, a.is_transposed) &&
                  set(set_preference_, preference, kMostWorkspace, kWorkspaceBytes);
    int attribute = kFirstAlignment;
    for (const Matrix* operand : {&b, &a, &c, &c})
      is_set = is_set && set(set_preference_, preference, attribute++, operand->alignment);

    Heuristic best{};
    int found = 0;
    if (!is_set ||
        choose_.attempt(handle_.get(), operation.get(), b.layout.get(), a.layout.get(),
                        c.layout.get(), c.layout.get(), preference.get(), 1, &best, &found) != 0 ||
        found == 0) {
      return nullptr;
    }
    return [this, operation, a, b, c, best] {
      const float one = 1;
      const float zero = 0;
      return multiply_.attempt(handle_.get(), operation.get(), &one, b.first, b.layout.get(),
                               a.first, a.layout.get(), &zero, c.first, c.layout.get(), c.first,
                               c.layout.get(), best.algorithm.data(), workspace_, kWorkspaceBytes,
                               stream_) == 0;
    };
  }

 private:
  Matrix matrix(const View& view, DeviceAddress memory, std::int64_t batch) const {
    const std::int64_t apart = view.sizes[0] > 1 ? view.strides[0] : 0;
    if (view.count() == 0 || apart < 0) return {};
    for (const std::size_t inner : {2, 1}) {
      const std::size_t outer = 3 - inner;
      const std::int64_t length = view.sizes[inner];
      const std::int64_t leading = view.sizes[outer] > 1 ? view.strides[outer] : length;
      if ((length > 1 && view.strides[inner] != 1) || leading < length) continue;

      const Descriptor layout =
          make(create_layout_, destroy_layout_, kF32, length, view.sizes[outer], leading);
      if (!set(set_layout_, layout, kBatchCount, static_cast<std::int32_t>(batch)) ||
          !set(set_layout_, layout, kBatchStride, apart)) {
        return {};
      }
      const DeviceAddress first = memory + sizeof(float) * view.offset;
      const auto low_bits = static_cast<std::uint32_t>(first | sizeof(float) * apart | 256);
      return {layout, inner == 1 ? 1 : 0, first, low_bits & -low_bits};
    }
    return {};
  }

  Library library_;
  Function<Handle*> create_{library_, "cublasLtCreate"};
  Function<Handle> destroy_{library_, "cublasLtDestroy"};
  Function<Handle*, int, std::uint64_t, std::uint64_t, std::int64_t> create_layout_{
      library_, "cublasLtMatrixLayoutCreate"};
  Setter set_layout_{library_, "cublasLtMatrixLayoutSetAttribute"};
  Function<Handle> destroy_layout_{library_, "cublasLtMatrixLayoutDestroy"};
  Function<Handle*, int, int> create_operation_{library_, "cublasLtMatmulDescCreate"};
  Setter set_operation_{library_, "cublasLtMatmulDescSetAttribute"};
  Function<Handle> destroy_operation_{library_, "cublasLtMatmulDescDestroy"};
  Function<Handle*> create_preference_{library_, "cublasLtMatmulPreferenceCreate"};
  Setter set_preference_{library_, "cublasLtMatmulPreferenceSetAttribute"};
  Function<Handle> destroy_preference_{library_, "cublasLtMatmulPreferenceDestroy"};
  Function<Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, Heuristic*, int*> choose_{
      library_, "cublasLtMatmulAlgoGetHeuristic"};
  Function<Handle, Handle, const float*, DeviceAddress, Handle, DeviceAddress, Handle, const float*,
           DeviceAddress, Handle, DeviceAddress, Handle, const void*, DeviceAddress, std::size_t,
           Handle>
      multiply_{library_, "cublasLtMatmul"};

  Handle stream_;
  int compute_ = setting("SPOOL_CUDA_TF32") == "1" ? kComputeTf32 : kComputeF32;
  Descriptor handle_;
  DeviceAddress workspace_ = 0;
};

}  // namespace

bool ProductLibrary::is_installed(int driver_major, const std::filesystem::path& toolkit) {
  return has_toolkit_library("cublasLt", std::min(driver_major, kNewestMajor), toolkit);
}

std::unique_ptr<ProductLibrary> ProductLibrary::load(int driver_major, Handle stream) {
  Library library = toolkit_library("cublasLt", std::min(driver_major, kNewestMajor));
  if (!library) return nullptr;
  auto loaded = std::make_unique<CublasLt>(std::move(library), stream);
  return loaded->start() ? std::move(loaded) : nullptr;
}

}  // namespace spool::gpu::cuda

#include "support/emulated_cuda.hpp"

#include <algorithm>
#include <fstream>
#include <limits>
#include <mutex>

#include "core/memory.hpp"
#include "devices/gpu/library.hpp"
#include "support/cuda_unit.hpp"

namespace spool::testing {
namespace {

constexpr std::size_t kUnitKernels = 256;

constexpr std::string_view kCommand =
    "c++ -std=c++17 -O0 -w -pipe -shared -fPIC -fvisibility=hidden -fno-exceptions "
    "-ffp-contract=off"
    " -fsanitize=alignment,bounds,signed-integer-overflow,shift-exponent,integer-divide-by-zero"
    " -fno-sanitize-recover=all";

// A fibre is started by setcontext, and from then on by a jump, which makes no system call.
constexpr std::string_view kStandIn = R"(
#include <math.h>
#include <stdint.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

static struct { int x; } blockIdx, threadIdx;

namespace stand_in {
static struct Fibre { void* place[5]; bool is_started, is_done; char stack[1 << 18]; } fibres[256];
static void* scheduler[5];
static void (*kernel)(const intptr_t*);
static const intptr_t* parameters;

static void jump(void** to) { __builtin_longjmp(to, 1); }
static void pause() { if (!__builtin_setjmp(fibres[threadIdx.x].place)) jump(scheduler); }
static void serve() {
  for (;; pause()) {
    kernel(parameters);
    fibres[threadIdx.x].is_done = true;
  }
}
static void resume(Fibre& fibre) {
  if (__builtin_setjmp(scheduler)) return;
  if (fibre.is_started) jump(fibre.place);
  fibre.is_started = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fibre.stack, .ss_size = sizeof fibre.stack};
  makecontext(&context, serve, 0);
  setcontext(&context);
}
static void launch(void (*entry)(const intptr_t*), const intptr_t* given, int groups, int threads,
                   bool is_backwards) {
  kernel = entry;
  parameters = given;
  for (int group = 0; group < groups; ++group) {
    blockIdx.x = is_backwards ? groups - 1 - group : group;
    for (int thread = 0; thread < threads; ++thread) fibres[thread].is_done = false;
    for (int left = threads; left > 0;) {
      for (int thread = 0; thread < threads; ++thread) {
        Fibre& fibre = fibres[threadIdx.x = is_backwards ? threads - 1 - thread : thread];
        if (fibre.is_done) continue;
        resume(fibre);
        left -= fibre.is_done;
      }
    }
  }
}

template <class... Parameters> void call(void (*entry)(Parameters...), const intptr_t* next) {
  struct InOrder {
    InOrder(void (*entry)(Parameters...), Parameters... values) { entry(values...); }
  };
  InOrder{entry, (Parameters)*next++...};
}
}

static void __syncthreads() { stand_in::pause(); }
static unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
static unsigned atomicExch(unsigned* at, unsigned bits) { return __atomic_exchange_n(at, bits, 0); }
)";

constexpr std::string_view kLauncher = R"(
extern "C" __attribute__((visibility("default")))
void launch{0}(const intptr_t* parameters, int groups, int threads, bool is_backwards) {{
  stand_in::launch([](const intptr_t* given) {{ stand_in::call(spool::kernel{0}::entry{0}, given); }},
                   parameters, groups, threads, is_backwards);
}})";

struct HostBlock final : gpu::Block {
  std::shared_ptr<std::byte> memory;
};

std::byte* bytes_of(const gpu::Block& block) {
  return static_cast<const HostBlock&>(block).memory.get();
}

struct HostProgram final : gpu::Program {
  EmulatedCuda::Launcher launch = nullptr;
};

/// Does what cuBLASLt would. The rest of c's memory, short of its padding, becomes NaN.
void multiply(const gpu::Dispatch& dispatch) {
  const gpu::Shader& shader = *dispatch.shader;
  const auto region = [&](std::string_view name) {
    return dispatch.regions[std::ranges::find(shader.accesses, name, &gpu::Access::name)->memory];
  };
  const auto floats = [&](std::string_view name) {
    return reinterpret_cast<float*>(bytes_of(*region(name).block) + region(name).offset);
  };
  const auto matrices = [&](std::string_view name, const View& view) {
    return [first = floats(name) + view.offset, &view](std::int64_t batch, std::int64_t row,
                                                       std::int64_t column) -> float& {
      return first[batch * view.strides[0] + row * view.strides[1] + column * view.strides[2]];
    };
  };
  const gpu::PlainProduct& product = *shader.product;
  const auto a = matrices("a", product.a);
  const auto b = matrices("b", product.b);
  const auto c = matrices("c", product.c);
  std::fill_n(floats("c"), (region("c").bytes - gpu::kMemoryAlignment) / sizeof(float),
              std::numeric_limits<float>::quiet_NaN());
  for (std::int64_t batch = 0; batch < product.c.sizes[0]; ++batch) {
    for (std::int64_t row = 0; row < product.c.sizes[1]; ++row) {
      for (std::int64_t column = 0; column < product.c.sizes[2]; ++column) {
        double total = 0;
        for (std::int64_t k = 0; k < product.a.sizes[2]; ++k)
          total += static_cast<double>(a(batch, row, k) * b(batch, k, column));
        c(batch, row, column) = static_cast<float>(total);
      }
    }
  }
}

struct HostRecording final : gpu::Recording {
  explicit HostRecording(EmulatedCuda::Products& owners) : products(owners) {}

  void run() override {
    static bool is_backwards = false;
    is_backwards = !is_backwards;
    for (const gpu::Dispatch& dispatch : dispatches) {
      const auto& [shader, program, regions] = dispatch;
      if (shader->product && !products.declines) {
        multiply(dispatch);
        ++products.done;
        continue;
      }
      std::vector<std::intptr_t> parameters;
      for (const gpu::Region& region : regions)
        parameters.push_back(
            reinterpret_cast<std::intptr_t>(bytes_of(*region.block) + region.offset));
      for (const gpu::Number& number : shader->numbers) {
        if (number.is_argument) parameters.push_back(number.value);
      }
      if (const auto launch = static_cast<const HostProgram*>(program)->launch) {
        launch(parameters.data(), static_cast<int>(shader->groups),
               static_cast<int>(shader->threads), is_backwards);
      }
    }
  }

  EmulatedCuda::Products& products;
  std::vector<gpu::Dispatch> dispatches;
};

}  // namespace

class EmulatedCuda::Driver final : public gpu::Driver {
 public:
  explicit Driver(EmulatedCuda& owner) : owner_(owner) {
    abilities_.least_for_library = owner.products.least;
  }

  const gpu::Abilities& abilities() const override { return abilities_; }

  std::unique_ptr<gpu::Block> allocate(std::size_t bytes) override {
    auto block = std::make_unique<HostBlock>();
    block->memory = spool::allocate(bytes);
    return block;
  }
  void write(const gpu::Block& to, std::span<const std::byte> from) override {
    std::ranges::copy(from, bytes_of(to));
  }
  void read(const gpu::Block& from, std::span<std::byte> to) override {
    std::copy_n(bytes_of(from), to.size(), to.data());
  }
  void copy(const gpu::Block& from, const gpu::Block& to, std::size_t bytes) override {
    std::copy_n(bytes_of(from), bytes, bytes_of(to));
  }

  std::unique_ptr<gpu::Program> compile(const gpu::Source& source) override {
    const std::lock_guard lock(mutex_);
    const auto [kernel, is_new] = owner_.kernels_.try_emplace(source.text);
    if (is_new && !owner_.is_gathering_) owner_.compile_gathered();
    auto program = std::make_unique<HostProgram>();
    program->launch = kernel->second;
    return program;
  }

  std::unique_ptr<gpu::Recording> record(std::vector<gpu::Dispatch> dispatches) override {
    auto recording = std::make_unique<HostRecording>(owner_.products);
    recording->dispatches = std::move(dispatches);
    return recording;
  }

 private:
  EmulatedCuda& owner_;
  gpu::Abilities abilities_ = gpu::kCudaAbilities;
  std::mutex mutex_;  ///< For compiling.
};

std::unique_ptr<gpu::Driver> EmulatedCuda::driver() { return std::make_unique<Driver>(*this); }

void EmulatedCuda::compile_gathered() {
  static int units = 0;
  is_gathering_ = false;
  std::vector<std::string> missing;
  for (const auto& [source, launcher] : kernels_) {
    if (launcher == nullptr) missing.push_back(source);
  }
  for (std::size_t first = 0; first < missing.size(); first += kUnitKernels) {
    const std::span sources(&missing[first], std::min(kUnitKernels, missing.size() - first));
    std::string unit = std::string(kStandIn) + cuda_unit(sources);
    for (std::size_t i = 0; i < sources.size(); ++i) unit += fmt::format(kLauncher, i);

    const std::filesystem::path path = folder_ / std::to_string(units++);
    std::ofstream(path.string() + ".cpp") << unit;
    // NOLINTNEXTLINE(bugprone-command-processor): the path is the test's own.
    if (std::system(fmt::format("{0} '{1}.cpp' -o '{1}'", kCommand, path.string()).c_str()) != 0)
      fail("the CUDA text does not compile for the host");
    const gpu::Library library({&path, 1});
    if (!library) fail("{}", library.failure());
    for (std::size_t i = 0; i < sources.size(); ++i) {
      kernels_[sources[i]] =
          library.symbol<std::remove_pointer_t<Launcher>>(fmt::format("launch{}", i).c_str());
    }
  }
}

}  // namespace spool::testing

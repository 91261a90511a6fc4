#include "inspect/profile_peaks.hpp"

#include <algorithm>
#include <fstream>

#include "core/error.hpp"
#include "core/memory.hpp"
#include "core/resources.hpp"
#include "devices/cpu/simd/peaks.hpp"
#include "devices/cpu/thread_pool.hpp"
#include "devices/gpu/driver.hpp"
#include "devices/registry.hpp"
#include "devices/stopwatch.hpp"
#include "devices/work.hpp"

namespace spool {
namespace {

/// The fastest of several tries, since whatever else the machine does can only slow one.
template <class Try>
double least_seconds(const Try& attempt) {
  constexpr double kSeconds = 0.15;
  double least = attempt();
  const Stopwatch watch;
  for (int tries = 1; tries < 3 || watch.seconds() < kSeconds; ++tries)
    least = std::min(least, attempt());
  return least;
}

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "this processor";
}

Peaks processor_peaks(std::size_t threads) {
  const cpu::simd::PeakKernels kernels = cpu::simd::peak_kernels();
  const std::shared_ptr<cpu::ThreadPool> pool = cpu::ThreadPool::shared(threads);
  const std::int64_t tasks = 16 * pool->threads();
  const auto tasks_per_second = [&](const auto& task) {
    std::int64_t attempt = 0;
    const double seconds = least_seconds([&] {
      const Stopwatch watch;
      pool->run(tasks, [&](std::int64_t i) { task(i, attempt); });
      ++attempt;
      return watch.seconds();
    });
    return static_cast<double>(tasks) / seconds;
  };

  Peaks peaks{fmt::format("{}, {}, {} thread{}", processor_name(), kernels.target, threads,
                          threads == 1 ? "" : "s")};
  constexpr std::int64_t kRounds = 50'000;
  const auto compute = [&](std::int64_t, std::int64_t) { kernels.multiply_add(kRounds, 0.5F); };
  peaks.flops = static_cast<double>(kRounds * kernels.flops_per_round) * tasks_per_second(compute);

  // Each try takes the next part, so it is short, and yet meets nothing that a cache still holds.
  constexpr std::int64_t kParts = 8;
  const std::size_t bytes = std::min(std::size_t{512} << 20, usable_memory() / 16);
  const std::int64_t each = static_cast<std::int64_t>(bytes / sizeof(float)) / tasks / kParts;
  const std::shared_ptr<std::byte> memory = allocate(bytes);
  const auto piece = [&](std::int64_t i, std::int64_t attempt) {
    return reinterpret_cast<float*>(memory.get()) + (i * kParts + attempt % kParts) * each;
  };
  // A page is placed near the thread that first writes it.
  for (std::int64_t part = 0; part < kParts; ++part)
    pool->run(tasks, [&](std::int64_t i) { std::fill_n(piece(i, part), each, 1.0F); });
  const auto pass = [&](std::int64_t i, std::int64_t attempt) {
    kernels.scale(piece(i, attempt), each, -1);
  };
  peaks.bytes = 2 * sizeof(float) * static_cast<double>(each) * tasks_per_second(pass);
  return peaks;
}

struct Trial {
  Work work;
  double seconds;
};

/// Launches the primitive on square matrices.
Trial try_on_gpu(const std::string& name, const Primitive& primitive, std::size_t inputs,
                 std::int64_t side) {
  const Kernel kernel{&primitive};
  const Shape shape{side, side};
  Tensor ones = Tensor::uninitialized(DType::kF32, shape);
  std::fill_n(reinterpret_cast<float*>(ones.mutable_bytes()), ones.count(), 1.0F);

  // A device of its own, which has met the kernel with no other size, and so prints these.
  const std::unique_ptr<Device> device = open_device(name);
  Run run{{}, {{&kernel, {}, {}, {inputs}}}};
  std::vector<Buffer> buffers;
  std::vector<const void*> ports;
  for (std::size_t port = 0; port <= inputs; ++port) {
    const bool is_input = port < inputs;
    run.slots.push_back(
        {is_input ? Slot::Role::kInput : Slot::Role::kOutput, DType::kF32, shape, nullptr, port});
    if (is_input) run.launches[0].inputs.push_back({port, View::dense(shape)});
    buffers.push_back(is_input ? device->upload(ones).buffer : device->allocate(ones.byte_size()));
    ports.push_back(buffers.back().get());
  }
  const Work work = work_of(run.launches[0], run.slots);
  const std::unique_ptr<Plan> plan = device->plan(std::move(run));
  const Buffer workspace = device->allocate(plan->workspace_bytes());
  return {work, least_seconds([&] { return plan->measure(ports, workspace.get()).at(0).seconds; })};
}

Peaks gpu_peaks(const std::string& name) {
  const gpu::Adapter adapter = adapter_of(name);
  // An adapter in software would take minutes over what keeps a card busy.
  const Trial product = try_on_gpu(name, primitives::kMatmul, 2, adapter.is_software ? 512 : 4096);
  const Trial copy = try_on_gpu(name, primitives::kCopy, 1, adapter.is_software ? 2048 : 8192);
  if (product.seconds <= 0 || copy.seconds <= 0) {
    fail("the clock of {} does not advance; for WebGPU, set SPOOL_WGPU_TIMESTAMPS=0", adapter.name);
  }
  return {fmt::format("{} ({})", adapter.name, adapter.details),
          product.work.flops / product.seconds, copy.work.bytes / copy.seconds};
}

}  // namespace

Peaks measure_peaks(const SessionOptions& where) {
  if (abilities_of(where.device) != nullptr) return gpu_peaks(where.device);
  if (where.device == "reference") return processor_peaks(1);
  return processor_peaks(where.threads != 0 ? where.threads : usable_cores());
}

}  // namespace spool

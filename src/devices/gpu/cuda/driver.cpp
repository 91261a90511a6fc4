// The CUDA driver: one stream in a card's primary context, which it shares with any other library
// in the process.
#include "devices/gpu/driver.hpp"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "core/memory.hpp"
#include "core/text.hpp"
#include "devices/gpu/cuda/compiler.hpp"
#include "devices/gpu/cuda/products.hpp"

namespace spool::gpu::cuda {
namespace {

constexpr std::size_t kStagingBytes = std::size_t{16} << 20;
/// An upload goes in pieces, so that the card fetches one while the next is staged.
constexpr std::size_t kPieceBytes = std::size_t{256} << 10;

/// What a function of the driver's gives through its first parameter.
template <class T, class... Parameters>
T get(const Call<T*, Parameters...>& call, std::type_identity_t<Parameters>... arguments) {
  T result{};
  call(&result, arguments...);
  return result;
}

int architecture_of(int device) {
  return 10 * get(api().device_attribute, kCapabilityMajor, device) +
         get(api().device_attribute, kCapabilityMinor, device);
}

int driver_major() { return get(api().version) / 1000; }

struct Queue {
  Handle context = nullptr;  ///< Retained for the rest of the process.
  Handle stream = nullptr;
  std::mutex mutex{};
};

/// One thread's turn at a queue. It leaves the thread's own context as it was, and lets the thread
/// allocate and wait while another library is capturing a graph.
class Turn {
 public:
  explicit Turn(Queue& queue) : api_(api()), lock_(queue.mutex) {
    api_.push_context(queue.context);
    api_.exchange_capture_mode.attempt(&capture_mode_);
  }
  ~Turn() {
    api_.exchange_capture_mode.attempt(&capture_mode_);
    Handle ours = nullptr;
    api_.pop_context.attempt(&ours);
  }

 private:
  const Api& api_;  ///< First, since in a forked child the lock may be held for ever.
  std::lock_guard<std::mutex> lock_;
  int capture_mode_ = kRelaxedCapture;
};

/// For destructors. What a forked child or a lost device cannot free is not theirs to free.
template <class Free>
void release(Queue& queue, const Free& free) noexcept {
  try {
    const Turn turn(queue);
    free();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

struct CudaBlock final : Block {
  explicit CudaBlock(Queue& owner) : queue(owner) {}
  ~CudaBlock() override {
    if (address == 0) return;
    release(queue, [&] {
      api().synchronize(queue.stream);
      api().free(address);
    });
  }

  Queue& queue;
  DeviceAddress address = 0;
};

DeviceAddress address_of(const Block& block) {
  return static_cast<const CudaBlock&>(block).address;
}

struct CudaProgram final : Program {
  explicit CudaProgram(Queue& owner) : queue(owner) {}
  ~CudaProgram() override {
    if (module == nullptr) return;
    release(queue, [&] {
      api().synchronize(queue.stream);
      api().unload_module(module);
    });
  }

  Queue& queue;
  Handle module = nullptr;
  Handle entry = nullptr;
};

struct Launch {
  Handle entry;
  unsigned groups, threads;
  std::vector<DeviceAddress> memories{};
  std::vector<std::int32_t> arguments{};
  ProductLibrary::Product product{};  ///< Takes the kernel's place, unless it declines.
};

/// Making a graph costs several launches, so that is left until a recording runs a second time.
class CudaRecording final : public Recording {
 public:
  CudaRecording(Queue& queue, std::vector<Launch> launches)
      : queue_(queue), launches_(std::move(launches)) {}
  ~CudaRecording() override {
    if (graph_ != nullptr) release(queue_, [&] { api().destroy_instance(graph_); });
  }

  void run() override {
    const Turn turn(queue_);
    if (++runs_ == 2 && launches_.size() > 1) capture();
    if (graph_ != nullptr) return api().launch_graph(graph_, queue_.stream);
    launch_each(launches_);
  }

  /// Without the graph, and with an event before and after each launch.
  std::vector<LaunchCost> measure() override {
    const Turn turn(queue_);
    std::vector<std::unique_ptr<void, int (*)(Handle)>> events;
    while (events.size() <= launches_.size())
      events.emplace_back(get(api().create_event, 0U), api().destroy_event.attempt);

    api().record_event(events[0].get(), queue_.stream);
    for (std::size_t i = 0; i < launches_.size(); ++i) {
      launch_each({&launches_[i], 1});
      api().record_event(events[i + 1].get(), queue_.stream);
    }
    api().synchronize(queue_.stream);

    std::vector<LaunchCost> costs;
    double start = 0;
    for (std::size_t i = 0; i < launches_.size(); ++i) {
      const double seconds =
          1e-3 * get(api().milliseconds_between, events[i].get(), events[i + 1].get());
      costs.push_back({start, seconds});
      start += seconds;
    }
    return costs;
  }

 private:
  void launch_each(std::span<Launch> launches) {
    std::vector<void*> parameters;
    for (Launch& launch : launches) {
      if (launch.product && launch.product()) continue;
      parameters.clear();
      for (DeviceAddress& memory : launch.memories) parameters.push_back(&memory);
      for (std::int32_t& argument : launch.arguments) parameters.push_back(&argument);
      api().launch(launch.entry, launch.groups, 1, 1, launch.threads, 1, 1, 0, queue_.stream,
                   parameters.data(), nullptr);
    }
  }

  /// Leaves no graph if it fails, as it does when another library waits for the whole card then.
  void capture() {
    if (api().begin_capture.attempt(queue_.stream, kRelaxedCapture) != 0) return;
    bool is_whole = true;
    try {
      launch_each(launches_);
    } catch (const std::exception&) {
      is_whole = false;
    }
    Handle captured = nullptr;
    if (api().end_capture.attempt(queue_.stream, &captured) != 0) return;
    if (is_whole && api().instantiate.attempt(&graph_, captured, 0) != 0) graph_ = nullptr;
    api().destroy_graph(captured);
  }

  Queue& queue_;
  std::vector<Launch> launches_;
  std::uint64_t runs_ = 0;
  Handle graph_ = nullptr;
};

class CudaDriver final : public Driver {
 public:
  explicit CudaDriver(int device)
      : compiler_(architecture_of(device), driver_major()),
        queue_{get(api().retain_primary_context, device)} {
    if (setting("SPOOL_CUDA_BLAS") == "0" ||
        !ProductLibrary::is_installed(driver_major(), compiler_.folder()))
      abilities_.least_for_library = kNoLibrary;
    const Turn turn(queue_);
    queue_.stream = get(api().create_stream, kNonBlocking);
    staging_ = static_cast<std::byte*>(get(api().allocate_pinned, kStagingBytes));
  }

  ~CudaDriver() override {
    release(queue_, [&] {
      wait();
      products_.reset();
      api().free_pinned(staging_);
      api().destroy_stream(queue_.stream);
    });
  }

  const Abilities& abilities() const override { return abilities_; }

  std::unique_ptr<Block> allocate(std::size_t bytes) override {
    auto block = std::make_unique<CudaBlock>(queue_);
    const Turn turn(queue_);
    DeviceAddress address = 0;
    const int status = api().allocate.attempt(&address, bytes);
    if (status == kOutOfMemory) return nullptr;
    check(status, api().allocate.name);
    block->address = address;
    return block;
  }

  void write(const Block& to, std::span<const std::byte> from) override {
    const Turn turn(queue_);
    for (std::size_t done = 0; done < from.size(); done += kPieceBytes) {
      const std::size_t bytes = std::min(kPieceBytes, from.size() - done);
      if (staged_ + bytes > kStagingBytes) wait();
      std::memcpy(staging_ + staged_, from.data() + done, bytes);
      api().upload(address_of(to) + done, staging_ + staged_, bytes, queue_.stream);
      staged_ += round_up(bytes, kMemoryAlignment);
    }
  }

  // By the time that the stream comes to a download, it has fetched all that was staged.
  void read(const Block& from, std::span<std::byte> to) override {
    const Turn turn(queue_);
    for (std::size_t done = 0; done < to.size(); done += kStagingBytes) {
      const std::size_t bytes = std::min(kStagingBytes, to.size() - done);
      api().download(staging_, address_of(from) + done, bytes, queue_.stream);
      wait();
      std::memcpy(to.data() + done, staging_, bytes);
    }
  }

  void copy(const Block& from, const Block& to, std::size_t bytes) override {
    const Turn turn(queue_);
    api().copy(address_of(to), address_of(from), bytes, queue_.stream);
  }

  std::unique_ptr<Program> compile(const Source& source) override {
    const std::string code = compiler_.compile(source.text, cache_);
    auto program = std::make_unique<CudaProgram>(queue_);
    const Turn turn(queue_);
    program->module = get(api().load_module, code.c_str());
    program->entry = get(api().module_function, program->module, "entry");
    return program;
  }

  std::unique_ptr<Recording> record(std::vector<Dispatch> dispatches) override {
    std::vector<Launch> launches;
    for (const auto& [shader, program, regions] : dispatches) {
      Launch launch{static_cast<const CudaProgram*>(program)->entry,
                    static_cast<unsigned>(shader->groups), static_cast<unsigned>(shader->threads)};
      for (const Region& region : regions)
        launch.memories.push_back(address_of(*region.block) + region.offset);
      for (const Number& number : shader->numbers) {
        if (number.is_argument) launch.arguments.push_back(number.value);
      }
      if (shader->product) launch.product = product_for(*shader, launch.memories);
      launches.push_back(std::move(launch));
    }
    return std::make_unique<CudaRecording>(queue_, std::move(launches));
  }

 private:
  void wait() {
    api().synchronize(queue_.stream);
    staged_ = 0;
  }

  ProductLibrary::Product product_for(const Shader& shader,
                                      std::span<const DeviceAddress> memories) {
    const Turn turn(queue_);
    if (!products_) products_ = ProductLibrary::load(driver_major(), queue_.stream);
    if (*products_ == nullptr) return nullptr;
    const auto memory = [&](std::string_view name) {
      return memories[std::ranges::find(shader.accesses, name, &Access::name)->memory];
    };
    return (*products_)->prepare(*shader.product, {memory("a"), memory("b"), memory("c")});
  }

  Abilities abilities_ = kCudaAbilities;
  Compiler compiler_;
  std::filesystem::path cache_ = cache_folder();
  Queue queue_;
  std::byte* staging_ = nullptr;  ///< Pinned, so that copies to the card need not be waited for.
  std::size_t staged_ = 0;        ///< The bytes of it that the card may have yet to fetch.
  std::optional<std::unique_ptr<ProductLibrary>> products_;  ///< Once it has been looked for.
};

std::vector<Adapter> adapters() {
  const int version = get(api().version);
  std::vector<Adapter> found;
  for (int number = 0; number < get(api().device_count); ++number) {
    const int device = get(api().device, number);
    std::array<char, 256> name{};
    api().device_name(name.data(), name.size() - 1, device);
    found.push_back({name.data(), fmt::format("sm_{}, {}, CUDA {}.{}", architecture_of(device),
                                              format_bytes(get(api().device_memory, device)),
                                              version / 1000, version % 1000 / 10)});
  }
  // A card is of no use without a compiler, and this says how to get one.
  const Compiler compiler(architecture_of(get(api().device, 0)), driver_major());
  return found;
}

std::unique_ptr<Driver> open(std::size_t adapter) {
  const auto count = static_cast<std::size_t>(get(api().device_count));
  if (adapter >= count) fail("there is no card {}: the NVIDIA driver finds {}", adapter, count);
  return std::make_unique<CudaDriver>(get(api().device, static_cast<int>(adapter)));
}

}  // namespace
}  // namespace spool::gpu::cuda

const spool::gpu::Backend spool::gpu::kCuda{"cuda", cuda::adapters, cuda::open};

#include "devices/gpu/gpu_device.hpp"

#include <algorithm>
#include <list>

#include "core/hash.hpp"
#include "core/memory.hpp"
#include "devices/gpu/codegen/planning.hpp"
#include "devices/gpu/context.hpp"

namespace spool::gpu {
namespace {

using Role = Slot::Role;

void read(Driver& driver, const Block& from, std::span<std::byte> to) {
  ++counters().reads;
  counters().bytes_read += to.size();
  driver.read(from, to);
}

/// Remembers the numbers with which each of a tape's kernels has been planned. One that has changed
/// is an argument from then on, so a size that keeps changing compiles one more shader, and no
/// more.
class Specializer {
 public:
  void settle(const Kernel* kernel, std::uint64_t structure, std::vector<Number>& numbers) {
    const std::lock_guard lock(mutex_);
    const std::uint64_t site = mix(structure, reinterpret_cast<std::uintptr_t>(kernel));
    std::vector<Number>& seen = seen_.try_emplace(site, numbers).first->second;
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      if (seen[i].value != numbers[i].value) seen[i].is_argument = true;
      if (seen[i].is_argument) numbers[i].is_argument = true;
    }
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::uint64_t, std::vector<Number>> seen_;
};

class GpuPlan final : public Plan {
 public:
  GpuPlan(Context& context, Specializer& specializer, Run run) : context_(context) {
    const Abilities& abilities = context.driver().abilities();
    std::vector<Step> steps;
    for (RunLaunch& launch : run.launches)
      steps.push_back(generate(abilities, run.slots, std::move(launch)));
    std::vector<const MemoryNeeds*> needs;
    for (const Step& step : steps) needs.push_back(&step);
    layout_ = lay_out(run.slots, needs, kMemoryAlignment);

    for (std::size_t at = 0; at < steps.size(); ++at) {
      for (Shader& shader : steps[at].shaders) add(std::move(shader), steps[at], at, run.slots);
    }
    std::vector<const Shader*> shaders;
    for (Ready& ready : ready_) {
      specializer.settle(ready.kernel, structure_of(ready.shader, abilities), ready.shader.numbers);
      shaders.push_back(&ready.shader);
    }
    programs_ = context.programs(shaders);
    for (Ready& ready : ready_) std::string().swap(ready.shader.text);
  }

  std::size_t workspace_bytes() const override {
    return layout_.workspace_bytes + kMemoryAlignment;
  }

  std::optional<std::size_t> overwritten_by(std::size_t output) const override {
    return layout_.overwritten_by(output);
  }

  void execute(std::span<const void* const> ports, const void* workspace) override {
    if (ready_.empty()) return;
    recording_for(ports, workspace).run();
    conclude();
  }

  std::vector<LaunchCost> measure(std::span<const void* const> ports,
                                  const void* workspace) override {
    std::vector<LaunchCost> dispatches;
    if (!ready_.empty()) {
      dispatches = recording_for(ports, workspace).measure();
      conclude();
      if (dispatches.empty()) return {};
    }
    // A launch lasts from its first dispatch to its last, and may have none.
    std::vector<LaunchCost> costs;
    double end = 0;
    for (std::size_t next = 0; const std::size_t live_bytes : layout_.live_bytes) {
      const auto has_next = [&] {
        return next < ready_.size() && ready_[next].launch == costs.size();
      };
      LaunchCost cost{.start = end, .live_bytes = live_bytes};
      if (has_next()) cost.start = std::max(end, dispatches[next].start);
      for (end = cost.start; has_next(); ++next) {
        end = std::max(end, dispatches[next].start + dispatches[next].seconds);
        cost.was_awaited = dispatches[next].was_awaited;
      }
      cost.seconds = end - cost.start;
      costs.push_back(cost);
    }
    return costs;
  }

 private:
  /// A pool of blocks soon gives a call the same ones as an earlier call had.
  static constexpr std::size_t kRecordings = 8;

  struct Ready {
    const Kernel* kernel;
    std::size_t launch;  ///< Its position in the run.
    Shader shader;
    std::vector<Address> addresses{};  ///< Of its memories.
  };

  void add(Shader shader, const Step& step, std::size_t at, const std::vector<Slot>& slots) {
    const auto overwrites_input = [&](const Access& access) {
      if (!access.is_written || access.memory >= slots.size()) return false;
      const Address& address = layout_.addresses[access.memory];
      return address.role == Role::kOutput && overwritten_by(address.port).has_value();
    };
    // As on the CPU, where a fault ends the run, a bad label must leave the weights as they were.
    if (faults_ && std::ranges::any_of(shader.accesses, overwrites_input))
      shader.stop_after_fault();
    if (shader.refuse && !faults_) clear_faults();
    for (Number& number : shader.numbers) {
      if (number.name == kDispatchNumber)
        number.value = static_cast<std::int32_t>(ready_.size() + 1);
    }

    Ready ready{step.launch.kernel, at, std::move(shader)};
    for (Access& access : ready.shader.accesses) {
      Address address{Role::kConstant, 0, faults_.get(), 0};
      std::size_t bytes = 0;
      if (access.memory < slots.size()) {
        bytes = slots[access.memory].bytes();
        address = layout_.addresses[access.memory];
        if (bytes == 0) address = {Role::kTemporary, 0, nullptr, layout_.workspace_bytes};
      } else if (access.memory != kFaultMemory) {
        const Step::Scratch& scratch = step.scratch[access.memory - slots.size()];
        bytes = scratch.bytes;
        address = {Role::kTemporary, 0, nullptr, layout_.scratch[at] + scratch.offset};
      }
      // A result that takes over an input's buffer is one memory with it.
      if (address.role == Role::kOutput)
        address.port = overwritten_by(address.port).value_or(address.port);
      if (address.role == Role::kOutput || address.role == Role::kLastInput)
        address.role = Role::kInput;
      access.memory = std::ranges::find(ready.addresses, address) - ready.addresses.begin();
      if (access.memory < ready.addresses.size()) continue;
      ready.addresses.push_back(address);
      ready.shader.memories.push_back(round_up(std::max<std::size_t>(bytes, 1), kMemoryAlignment));
    }
    const std::vector<Access>& accesses = ready.shader.accesses;
    if (!ready.shader.is_needless_in_place || accesses[0].memory != accesses[1].memory)
      ready_.push_back(std::move(ready));
  }

  Recording& recording_for(std::span<const void* const> ports, const void* workspace) {
    std::uint64_t key = block_of(workspace).serial;
    for (const void* port : ports) key = mix(key, block_of(port).serial);
    const auto found = std::ranges::find(recordings_, key, &Recorded::first);
    if (found != recordings_.end()) {
      recordings_.splice(recordings_.begin(), recordings_, found);
      return *recordings_.front().second;
    }
    std::vector<Dispatch> dispatches;
    for (const auto& [kernel, launch, shader, addresses] : ready_) {
      Dispatch& dispatch =
          dispatches.emplace_back(Dispatch{&shader, programs_[dispatches.size()], {}});
      for (const Address& address : addresses) {
        dispatch.regions.push_back({&block_of(address.base(ports, workspace)), address.offset,
                                    shader.memories[dispatch.regions.size()]});
      }
    }
    if (recordings_.size() == kRecordings) recordings_.pop_back();
    return *recordings_.emplace_front(key, context_.driver().record(std::move(dispatches))).second;
  }

  void conclude() {
    ++counters().submissions;
    if (faults_) check_faults();
  }

  void clear_faults() {
    if (!faults_) faults_ = context_.allocate(kMemoryAlignment);
    context_.driver().write(block_of(faults_.get()), std::array<std::byte, 32>{});
  }

  void check_faults() {
    std::array<std::uint32_t, 4> words{};
    read(context_.driver(), block_of(faults_.get()), std::as_writable_bytes(std::span(words)));
    if (words[0] == 0) return;
    clear_faults();
    const Ready& failed = ready_.at(words[0] - 1);
    const auto value = static_cast<std::int64_t>(std::uint64_t{words[3]} << 32 | words[2]);
    with_context([&] { return describe(failed.kernel->primitive->name, failed.kernel->source); },
                 [&] { failed.shader.refuse(words[1], value); });
  }

  using Recorded = std::pair<std::uint64_t, std::unique_ptr<Recording>>;

  Context& context_;
  Layout layout_;
  std::vector<Ready> ready_;
  std::vector<const Program*> programs_;
  Buffer faults_;  ///< Null if no kernel can refuse anything.
  std::list<Recorded> recordings_;
};

class GpuDevice final : public Device {
 public:
  explicit GpuDevice(std::shared_ptr<Context> context) : context_(std::move(context)) {
    context_->attach();
  }
  ~GpuDevice() override { context_->detach(); }

  std::unique_ptr<Plan> plan(Run run) override {
    return std::make_unique<GpuPlan>(*context_, specializer_, std::move(run));
  }

  Buffer allocate(std::size_t bytes) override { return context_->allocate(bytes); }

  DeviceTensor upload(const Tensor& tensor) override {
    DeviceTensor result{tensor.dtype(), tensor.shape(), allocate(tensor.byte_size())};
    counters().bytes_written += tensor.byte_size();
    if (tensor.count() > 0)
      context_->driver().write(block_of(result.buffer.get()), {tensor.bytes(), tensor.byte_size()});
    return result;
  }

  Tensor download(const DeviceTensor& tensor) override {
    const std::size_t bytes = byte_size(tensor.dtype, tensor.shape);
    const std::shared_ptr<std::byte> elements = spool::allocate(bytes);
    if (bytes > 0) read(context_->driver(), block_of(tensor.buffer.get()), {elements.get(), bytes});
    return {tensor.dtype, tensor.shape, elements};
  }

  DeviceTensor clone(const DeviceTensor& tensor) override {
    const std::size_t bytes = byte_size(tensor.dtype, tensor.shape);
    DeviceTensor result{tensor.dtype, tensor.shape, allocate(bytes)};
    if (bytes > 0)
      context_->driver().copy(block_of(tensor.buffer.get()), block_of(result.buffer.get()), bytes);
    return result;
  }

 private:
  std::shared_ptr<Context> context_;
  Specializer specializer_;
};

}  // namespace

std::unique_ptr<Device> open(const Backend& backend, std::size_t adapter) {
  // Never destroyed: a driver's own library may be gone by the time that this one's statics are.
  static auto& contexts =
      *new std::map<std::pair<const Backend*, std::size_t>, std::shared_ptr<Context>>();
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::shared_ptr<Context>& context = contexts[{&backend, adapter}];
  if (context == nullptr) context = std::make_shared<Context>(backend.open(adapter));
  return std::make_unique<GpuDevice>(context);
}

std::unique_ptr<Device> open(std::unique_ptr<Driver> driver) {
  return std::make_unique<GpuDevice>(std::make_shared<Context>(std::move(driver)));
}

}  // namespace spool::gpu

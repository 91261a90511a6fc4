#include "support/checking_device.hpp"

#include <hwy/targets.h>

#include <algorithm>
#include <cstring>

#include "devices/host/host_device.hpp"
#include "devices/registry.hpp"
#include "support/tensors.hpp"

namespace spool::testing {
namespace {

constexpr std::size_t kGuard = 256;
constexpr std::byte kPoison{0xff};  // NaN in every float type.
constexpr std::size_t kMostThreads = 3;

class Guarded {
 public:
  explicit Guarded(std::size_t bytes, const void* contents = nullptr)
      : bytes_(bytes),
        whole_(Tensor::uninitialized(DType::kU8, {static_cast<std::int64_t>(bytes + 2 * kGuard)})) {
    std::fill_n(whole_.mutable_bytes(), whole_.byte_size(), kPoison);
    if (contents != nullptr) std::memcpy(whole_.mutable_bytes() + kGuard, contents, bytes);
  }

  /// A device's buffer can have no guard before it.
  DeviceTensor upload(Device& device) const {
    return device.upload(
        Tensor::borrow(DType::kU8, {static_cast<std::int64_t>(bytes_ + kGuard)}, data()));
  }
  void download(Device& device, const DeviceTensor& copy) {
    const Tensor contents = device.download(copy);
    std::memmove(whole_.mutable_bytes() + kGuard, contents.bytes(), contents.byte_size());
  }

  const std::byte* data() const { return whole_.bytes() + kGuard; }
  Tensor tensor(const Slot& slot) const {
    return {slot.dtype, slot.shape, {whole_.storage(), data()}};
  }

  bool is_intact() const {
    return std::count(whole_.bytes(), data(), kPoison) +
               std::count(data() + bytes_, data() + bytes_ + kGuard, kPoison) ==
           2 * kGuard;
  }

 private:
  std::size_t bytes_;
  Tensor whole_;
};

/// Runs a launch as a run of its own, from copies of its inputs.
std::vector<Tensor> run_alone(Device& device, RunLaunch launch, const std::vector<Slot>& slots,
                              std::span<const void* const> inputs) {
  Run run;
  std::vector<Guarded> buffers;
  std::vector<DeviceTensor> uploaded;
  std::vector<const void*> ports;
  const auto add = [&](std::size_t& index, Slot::Role role, const void* contents) {
    const Slot& slot = slots[index];
    uploaded.push_back(buffers.emplace_back(slot.bytes(), contents).upload(device));
    ports.push_back(uploaded.back().buffer.get());
    index = run.slots.size();
    run.slots.push_back({role, slot.dtype, slot.shape, ports.back(), index});
  };
  for (SlotView& input : launch.inputs) {
    const Slot& slot = slots[input.slot];
    const auto* first = static_cast<const std::byte*>(inputs[ports.size()]);
    add(input.slot, slot.role == Slot::Role::kConstant ? slot.role : Slot::Role::kInput,
        first - static_cast<std::size_t>(input.view.offset) * byte_size(slot.dtype));
  }
  std::vector<Tensor> results;
  for (std::size_t& result : launch.results) {
    add(result, Slot::Role::kOutput, nullptr);
    results.push_back(buffers.back().tensor(run.slots.back()));
  }
  run.launches = {launch};

  const std::unique_ptr<Plan> plan = device.plan(run);
  uploaded.push_back(buffers.emplace_back(plan->workspace_bytes()).upload(device));
  plan->execute(ports, uploaded.back().buffer.get());
  for (std::size_t i = 0; i < buffers.size(); ++i) buffers[i].download(device, uploaded[i]);
  EXPECT_TRUE(std::ranges::all_of(buffers, &Guarded::is_intact));
  return results;
}

std::unique_ptr<Device> open_cpu(std::int64_t target, std::size_t threads) {
  hwy::SetSupportedTargetsForTest(target);
  std::unique_ptr<Device> device = open_device("cpu", threads);
  hwy::SetSupportedTargetsForTest(0);
  return device;
}

/// Runs the launch that is being checked on a device.
using RunOn = std::function<std::vector<Tensor>(Device&)>;
using Check = std::function<void(const RunOn&, const std::vector<Tensor>& expected)>;

void expect_close(const std::vector<Tensor>& results, const std::vector<Tensor>& expected,
                  double tolerance) {
  for (std::size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(is_close(results[i], expected[i], tolerance));
}

void expect_same(const std::vector<Tensor>& results, const std::vector<Tensor>& expected) {
  for (std::size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(has_same_bits(results[i], expected[i]));
}

class CheckingDevice final : public host::HostDevice {
 public:
  explicit CheckingDevice(Check check) : check_(std::move(check)) {}

  std::unique_ptr<Plan> plan(Run run) override {
    std::vector<host::Step> steps;
    for (const RunLaunch& launch : run.launches)
      steps.push_back(
          {{launch}, std::bind_front(&CheckingDevice::execute, this, launch, run.slots)});
    return host::make_plan(run.slots, steps);
  }

 private:
  void execute(const RunLaunch& launch, const std::vector<Slot>& slots,
               const host::Buffers& buffers) const {
    SCOPED_TRACE(std::string(launch.kernel->primitive->name) +
                 to_string(launch.kernel->attributes));
    const RunOn run_on = [&](Device& device) {
      return run_alone(device, launch, slots, buffers.inputs);
    };
    const std::vector<Tensor> expected = run_on(*open_device("reference"));
    check_(run_on, expected);
    for (std::size_t i = 0; i < expected.size(); ++i)
      std::copy_n(expected[i].bytes(), expected[i].byte_size(), buffers.result<std::byte>(i));
  }

  Check check_;
};

}  // namespace

std::unique_ptr<Device> open_checking_device(double tolerance) {
  return std::make_unique<CheckingDevice>([=](const RunOn& run_on, const auto& expected) {
    // Held to one target, the kernels use nothing beyond it; left alone, they may use VNNI too.
    std::vector<std::int64_t> targets = hwy::SupportedAndGeneratedTargets();
    if (targets[0] == HWY_AVX3) targets.push_back(0);
    for (const std::int64_t target : targets) {
      SCOPED_TRACE(target == 0 ? "all that the processor has" : hwy::TargetName(target));
      const std::vector<Tensor> alone = run_on(*open_cpu(target, 1));
      expect_close(alone, expected, tolerance);
      for (std::size_t threads = 2; threads <= kMostThreads; ++threads) {
        SCOPED_TRACE(std::to_string(threads) + " threads");
        expect_same(run_on(*open_cpu(target, threads)), alone);
      }
    }
  });
}

std::unique_ptr<Device> open_checking_device(double tolerance, std::unique_ptr<Device> checked,
                                             bool has_f64) {
  const std::shared_ptr<Device> device = std::move(checked);
  return std::make_unique<CheckingDevice>([=](const RunOn& run_on, const auto& expected) {
    try {
      const std::vector<Tensor> first = run_on(*device);
      expect_close(first, expected, tolerance);
      expect_same(run_on(*device), first);
    } catch (const Error& error) {
      if (has_f64 || !std::string_view(error.what()).ends_with("has no f64")) throw;
    }
  });
}

}  // namespace spool::testing

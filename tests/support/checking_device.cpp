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
  std::vector<const void*> ports;
  const auto add = [&](std::size_t& index, Slot::Role role, const void* contents) {
    const Slot& slot = slots[index];
    ports.push_back(buffers.emplace_back(slot.bytes(), contents).data());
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
  plan->execute(ports, buffers.emplace_back(plan->workspace_bytes()).data());
  EXPECT_TRUE(std::ranges::all_of(buffers, &Guarded::is_intact));
  return results;
}

std::unique_ptr<Device> open_cpu(std::int64_t target, std::size_t threads) {
  hwy::SetSupportedTargetsForTest(target);
  std::unique_ptr<Device> device = open_device("cpu", threads);
  hwy::SetSupportedTargetsForTest(0);
  return device;
}

void check(const RunLaunch& launch, const std::vector<Slot>& slots, const host::Buffers& buffers,
           double tolerance) {
  SCOPED_TRACE(std::string(launch.kernel->primitive->name) + to_string(launch.kernel->attributes));
  const std::vector<Tensor> expected =
      run_alone(*open_device("reference"), launch, slots, buffers.inputs);
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    const std::vector<Tensor> alone =
        run_alone(*open_cpu(target, 1), launch, slots, buffers.inputs);
    for (std::size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(is_close(alone[i], expected[i], tolerance));
    for (std::size_t threads = 2; threads <= kMostThreads; ++threads) {
      const std::vector<Tensor> shared =
          run_alone(*open_cpu(target, threads), launch, slots, buffers.inputs);
      for (std::size_t i = 0; i < expected.size(); ++i)
        EXPECT_TRUE(has_same_bits(shared[i], alone[i])) << threads << " threads";
    }
  }
  for (std::size_t i = 0; i < expected.size(); ++i) {
    std::copy_n(expected[i].bytes(), expected[i].byte_size(), buffers.result<std::byte>(i));
  }
}

class CheckingDevice final : public host::HostDevice {
 public:
  explicit CheckingDevice(double tolerance) : tolerance_(tolerance) {}

  std::unique_ptr<Plan> plan(Run run) override {
    std::vector<host::Step> steps;
    for (const RunLaunch& launch : run.launches) {
      steps.push_back({launch, [this, launch, slots = run.slots](const host::Buffers& buffers) {
                         check(launch, slots, buffers, tolerance_);
                       }});
    }
    return host::make_plan(run.slots, steps);
  }

 private:
  double tolerance_;
};

}  // namespace

std::unique_ptr<Device> open_checking_device(double tolerance) {
  return std::make_unique<CheckingDevice>(tolerance);
}

}  // namespace spool::testing

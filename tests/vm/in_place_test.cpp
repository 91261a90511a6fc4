// What a step with a cache costs. tests/python/test_caches.py checks what it computes.
#include <gtest/gtest.h>
#include <spool/spool.hpp>

#include "devices/registry.hpp"
#include "ops/softmax.hpp"
#include "ops/views.hpp"
#include "support/tensors.hpp"

namespace spool::testing {
namespace {

struct Counts {
  std::size_t planned_attentions = 0;
  std::size_t allocated_bytes = 0;
};

class CountingDevice final : public Device {
 public:
  CountingDevice(std::string_view name, Counts& counts)
      : device_(open_device(name, 1)), counts_(counts) {}

  std::unique_ptr<Plan> plan(Run run) override {
    for (const RunLaunch& launch : run.launches)
      counts_.planned_attentions += launch.kernel->primitive == &primitives::kAttention ? 1 : 0;
    return device_->plan(std::move(run));
  }
  Buffer allocate(std::size_t bytes) override {
    counts_.allocated_bytes += bytes;
    return device_->allocate(bytes);
  }
  DeviceTensor upload(const Tensor& tensor) override { return device_->upload(tensor); }
  Tensor download(const DeviceTensor& tensor) override { return device_->download(tensor); }
  DeviceTensor clone(const DeviceTensor& tensor) override { return device_->clone(tensor); }

 private:
  std::unique_ptr<Device> device_;
  Counts& counts_;
};

/// It has a mask of the whole length, and reads a table at the new positions.
Graph decoder() {
  const Value x = input("x", "f32[1, 2, position=new, 256]");
  const Value mask = input("mask", "f32[total]");
  const Value past = input("past", "f32[1, 2, position=seen, 256]");
  const Value present = concatenate({past, x}, 2);
  const Value y =
      ops::attend(ops::bare(x), ops::bare(present), ops::bare(present), ops::bare(mask) * 2, {});
  const Value table = random_weight("table", {400, 256}, DType::kF32);
  const Value window = ops::narrow(table, 0, past.size(2), x.size(2));
  return {{x, mask, past}, {{"y", y + window}, {"present", present}}};
}

TEST(InPlace, StepsNeitherCopyTheCacheNorPlanAgainUntilItIsFull) {
  constexpr std::int64_t kPrompt = 200;
  const Tape tape = compile(decoder());
  for (const std::string name : device_names()) {
    // It does nothing in place, which leaves its name free for the device that counts.
    if (name == "reference") continue;
    Counts counts;
    const ExtraDevice counted("reference", [&](std::size_t /*threads*/) {
      return std::make_unique<CountingDevice>(name, counts);
    });
    Session session(tape, {.device = "reference", .state = {{"present", "past"}}});
    std::int64_t seen = 0;
    const auto step = [&](std::int64_t count) {
      seen += count;
      session.run({{"x", Tensor::zeros(DType::kF32, {1, 2, count, 256})},
                   {"mask", Tensor::zeros(DType::kF32, {seen})}});
    };
    step(kPrompt);
    step(1);
    counts = {};
    for (int i = 0; i < 20; ++i) step(1);
    EXPECT_EQ(counts.planned_attentions, 0) << name;
    EXPECT_LT(counts.allocated_bytes, byte_size(DType::kF32, {2, kPrompt, 256})) << name;
  }
}

}  // namespace
}  // namespace spool::testing

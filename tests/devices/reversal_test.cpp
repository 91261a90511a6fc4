// Reversal on each GPU, bit for bit. It shifts which elements share a vector of four, so it tries
// every ragged edge of the generated text.
#include <fmt/ranges.h>

#include <bit>
#include <limits>

#include "devices/gpu/context.hpp"
#include "devices/gpus.hpp"
#include "devices/registry.hpp"
#include "support/refusal.hpp"
#include "support/tensors.hpp"

namespace spool::testing {
namespace {

using Axes = std::vector<std::int64_t>;

/// Has an output for each list of axes.
Tape reversing(const std::string& type, const std::vector<Axes>& choices) {
  Graph graph{{input("x", type)}, {}};
  for (const Axes& axes : choices)
    graph.outputs.push_back({fmt::format("{}", axes), reverse(graph.inputs[0], axes)});
  return compile(graph);
}

/// Neighbouring elements differ, and some floats are NaNs with payloads.
Tensor varied(DType dtype, const Shape& shape) {
  Tensor tensor = Tensor::uninitialized(dtype, shape);
  std::byte* const bytes = tensor.mutable_bytes();
  for (std::size_t i = 0, size = tensor.byte_size(); i < size; ++i)
    bytes[i] = static_cast<std::byte>(255 - i % 251);
  return tensor;
}

class GpuReversal : public ::testing::TestWithParam<std::string> {
 protected:
  Session open(const Tape& tape) const { return Session(tape, {.device = GetParam()}); }

  void expect_same(const Tape& tape, DType dtype, const std::vector<Shape>& shapes) const {
    Session session = open(tape);
    Session reference(tape, {.device = "reference"});
    for (const Shape& shape : shapes) {
      const NamedTensors inputs{{"x", varied(dtype, shape)}};
      const NamedTensors actual = session.run(inputs);
      for (const auto& [axes, expected] : reference.run(inputs))
        EXPECT_TRUE(has_same_bits(actual.get(axes), expected)) << to_string(shape) << axes;
    }
  }
};

TEST_P(GpuReversal, EverySmallSizeAndSubsetOfAxes) {
  std::vector<Shape> shapes;
  for (std::int64_t i = 0; i < 25; ++i) shapes.push_back({1 + i / 5, 1 + i % 5});
  expect_same(reversing("f32[r, c]", {{}, {0}, {1}, {0, 1}}), DType::kF32, shapes);
}

TEST_P(GpuReversal, OddRowsUnderABatchInEachWidth) {
  for (const DType dtype : {DType::kU8, DType::kF16, DType::kF32, DType::kI64}) {
    expect_same(reversing(fmt::format("{}[2, 3, c]", to_string(dtype)), {{1}, {-1, 0}}), dtype,
                {{2, 3, 4}, {2, 3, 5}});
  }
}

TEST_P(GpuReversal, AnyRankAndEmptyAxes) {
  expect_same(reversing("f32[]", {{}}), DType::kF32, {Shape{}});
  expect_same(reversing("f32[n]", {{-1}}), DType::kF32, {{7}, {8}, {0}});
  expect_same(reversing("f32[3, 0, 2]", {{0, 1}}), DType::kF32, {{3, 0, 2}});
  expect_same(reversing("f32[2, 3, 2, 3, 5]", {{0, 2, -1}}), DType::kF32, {{2, 3, 2, 3, 5}});
  expect_same(reversing("f32[2, 3, 2, 3, 2, 4]", {{-6, 2, 4}}), DType::kF32, {{2, 3, 2, 3, 2, 4}});
}

TEST_P(GpuReversal, RefusesARepeatedOrAbsentAxis) {
  EXPECT_REFUSED(open(reversing("f32[2, 3]", {{1, -1}})), "axis");
  EXPECT_REFUSED(open(reversing("f32[2, 3]", {{2}})), "axis");
}

TEST_P(GpuReversal, NeitherReadsNorWritesPadding) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const auto device = open_device(GetParam());
  const DeviceTensor x = device->upload(tensor_of<float>({1, 2, 3, 4, 5, kNan, kNan, kNan}, {8}));
  const DeviceTensor y = device->upload(Tensor::zeros(DType::kF32, {8}));
  const Kernel copy{.primitive = &primitives::kCopy};
  const auto plan = device->plan({{{Slot::Role::kInput, DType::kF32, {5}, nullptr, 0},
                                   {Slot::Role::kOutput, DType::kF32, {5}, nullptr, 1}},
                                  {{&copy, {{0, View{4, {5}, {-1}}}}, {}, {1}}}});
  plan->execute(std::array{x.buffer.get(), y.buffer.get()},
                device->allocate(plan->workspace_bytes()).get());
  EXPECT_TRUE(has_same_bits(device->download(y), tensor_of<float>({5, 4, 3, 2, 1, 0, 0, 0}, {8})));
}

TEST_P(GpuReversal, TwiceRestoresEveryBit) {
  for (const Tensor& x :
       {tensor_of<float>({-0.0F, 0, 1e-42F, std::bit_cast<float>(0x7f800001), 1}, {5}),
        tensor_of<std::int32_t>({(1 << 24) + 1, INT32_MIN, INT32_MAX, -1, 0}, {5})}) {
    Session session = open(reversing(fmt::format("{}[5]", to_string(x.dtype())), {{0}}));
    const Tensor once = session.run({{"x", x}})[0].tensor;
    EXPECT_TRUE(has_same_bits(session.run({{"x", once}})[0].tensor, x));
  }
}

TEST_P(GpuReversal, SharesAShaderOnlyWithARepeat) {
  const auto compiled_for = [&](DType dtype, std::int64_t rows, const Axes& axes) {
    const std::uint64_t before = gpu::counters().shaders_compiled;
    expect_same(reversing(fmt::format("{}[{}, 43]", to_string(dtype), rows), {axes}), dtype,
                {{rows, 43}});
    return gpu::counters().shaders_compiled - before;
  };
  EXPECT_EQ(compiled_for(DType::kF32, 41, {0}), 1U);
  EXPECT_EQ(compiled_for(DType::kF32, 41, {1}), 1U);
  EXPECT_EQ(compiled_for(DType::kF32, 47, {0}), 1U);
  EXPECT_EQ(compiled_for(DType::kF16, 41, {0}), 1U);
  EXPECT_EQ(compiled_for(DType::kF32, 41, {0}), 0U);
}

TEST_P(GpuReversal, MoreThanOneRowOfGroups) {
  const Shape shape{16385, 4096};  // A group moves 1,024 elements, and a row has 65,535 groups.
  const Tape tape = reversing("u8[r, c]", {{0}});
  const NamedTensors inputs{{"x", varied(DType::kU8, shape)}};
  EXPECT_TRUE(has_same_bits(open(tape).run(inputs)[0].tensor, Session(tape).run(inputs)[0].tensor));
}

INSTANTIATE_TEST_SUITE_P(Devices, GpuReversal, ::testing::ValuesIn(gpu_devices()),
                         [](const auto& row) { return row.param; });

}  // namespace
}  // namespace spool::testing

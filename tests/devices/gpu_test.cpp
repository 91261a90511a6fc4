// The harness's rows on each GPU device that this machine has.
#include "devices/case_graphs.hpp"
#include "devices/gpus.hpp"
#include "devices/registry.hpp"
#include "support/checking_device.hpp"
#include "vm/handles.hpp"

namespace spool::testing {
namespace {

class GpuHarness : public ::testing::TestWithParam<std::tuple<std::string, Case>> {};

TEST_P(GpuHarness, AgreesWithTheReference) {
  const auto& [device, row] = GetParam();
  for (const Graph& graph : {forward_graph(row, "f32"), with_gradients(row, "f32")}) {
    const Tape tape = compile(graph);
    const NamedTensors named = random_inputs(graph);
    std::vector<Tensor> inputs;
    for (const NamedTensor& input : named) inputs.push_back(input.tensor);
    vm::Machine each_launch(
        tape.handle()->module,
        open_checking_device(row.tolerance, open_device(device), device == "cuda"));
    const std::vector<Tensor> expected = each_launch.call(0, inputs);

    // Then as one run, which reuses memory.
    try {
      const NamedTensors whole = Session(tape, {.device = device}).run(named);
      for (std::size_t i = 0; i < expected.size(); ++i)
        EXPECT_TRUE(is_close(whole[i].tensor, expected[i], 1e-4)) << whole[i].name;
    } catch (const Error& error) {
      ASSERT_EQ(device, "webgpu") << error.what();
      ASSERT_NE(to_string(graph).find("f64"), std::string::npos) << error.what();
      ASSERT_NE(std::string_view(error.what()).find("f64"), std::string::npos) << error.what();
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Cases, GpuHarness,
                         ::testing::Combine(::testing::ValuesIn(gpu_devices()),
                                            ::testing::ValuesIn(kCases)),
                         [](const auto& row) {
                           return std::get<0>(row.param) + "_" + std::get<1>(row.param).name;
                         });

}  // namespace
}  // namespace spool::testing

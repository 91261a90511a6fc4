// Compares every primitive on every device and SIMD target with the reference, and every gradient
// with finite differences.
#include <set>

#include "devices/case_graphs.hpp"
#include "support/checking_device.hpp"
#include "vm/handles.hpp"

namespace spool::testing {
namespace {

class Harness : public ::testing::TestWithParam<Case> {};

TEST_P(Harness, EachLaunchAgreesWithTheReference) {
  // The gradient reads the result too, which keeps some things from fusing.
  for (const Graph& graph : {forward_graph(GetParam(), "f32"), with_gradients(GetParam(), "f32")}) {
    std::vector<Tensor> inputs;
    for (const NamedTensor& input : random_inputs(graph)) inputs.push_back(input.tensor);
    vm::Machine machine(compile(graph).handle()->module,
                        open_checking_device(GetParam().tolerance));
    EXPECT_EQ(machine.call(0, inputs).size(), graph.outputs.size());
  }
}

TEST_P(Harness, PassesAndBufferReuseChangeNothing) {
  for (const Graph& graph : {forward_graph(GetParam(), "f32"), with_gradients(GetParam(), "f32")}) {
    const NamedTensors inputs = random_inputs(graph);
    const NamedTensors plain =
        Session(compile(graph, {.optimize = false}), {.device = "reference"}).run(inputs);
    const NamedTensors fast = Session(compile(graph)).run(inputs);
    for (const auto& [name, expected] : plain)
      EXPECT_TRUE(is_close(fast.get(name), expected, 1e-4)) << name;
  }
}

/// The rows that have a "float".
class Differentiable : public Harness {};

TEST_P(Differentiable, GradientMatchesFiniteDifferences) {
  constexpr double kStep = 1e-7;
  const Graph graph = with_gradients(GetParam(), "f64");
  const NamedTensors inputs = random_inputs(graph);
  const NamedTensors gradients = Session(compile(graph), {.device = "reference"}).run(inputs);
  Session forward(compile({graph.inputs, {graph.outputs[0]}}), {.device = "reference"});

  // Along a random direction, which weighs every element of the gradient at once.
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor* gradient = gradients.find(inputs[i].name);
    if (gradient == nullptr) continue;
    const std::vector<double> direction =
        doubles_of(random_tensor(DType::kF64, gradient->shape(), 99));
    const auto terms_at = [&](double step) {
      NamedTensors moved = inputs;
      moved[i].tensor = inputs[i].tensor.clone();
      for (std::size_t j = 0; j < direction.size(); ++j)
        moved[i].tensor.mutable_values<double>()[j] += step * direction[j];
      return doubles_of(forward.run(moved).get("y"));
    };
    double slope = 0;
    for (std::size_t j = 0; j < direction.size(); ++j)
      slope += direction[j] * gradient->values<double>()[j];
    const std::vector<double> ahead = terms_at(kStep);
    const std::vector<double> behind = terms_at(-kStep);
    double rise = 0;
    for (std::size_t j = 0; j < ahead.size(); ++j) rise += ahead[j] - behind[j];
    EXPECT_NEAR(slope, rise / (2 * kStep), 2e-5 * (1 + std::abs(slope))) << inputs[i].name;
  }
}

std::vector<Case> differentiable_cases() {
  std::vector<Case> rows = kCases;
  std::erase_if(rows, [](const Case& row) { return !row.inputs[0].starts_with("float"); });
  return rows;
}

std::string name_of(const ::testing::TestParamInfo<Case>& row) { return row.param.name; }

INSTANTIATE_TEST_SUITE_P(Cases, Harness, ::testing::ValuesIn(kCases), name_of);
INSTANTIATE_TEST_SUITE_P(Cases, Differentiable, ::testing::ValuesIn(differentiable_cases()),
                         name_of);

TEST(Cases, CoverEveryPrimitiveAndScalarOperator) {
  std::set<std::string_view> missing;
  for (const Primitive* primitive : primitives::all()) missing.insert(primitive->name);
  for (const ScalarOpInfo& op : scalar_ops()) missing.insert(op.name);
  for (const Case& row : kCases) {
    const Tape tape = compile(with_gradients(row, "f32"));
    for (const Kernel& kernel : tape.handle()->module->program().kernels) {
      missing.erase(kernel.primitive->name);
      if (!kernel.attributes.has("body")) continue;
      for (const Step& step : kernel.attributes.expression("body").steps)
        missing.erase(info(step.op).name);
    }
  }
  EXPECT_EQ(missing, std::set<std::string_view>());
}

}  // namespace

}  // namespace spool::testing

// Faults that only C++ can put in: tests/python/test_check.py has the rest of `spool check`.
#include <gmock/gmock.h>
#include <spool/data.hpp>

#include "compiler/passes.hpp"
#include "compiler/pipeline.hpp"
#include "devices/host/host_device.hpp"
#include "devices/registry.hpp"
#include "inspect/check/comparison.hpp"
#include "onnx/editing.hpp"
#include "support/command.hpp"
#include "support/scratch.hpp"
#include "support/tensors.hpp"

namespace spool::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

/// Each node is called "make_" and the name of its output.
onnx::Proto network() {
  using namespace onnx;  // NOLINT(google-build-using-namespace)
  Proto model;
  model.add(kModelIrVersion, std::int64_t{9});
  model.add(onnx::Field{8}, {}).add(onnx::Field{2}, std::int64_t{17});  // The opset.
  Proto& graph = model[kModelGraph];
  const auto node = [&](const std::string& output, const std::string& op_type,
                        const std::vector<std::string>& inputs) {
    graph.add(kGraphNode, make_node(op_type, inputs, output)).add(kNodeName, "make_" + output);
  };
  node("c", "Conv", {"x", "k1"});
  node("r", "Relu", {"c"});
  node("t", "Tanh", {"r"});
  node("d", "Conv", {"t", "k2"});
  node("f", "Flatten", {"d"});
  node("h", "MatMul", {"f", "w1"});
  node("s", "Sigmoid", {"h"});
  node("y", "MatMul", {"s", "w2"});
  add_initializer(model, "k1", random_tensor(DType::kF32, {4, 3, 3, 3}, 1));
  add_initializer(model, "k2", random_tensor(DType::kF32, {2, 4, 3, 3}, 2));
  add_initializer(model, "w1", random_tensor(DType::kF32, {8, 5}, 3));
  add_initializer(model, "w2", random_tensor(DType::kF32, {5, 3}, 4));
  const auto port = [&](onnx::Field field, const std::string& name, std::string_view type) {
    Proto& value = graph.add(field, {});
    value.add(kValueName, name);
    declare(value, Type::parse(type));
  };
  port(kGraphInput, "x", "f32[batch, 3, 6, 6]");
  port(kGraphOutput, "y", "f32[batch, 3]");
  return model;
}

class Check : public ::testing::Test {
 protected:
  Check() { network().save(model); }

  /// What it prints.
  static std::string fails(std::vector<std::string> arguments) { return ends(1, arguments); }
  static std::string passes(std::vector<std::string> arguments) { return ends(0, arguments); }

  ScratchDirectory folder;
  std::string model = folder / "m.onnx";
  std::string saved = folder / "saved";

 private:
  static std::string ends(int status, std::vector<std::string>& arguments) {
    arguments.insert(arguments.begin(), "check");
    const CommandOutcome outcome = spool_command(arguments);
    EXPECT_EQ(outcome.status, status) << outcome.text;
    return outcome.text;
  }
};

using Change = Value (*)(const Value&);

Value a_little_more(const Value& x) { return x * 1.01; }

Graph with_changed(const Graph& graph, const std::string& name, Change change) {
  return Rewriter().run(graph, [&](const Node& old, const Rewriter& now) {
    return held_name(old.result()) == name ? change(now.rebuilt(old)) : Value();
  });
}

/// Has one pass change a value, before it does its own work.
PassWatcher::Watch wrong_pass(const std::string& name, const std::string& value,
                              Change change = a_little_more) {
  return [=](const PendingPass& pass, const Graph& before) {
    if (pass.name != name) return pass.run(before);
    const Graph changed = with_changed(before, value, change);
    return pass.run(name.starts_with("fuse") || name == "merge_step_maps"
                        ? passes::lower_elementwise(changed)
                        : changed);
  };
}

TEST_F(Check, NamesEachWrongPassAndItsValue) {
  passes({model});
  for (const std::string name : {"drop_axis_names",
                                 "fold_small_constants",
                                 "simplify",
                                 "recognize_layer_norm",
                                 "recognize_gelu",
                                 "recognize_silu",
                                 "recognize_attention",
                                 "sink_transposes",
                                 "fold_batch_norm",
                                 "hoist_invariants",
                                 "mask_before_unpooling",
                                 "spare_row_copies",
                                 "expand_for_autodiff",
                                 "expand",
                                 "widen_floats",
                                 "recognize_rms_norm",
                                 "recognize_rotary",
                                 "recognize_integer_products",
                                 "pack_weights",
                                 "fold_rounded_tables",
                                 "fold_constants",
                                 "lower_elementwise",
                                 "fuse_maps",
                                 "fuse_epilogues",
                                 "merge_step_maps"}) {
    const PassWatcher fault(wrong_pass(name, "s"));
    // By the last pass, the value is a product's epilogue.
    const std::string node = name == "merge_step_maps" ? "'make_h'" : "'make_s'";
    EXPECT_THAT(fails({model}), AllOf(HasSubstr("the pass '" + name + "' changes the value 's'"),
                                      HasSubstr(node), HasSubstr("at [")));
    if (is_optional_pass(name)) passes({model, "--skip-pass", name});
  }
}

TEST_F(Check, NamesAValueThatThePassKeepsOnlyInAnotherLayout) {
  const PassWatcher fault(wrong_pass("sink_transposes", "t"));
  EXPECT_THAT(fails({model}), HasSubstr("the pass 'sink_transposes' changes the value 't'"));
}

TEST_F(Check, FailsOnANaNThatOnlyOneSideHasWhateverTheTolerance) {
  const PassWatcher fault(wrong_pass("simplify", "s", [](const Value& x) { return log(-x); }));
  EXPECT_THAT(fails({model, "--rtol", "1e9", "--atol", "1e9"}),
              HasSubstr("10 of 10; 10 NaN or infinite on one side"));
}

TEST_F(Check, SeesAResultThatNoRewriterHasChanged) {
  const PassWatcher fault([](const PendingPass& pass, const Graph& before) {
    Graph after = pass.run(before);
    if (pass.name == "recognize_gelu") after.outputs[0].value = -after.outputs[0].value;
    return after;
  });
  EXPECT_THAT(fails({model}), HasSubstr("the pass 'recognize_gelu' changes the value 'y'"));
}

TEST_F(Check, SeesAWrongUpdateOfAWeight) {
  passes({model, "--train"});
  const PassWatcher fault([](const PendingPass& pass, const Graph& before) {
    Graph after = pass.run(before);
    for (auto& [name, value] : after.assignments) {
      if (pass.name == "simplify" && name == "w1") value = a_little_more(value);
    }
    return after;
  });
  EXPECT_THAT(fails({model, "--train", "--json"}),
              AllOf(HasSubstr("the pass 'simplify' changes the value 'w1'"),
                    HasSubstr(R"("function": "step")")));
}

TEST_F(Check, SavesAPartOfTheModelThatFailsToo) {
  const std::vector<std::string> again{saved + "/model.onnx", "--inputs", saved + "/inputs.npz"};
  {
    const PassWatcher fault(wrong_pass("pack_weights", "h"));
    EXPECT_THAT(fails({model, "--save", saved}), HasSubstr("1 of the 8 nodes"));
    EXPECT_THAT(fails(again), HasSubstr("the pass 'pack_weights' changes the value 'h'"));
  }
  passes(again);
  EXPECT_EQ(read_npz(saved + "/inputs.npz").get("f").shape(), Shape({2, 8}));
  const NamedTensors tensors = read_npz(saved + "/tensors.npz");
  const Tensor wrong = evaluate({a_little_more(constant(tensors.get("expected")))})[0];
  EXPECT_TRUE(is_close(tensors.get("actual"), wrong, 1e-6));
}

/// The CPU device, except that the product of 'make_h' reads its first row for every row.
class FaultyDevice final : public host::HostDevice {
 public:
  explicit FaultyDevice(std::size_t least_launches) : least_launches_(least_launches) {}

  std::unique_ptr<Plan> plan(Run run) override {
    for (RunLaunch& launch : run.launches) {
      if (launch.kernel->primitive == &primitives::kMatmul && launch.kernel->source == "make_h" &&
          run.launches.size() >= least_launches_)
        launch.inputs[0].view.strides[0] = 0;
    }
    return cpu_->plan(std::move(run));
  }

 private:
  std::size_t least_launches_;
  std::unique_ptr<Device> cpu_ = open_device("cpu", 1);
};

ExtraDevice::Open faulty(std::size_t least_launches = 1) {
  return [=](std::size_t /*threads*/) { return std::make_unique<FaultyDevice>(least_launches); };
}

TEST_F(Check, NamesAWrongKernel) {
  const ExtraDevice device("faulty", faulty());
  const auto names_it =
      AllOf(HasSubstr("the kernel 'matmul' on 'faulty' differs from the reference in the value"),
            HasSubstr("'make_h'"), HasSubstr("at [1, "), Not(HasSubstr("--skip-pass")));
  EXPECT_THAT(fails({model, "--device", "faulty", "--save", saved}),
              AllOf(names_it, HasSubstr("the value 's'"), HasSubstr("2 of the 8 nodes")));
  EXPECT_THAT(
      fails({saved + "/model.onnx", "--inputs", saved + "/inputs.npz", "--device", "faulty"}),
      names_it);

  const std::string tape = folder / "m.tape";
  for (const char* kind : {"--no-optimize", "--train"}) {
    ASSERT_EQ(spool_command({"compile", model, "-o", tape, kind}).status, 0);
    passes({tape});
    EXPECT_THAT(fails({tape, "--device", "faulty"}), names_it);
  }
}

TEST_F(Check, SeesAFaultThatNoLaunchHasAlone) {
  const ExtraDevice device("faulty", faulty(2));
  EXPECT_THAT(fails({model, "--device", "faulty"}),
              HasSubstr("a whole call and one launch at a time differ in the value 'y'"));
}

Tensor floats(const std::vector<float>& values) { return tensor_of(values, {std::ssize(values)}); }

TEST(Comparison, AMaskExcusesNoErrorBesideIt) {
  const check::Comparison found =
      check::compare(floats({-3e38F, 1, 2.5, 4}), floats({-3e38F, 1, 2, 3}));
  EXPECT_EQ(found.differing, 2);
  EXPECT_EQ(found.first.position, Shape({2}));
  EXPECT_EQ(found.worst.position, Shape({3}));
  EXPECT_EQ(found.mean_error, 1.5 / 4);
}

TEST(Comparison, WhatIsNotFiniteMustBeSoOnBothSides) {
  const Tensor odd = floats({NAN, INFINITY, -INFINITY, 1});
  EXPECT_TRUE(check::compare(floats({-NAN, INFINITY, -INFINITY, 1}), odd).agrees());
  EXPECT_EQ(check::compare(floats({1, -INFINITY, NAN, INFINITY}), odd).not_finite, 4);
}

TEST(Comparison, IntegersThatAreOneDoubleDiffer) {
  constexpr std::int64_t kLarge = std::int64_t{1} << 60;
  EXPECT_FALSE(check::compare(Tensor::scalar(kLarge + 1), Tensor::scalar(kLarge)).agrees());
}

TEST(Comparison, ExcusesAStepOnlyAtItsBoundary) {
  const Tensor x = floats({2.99999F, 5.5});
  const auto floors = [&](const check::Jitter& jitter) {
    return evaluate({floor(constant(jitter(x)))})[0];
  };
  const auto agrees = [&](const std::vector<float>& actual, check::Tolerance tolerance = {}) {
    return check::compare(floats(actual), floats({2, 5}), tolerance, floors).agrees();
  };
  EXPECT_TRUE(agrees({3, 5}));
  EXPECT_FALSE(agrees({3, 5}, {.relative = 0}));
  EXPECT_FALSE(agrees({1, 5}));
  EXPECT_FALSE(agrees({4, 5}));
  EXPECT_FALSE(agrees({2, 6}));
}

}  // namespace
}  // namespace spool::testing

// Training tapes with named axes, loops and further functions.
#include "ops/control.hpp"
#include "support/refusal.hpp"
#include "support/tensors.hpp"

namespace spool::testing::functions_test {
namespace {

/// Its weight is read only inside a loop, through a transposition, and with dropout.
struct Recurrent {
  Value w = with_axes(random_weight("w", {3, 3}), {"label", "previous"});
  Value xs = input("xs", "f32[time, label=3, batch]");

  Graph graph(bool with_dropout = false) const {
    const auto step = [&](const Values& carried, const Values& slices) -> Scanned {
      const Value h =
          tanh(dot(w, rename(carried[0], {{"label", "previous"}}), "previous") + slices[0]);
      return {{with_dropout ? dropout(h, 0.2) : h}, {}};
    };
    return trace([&](const Value&) { return scan(step, {sum(xs, "time")}, {xs}).carried[0]; }, xs);
  }
};

const NamedTensors kSequences{{"xs", random_tensor(DType::kF32, {4, 3, 2}, 1)}};
const Tensor kLabels = tensor_of<std::int64_t>({2, 0}, {2});

TEST(TrainingTape, ShowsTheNamesOfAxes) {
  const Tape tape = compile_training(Recurrent().graph(), {.class_axis = "label"});
  EXPECT_EQ(to_string(tape.function("step").inputs[0]), "f32[time, label=3, batch]");
  EXPECT_EQ(to_string(tape.function("step").inputs[1]), "i64[batch]");
  for (const char* function : {"gradients", "parameters"})
    EXPECT_EQ(to_string(tape.function(function).outputs[0]), "f32[label=3, previous=3]");
  EXPECT_REFUSED(compile_training(Recurrent().graph(), {.class_axis = "class"}),
                 "has no axis 'class'; it has 'label', 'batch'");
}

TEST(TrainingTape, TrainsAWeightInsideALoop) {
  const Graph model = Recurrent().graph();
  Trainer trainer(model, {.optimizer = SGD{.lr = 0.01}, .class_axis = "label"});
  double squares = 0;
  for (const double slope : doubles_of(trainer.gradients(kSequences, kLabels).get("w")))
    squares += slope * slope;
  const float before = trainer.step(kSequences, kLabels);
  EXPECT_GT(squares, 0.01);
  EXPECT_NEAR((before - trainer.step(kSequences, kLabels)) / (0.01 * squares), 1, 0.05);
}

TEST(TrainingTape, FurtherFunctionsReadTheWeightsAsTheyAreTrained) {
  // Each `Recurrent` has a weight of its own, of the same name.
  const Recurrent other;
  Trainer trainer(Recurrent().graph(true),
                  {.optimizer = SGD{.lr = 0.5},
                   .class_axis = 0,
                   .functions = {{"again", other.graph(true)}, {"peek", {{}, {{"w", other.w}}}}}});
  const Tensor untrained = trainer.predict(kSequences)[0].tensor;
  EXPECT_TRUE(is_close(untrained, Session(compile(other.graph())).run(kSequences)[0].tensor, 1e-5));
  trainer.step(kSequences, kLabels);
  trainer.gradients(kSequences, kLabels);
  Session& session = trainer.session();
  const Tensor trained = trainer.predict(kSequences)[0].tensor;
  EXPECT_FALSE(is_close(trained, untrained, 1e-3));
  EXPECT_TRUE(is_close(session.call("again", kSequences)[0].tensor, trained, 1e-6));
  EXPECT_TRUE(has_same_bits(session.call("peek")[0].tensor, trainer.parameters().get("w")));
  EXPECT_EQ(session.get_global(ops::kRandomCalls).item<std::int64_t>(), 1);
}

TEST(TrainingTape, RefusesFunctionsThatClash) {
  const auto with = [](const std::string& name, const Value& result) {
    return compile_training(Recurrent().graph(), {.functions = {{name, {{}, {{"y", result}}}}}});
  };
  EXPECT_REFUSED(with("step", ones({})), "two functions are called 'step'");
  EXPECT_REFUSED(with("f", weight("w", Tensor::zeros(DType::kF32, {3, 3}))),
                 "two weights are called 'w'");
}

}  // namespace
}  // namespace spool::testing::functions_test

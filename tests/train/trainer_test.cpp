#include <gmock/gmock.h>

#include <algorithm>

#include "core/scalar.hpp"
#include "inspect/summary.hpp"
#include "support/refusal.hpp"
#include "support/tensors.hpp"

namespace spool::testing::trainer_test {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

struct Network : nn::Module {
  nn::Conv2d conv{this, "conv", 2, 4, 3, {.padding = 1}};
  nn::BatchNorm norm{this, "norm", 4};
  nn::Linear out{this, "out", 16, 3};

  Value forward(const Value& x) const override {
    return out(flatten(max_pool(relu(norm(conv(x))), {2, 2}), 1));
  }
};

Graph network() {
  nn::manual_seed(0);
  return Network().trace(input("x", "f32[batch, 2, 4, 4]"));
}

const NamedTensors kImages{{"x", random_tensor(DType::kF32, {10, 2, 4, 4}, 1)}};
const Tensor kLabels = random_tensor(DType::kU8, {10}, 2);

std::vector<std::string> names_of(const NamedTensors& tensors) {
  std::vector<std::string> names;
  for (const NamedTensor& tensor : tensors) names.push_back(tensor.name);
  return names;
}

/// The weight after each step of minimising (w - 3)² from w = 1.
std::vector<double> trajectory(const Optimizer& optimizer) {
  const Value x = input("x", "f32[1]");
  Trainer trainer({{x}, {{"y", x * weight("w", tensor_of<float>({1}, {1}))}}},
                  {.loss = "mse", .optimizer = optimizer});
  std::vector<double> weights;
  while (weights.size() < 3) {
    trainer.step({{"x", tensor_of<float>({1}, {1})}}, tensor_of<float>({3}, {1}));
    weights.push_back(trainer.parameters().get("w").item<float>());
  }
  return weights;
}

// The expected weights are those of PyTorch's optimisers, in f64.
TEST(Optimizers, FollowPyTorch) {
  const auto near = [](const std::vector<double>& expected) {
    return Pointwise(DoubleNear(2e-6), expected);
  };
  EXPECT_THAT(trajectory(SGD{.lr = 0.1}), near({1.4, 1.72, 1.976}));
  EXPECT_THAT(trajectory(SGD{0.1, 0.9, 0.5}), near({1.35, 1.9275, 2.565375}));
  EXPECT_THAT(trajectory(SGD{0.1, 0.9, 0, true}), near({1.76, 2.5552, 3.216704}));
  EXPECT_THAT(trajectory(Adam{0.5, 0.8, 0.9, 0.1, 0.5}), near({1.4861111, 1.9531769, 2.3748232}));
  EXPECT_THAT(trajectory(AdamW{0.5, 0.8, 0.9, 0.1, 0.5}), near({1.2378049, 1.4126143, 1.5392668}));
}

TEST(Trainer, FitsAndPredictsWithTheRunningStatistics) {
  Trainer trainer(network(), {.optimizer = AdamW{.lr = 0.03}});
  const std::vector<Epoch> epochs =
      trainer.fit(kImages, kLabels, {.epochs = 60, .batch_size = 6, .progress = false});
  EXPECT_LT(epochs.back().loss, epochs.front().loss / 5);
  EXPECT_EQ(trainer.evaluate(make_dataset(kImages, kLabels), 1).accuracy, 1.0);
  EXPECT_EQ(trainer.session().get_global("optimizer.step").item<std::int64_t>(), 120);
}

TEST(Trainer, UpdatesRunningStatisticsAsPyTorchDoes) {
  const nn::BatchNorm norm(nullptr, "norm", 1);
  Trainer trainer(norm.trace(input("x", "f32[batch, 1]")), {.loss = "mse"});
  const Tensor x = tensor_of<float>({1, 2, 6}, {3, 1});  // Mean 3, unbiased variance 7.
  trainer.gradients({{"x", x}}, x);
  trainer.step({{"x", x}}, x);
  EXPECT_FLOAT_EQ(trainer.session().get_global("norm.running_mean").item<float>(), 0.3F);
  EXPECT_FLOAT_EQ(trainer.session().get_global("norm.running_var").item<float>(), 1.6F);
}

TEST(Trainer, StepsAlongItsGradientsInTheModelsLayout) {
  nn::manual_seed(0);
  const Network model;
  Trainer trainer(model.trace(input("x", "f32[batch, 2, 4, 4]")), {.optimizer = SGD{.lr = 1}});
  const NamedTensors before = trainer.parameters();
  EXPECT_THAT(names_of(before), ElementsAre("conv.weight", "conv.bias", "norm.weight", "norm.bias",
                                            "out.weight", "out.bias"));
  EXPECT_TRUE(has_same_bits(before.get("conv.weight"),
                            Session(compile({{}, {{"w", model.conv.weight}}})).run({}).get("w")));

  const NamedTensors gradients = trainer.gradients(kImages, kLabels);
  trainer.step(kImages, kLabels);
  for (const auto& [name, after] : trainer.parameters()) {
    std::vector<double> expected = doubles_of(before.get(name));
    std::ranges::transform(expected, doubles_of(gradients.get(name)), expected.begin(),
                           std::minus());
    EXPECT_THAT(doubles_of(after), Pointwise(DoubleNear(1e-6), expected)) << name;
  }
}

TEST(Trainer, SpendsNothingOnFrozenLayers) {
  const Tape tape = compile_training(network(), {.trainable = {"out.*"}});
  EXPECT_THAT(names_of(Trainer(tape).parameters()), ElementsAre("out.weight", "out.bias"));
  const FunctionSummary step = summarize(tape).functions[0];
  EXPECT_EQ(step.launches.at("adam"), 2);
  EXPECT_EQ(step.launches.count("pool_grad") + step.launches.count("conv_weight_grad"), 0);
}

TEST(Trainer, ChangesNothingInAStepThatFails) {
  Trainer trainer(network());
  const std::vector<Port> globals = trainer.session().tape().globals();
  trainer.step(kImages, kLabels);
  NamedTensors before;
  for (const Port& global : globals)
    before.push_back({global.name, trainer.session().get_global(global.name)});
  EXPECT_REFUSED(
      trainer.step(kImages, tensor_of<std::int64_t>({0, 0, 0, 0, 0, 0, 0, 0, 0, 3}, {10})),
      "cross_entropy 'loss': label 3 is out of range for 3 classes");
  for (const auto& [name, tensor] : before)
    EXPECT_TRUE(has_same_bits(trainer.session().get_global(name), tensor)) << name;
}

TEST(Trainer, RefusesABatchThatWouldTrainOnNonsense) {
  Trainer classifier(network());
  EXPECT_REFUSED(classifier.step({{"x", Tensor::zeros(DType::kF32, {0, 2, 4, 4})}},
                                 Tensor::zeros(DType::kI64, {0})),
                 "the batch is empty");
  EXPECT_REFUSED(classifier.gradients(kImages, tensor_of(std::vector<int>(10, -1), {10})),
                 "label -1 is out of range");

  const Value x = input("x", "f32[1, 1, h, w]");
  Trainer filter({{x}, {{"y", conv(x, random_weight("k", {1, 1, 2, 2}))}}}, {.loss = "mse"});
  EXPECT_REFUSED(filter.step({{"x", Tensor::zeros(DType::kF32, {1, 1, 3, 4})}},
                             Tensor::zeros(DType::kF32, {1, 1, 3, 2})),
                 "(3 is not 2)");
}

TEST(Trainer, KeepsTheMomentsOfNarrowWeightsInF32) {
  const Value x = input("x", "f16[1]");
  const auto half = [](float value) {
    return convert(tensor_of<float>({value}, {1}), DType::kF16);
  };
  Trainer trainer({{x}, {{"y", x * weight("w", half(1))}}},
                  {.loss = "mse", .optimizer = Adam{.lr = 0.125}});
  trainer.step({{"x", half(0.01F)}}, half(0));  // The gradient's square is below every f16.
  EXPECT_EQ(doubles_of(trainer.parameters().get("w"))[0], 0.875);
}

TEST(Trainer, TrainsAScalarOnlyByItsNameAndNeverAStatistic) {
  const Value x = input("x", "f32[batch, 3]");
  const Value statistic = cast(random_weight("running", {3}, DType::kF16), DType::kF32);
  const Value y = batch_norm(x * random_weight("gain", {}), statistic, statistic,
                             random_weight("w", {3}), random_weight("b", {3}));
  EXPECT_THAT(names_of(Trainer({{x}, {{"y", y}}}).parameters()), ElementsAre("w", "b"));
  EXPECT_THAT(names_of(Trainer({{x}, {{"y", y}}}, {.trainable = {"gain"}}).parameters()),
              ElementsAre("gain"));
}

TEST(Trainer, ReadsBracketsInAPatternAsThemselvesIfItCan) {
  const Value x = input("x", "f32[batch, 3]");
  const Graph model{{x}, {{"y", x * random_weight("w[0].a", {3}) + random_weight("w0.a", {3})}}};
  const auto trained = [&](const char* pattern) {
    return names_of(Trainer(model, {.trainable = {pattern}}).parameters());
  };
  EXPECT_THAT(trained("w[0].a"), ElementsAre("w[0].a"));
  EXPECT_THAT(trained("w[0].*"), ElementsAre("w[0].a"));
  EXPECT_THAT(trained("w[01].?"), ElementsAre("w0.a"));
}

TEST(Gradients, PassAClipAtItsBounds) {
  const Value x = constant(tensor_of<float>({0, 1, 2, 3, 4}, {5}));
  const Graph graph{{}, {{"dx", grad(sum(clip(x, 1, 3)), {x})[0]}}};
  EXPECT_THAT(doubles_of(Session(compile(graph)).run({}).get("dx")), ElementsAre(0, 1, 1, 1, 0));
}

TEST(Trainer, RefusesWhatItCannotTrain) {
  const Value x = input("x", "f32[batch, 3]");
  EXPECT_REFUSED(Trainer({{x}, {{"y", relu(x)}}}), "no float weights");
  EXPECT_REFUSED(Trainer({{x}, {{"y", x * random_weight("w", {3}) + random_weight("w", {3})}}}),
                 "two weights are called 'w'");
  EXPECT_REFUSED(Trainer(network(), {.loss = "hinge"}), "there is no loss 'hinge'");
  EXPECT_REFUSED(Trainer(network(), {.optimizer = Adam{.beta1 = 1}}),
                 "beta1 must be from 0 up to 1");
  EXPECT_REFUSED(Trainer(network(), {.trainable = {"fc.*"}}),
                 "the pattern 'fc.*' matches no weight");
  EXPECT_REFUSED(Trainer(compile(network())), "not compiled for training");
  EXPECT_REFUSED(Trainer(network()).fit(kImages, random_tensor(DType::kI64, {9}, 0)),
                 "the target has 9 examples");
}

}  // namespace
}  // namespace spool::testing::trainer_test

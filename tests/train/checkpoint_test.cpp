// Runs that are cancelled, and checkpoints that are damaged or from a later release.
#include <gmock/gmock.h>

#include <fstream>

#include "compiler/pipeline.hpp"
#include "core/cancel.hpp"
#include "support/limits.hpp"
#include "support/refusal.hpp"
#include "support/scratch.hpp"
#include "support/tensors.hpp"
#include "train/names.hpp"
#include "train/trainer_state.hpp"

namespace spool::testing::checkpoint_test {
namespace {

const SessionOptions kOneThread{.threads = 1};

std::string contents(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

/// Lets so many polls pass, and cancels at all later ones.
class CancelAfter final : CancelScope {
 public:
  explicit CancelAfter(std::int64_t passed) : passed_(passed) {}

  std::int64_t polls = 0;

 private:
  bool is_cancelled() override { return ++polls > passed_; }

  std::int64_t passed_;
};

void expect_to_resume_from_any_cancel(const Tape& tape, const Shape& shape) {
  const SharedDataset data = make_dataset({{"x", random_tensor(DType::kF32, shape, 1)}},
                                          random_tensor(DType::kI64, {shape[0]}, 2));
  const ScratchDirectory folder;
  const FitOptions options{.epochs = 2,
                           .batch_size = 3,
                           .progress = false,
                           .validation = data,
                           .patience = 5,
                           .checkpoint = folder / "run.tape",
                           .resume = true};
  const std::int64_t polls = [&] {
    Trainer trainer(tape, kOneThread);
    CancelAfter never(INT64_MAX);
    trainer.fit(data, options);
    return never.polls;
  }();
  const std::string expected = contents(options.checkpoint);

  for (std::int64_t passed = 0; passed < polls; passed += 1 + polls / 24) {
    std::filesystem::remove(options.checkpoint);
    Trainer trainer(tape, kOneThread);
    {
      CancelAfter cancel(passed);
      ASSERT_THROW(trainer.fit(data, options), Cancelled) << passed;
    }
    if (trainer.steps() > 0) {
      Trainer loaded = Trainer::load(options.checkpoint, kOneThread);
      ASSERT_EQ(loaded.steps(), trainer.steps()) << passed;
      loaded.fit(data, options);
      ASSERT_TRUE(contents(options.checkpoint) == expected) << passed;
    }
    trainer.fit(data, options);
    ASSERT_TRUE(contents(options.checkpoint) == expected) << passed;
  }
}

TEST(CancelledRun, ResumesToTheSameBitsWithAccumulationAndDropout) {
  nn::manual_seed(0);
  nn::Sequential model;
  model.add<nn::Linear>(4, 8).add<nn::BatchNorm>(8).add<nn::Dropout>().add<nn::Linear>(8, 3);
  expect_to_resume_from_any_cancel(
      compile_training(model.trace(input("x", "f32[batch, 4]")), {.accumulate = 2}), {12, 4});
}

TEST(CancelledRun, ResumesToTheSameBitsIfItsStepLoops) {
  struct Reader : nn::Module {
    nn::GRU gru{this, "gru", 2, 4, {.batch_first = true}};
    nn::Linear out{this, "out", 4, 3};
    Value forward(const Value& x) const override { return out(mean(gru(x).output, 1)); }
  };
  nn::manual_seed(0);
  expect_to_resume_from_any_cancel(
      compile_training(Reader().trace(input("x", "f32[batch, time, 2]"))), {6, 5, 2});
}

/// Feature i of them all is i % 5, and the labels alternate.
SharedDataset counted_examples(std::int64_t count) {
  std::vector<float> features;
  std::vector<std::int64_t> labels;
  for (std::int64_t i = 0; i < 2 * count; ++i) features.push_back(static_cast<float>(i % 5));
  for (std::int64_t i = 0; i < count; ++i) labels.push_back(i % 2);
  return make_dataset({{"x", tensor_of(features, {count, 2})}}, tensor_of(labels, {count}));
}

Tape line_tape(const TrainOptions& options = {}) {
  nn::manual_seed(0);
  return compile_training(nn::Linear(nullptr, "out", 2, 2).trace(input("x", "f32[batch, 2]")),
                          options);
}

/// A run of 9 steps, which is cancelled after the fourth.
class Checkpoint : public ::testing::Test {
 protected:
  Checkpoint() {
    FitOptions cancelling = options;
    cancelling.on_step = [&](float) {
      if (first.steps() == 4) first.cancel();
    };
    EXPECT_THROW(first.fit(data, cancelling), Cancelled);
    program = train::program_of(Tape::load(options.checkpoint));
  }

  std::vector<Epoch> resume(const tape::Program& changed) const {
    return Trainer(make_tape(changed), kOneThread).fit(data, options);
  }

  tape::Program with(const char* key, const std::string& value) const {
    tape::Program changed = program;
    changed.metadata[key] = value;
    return changed;
  }

  /// Of two members with one name, the later counts.
  tape::Program with_member(const std::string& member) const {
    const std::string& run = program.metadata.at(train::kRunState);
    return with(train::kRunState, run.substr(0, run.size() - 1) + "," + member + "}");
  }

  const ScratchDirectory folder;
  const SharedDataset data = counted_examples(6);
  const FitOptions options{.epochs = 3,
                           .batch_size = 2,
                           .progress = false,
                           .validation = data,
                           .patience = 5,
                           .checkpoint = folder / "run.tape",
                           .resume = true};
  Trainer first{line_tape(), kOneThread};
  tape::Program program;
};

TEST_F(Checkpoint, IsWrittenByACancelWhichSparesLaterCalls) {
  EXPECT_EQ(Trainer::load(options.checkpoint).steps(), 4);
  EXPECT_EQ(first.fit(data, options).back().step, 9);
}

TEST_F(Checkpoint, MayHoldWhatALaterReleaseAdds) {
  tape::Program later = with_member(R"("mood": {"is": ["fine"]})");
  later.metadata["spool.training.novelty"] = "1";
  const double loss = resume(program).back().loss;
  EXPECT_EQ(resume(later).back().loss, loss);
  EXPECT_EQ(Tape::load(options.checkpoint).metadata().at("spool.training.novelty"), "1");
}

TEST_F(Checkpoint, IsRefusedIfItsRunCannotBe) {
  for (const std::string member :
       {R"("position": 7)", R"("position": -1)", R"("epochs": 1e300)", R"("patience": "2")",
        R"("batch_size": 18446744073709551615)", R"("has_ended": 0)", R"("best_epoch": 2)",
        R"("epoch_loss": 1e308)", R"("epoch_weight": 1e-320)", R"("point_steps": 1)",
        R"("steps_per_point": 9223372036854775807)", R"("curve": [[1]])", R"("history": {})"}) {
    const std::string key = member.substr(1, member.find('"', 1) - 1);
    EXPECT_REFUSED(resume(with_member(member)), "its '" + key + "' is missing or wrong");
  }
  EXPECT_REFUSED(resume(with_member(R"("history": [3])")), "its 'loss' is missing");
  EXPECT_REFUSED(resume(with(train::kRunState, "{")), "not a JSON object");
  const ScopedLimit limit("max_nesting", 8);
  EXPECT_REFUSED(resume(with(train::kRunState, std::string(9, '['))), "max_nesting is 8");
}

TEST_F(Checkpoint, IsRefusedIfItsPartsAreNotWhatTheyMustBe) {
  EXPECT_REFUSED(resume(with(train::kBatchesPerUpdate, "9223372036854775807")), "is damaged");
  EXPECT_REFUSED(resume(with(train::kBatchesPerUpdate, "2")), "no global 'optimizer.pending'");
  EXPECT_REFUSED(resume(with(train::kClassCount, "2x")), "is damaged: '2x'");

  tape::Program changed = program;
  changed.constants.back() = {changed.constants.back().name, {7}, Tensor::scalar(0.0F)};
  EXPECT_REFUSED(resume(changed), "fits no global");

  const auto with_global = [&](const char* name, const Tensor& value) {
    tape::Program other = program;
    *std::ranges::find(other.globals, name, &tape::Stored::name) = tape::Stored::of(name, value);
    return other;
  };
  EXPECT_REFUSED(resume(with_global(train::kStep, Tensor::scalar(std::int64_t{INT64_MAX}))),
                 "which no run reaches");
  EXPECT_REFUSED(resume(with_global(train::kSeed, Tensor::scalar(1.0F))),
                 "'optimizer.seed' is f32[], and must be one u64");
}

TEST(CheckpointOfAnotherTrainer, IsRefusedIfOnlyTheAccumulationDiffers) {
  const ScratchDirectory folder;
  const FitOptions options{.progress = false, .checkpoint = folder / "run.tape", .resume = true};
  Trainer(line_tape({.accumulate = 2})).fit(counted_examples(6), options);
  EXPECT_REFUSED(Trainer(line_tape({.accumulate = 3})).fit(counted_examples(6), options),
                 "with other settings");
}

// If this changes, no run that is in a file can be resumed.
TEST(FingerprintOfData, IsTheSameInEveryRelease) {
  Trainer trainer(line_tape());
  trainer.fit(counted_examples(9000), {.epochs = 0, .progress = false});
  EXPECT_THAT(trainer.metadata().at(train::kRunState),
              ::testing::HasSubstr(R"("data":7436910378072009567,)"));
}

}  // namespace
}  // namespace spool::testing::checkpoint_test

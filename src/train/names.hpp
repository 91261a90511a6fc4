// What a training tape calls its parts. docs/training.md specifies them, and checkpoints are kept
// for years, so none may change its meaning.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace spool::train {

// Functions, besides "step", "gradients", "predict" and "parameters".
inline constexpr const char* kAccumulate = "accumulate";       ///< As "step", without the update.
inline constexpr const char* kStepTogether = "step_together";  ///< As "step", on every rank.
inline constexpr const char* kEvaluate = "evaluate";
/// () -> every float weight of the model, frozen ones too, in its own layout, adapters merged.
inline constexpr const char* kWeights = "weights";
/// () -> u8[n], the ONNX skeleton that those fill. A tape without it has `kWhyNoSource`.
inline constexpr const char* kSource = "source";

// Globals. Those that are not the model's own begin with `kOptimizerPrefix`, or count random calls.
inline constexpr const char* kOptimizerPrefix = "optimizer.";
inline constexpr const char* kLearningRate = "optimizer.lr";   ///< f32.
inline constexpr const char* kLastRate = "optimizer.last_lr";  ///< f32: after a schedule.
inline constexpr const char* kStep = "optimizer.step";         ///< i64: the updates made.
inline constexpr const char* kSeed = "optimizer.seed";         ///< u64.
inline constexpr const char* kPending = "optimizer.pending";   ///< i64: batches accumulated.
inline constexpr const char* kScheduleStart = "optimizer.schedule_start";  ///< i64.
inline constexpr const char* kScheduleSteps = "optimizer.schedule_steps";  ///< i64: 0 if not known.

/// Before a global's name: a constant of a checkpoint, which holds it as it was in the best epoch.
inline constexpr const char* kBestPrefix = "spool.training.best.";

// Metadata. What begins with `kTrainingPrefix` is left out of an export.
/// For a loss of classes: "softmax", "sigmoid" or "none", whichever makes probabilities of the
/// output.
inline constexpr const char* kActivation = "spool.activation";
inline constexpr const char* kTrainingPrefix = "spool.training.";
inline constexpr const char* kLossName = "spool.training.loss";  ///< Or "custom".
inline constexpr const char* kClassCount = "spool.training.class_count";
inline constexpr const char* kIgnoredLabel = "spool.training.ignore_index";
inline constexpr const char* kBatchesPerUpdate = "spool.training.accumulate";
/// There if the schedule needs a length that was left to `fit`.
inline constexpr const char* kOpenSchedule = "spool.training.open_schedule";
inline constexpr const char* kRunState = "spool.training.run";  ///< JSON: how far `fit` has got.
inline constexpr const char* kSettingPrefix = "spool.training.setting.";
/// The learning rate that the trainer had when it took up the run.
inline constexpr const char* kFirstRate = "spool.training.first_learning_rate";
inline constexpr const char* kModelDigest = "spool.training.model_digest";  ///< Of the ONNX file.
/// "onnx" if the model was imported, and "graph" if `write_skeleton` made the source.
inline constexpr const char* kOrigin = "spool.training.origin";
inline constexpr const char* kWhyNoSource = "spool.training.why_no_source";
/// There if an ONNX model has a fixed size of batch that could not be freed.
inline constexpr const char* kWhyFixedBatch = "spool.training.why_fixed_batch";
/// How many `TrainOptions::functions` there are, if any. They are the tape's last functions.
inline constexpr const char* kFurtherFunctions = "spool.training.functions";

inline constexpr std::int64_t kMostBatchesPerUpdate = INT32_MAX;

/// 0 if there is none. Refuses anything but a whole number in that range.
std::int64_t number_in(const std::map<std::string, std::string>& metadata, const char* key,
                       std::int64_t least = 0, std::int64_t most = INT64_MAX);

}  // namespace spool::train

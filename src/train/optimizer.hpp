#pragma once

#include <spool/train.hpp>

namespace spool::train {

// The globals that every training tape has, besides the weights and their moments.
inline constexpr const char* kLearningRate = "optimizer.lr";  ///< f32.
inline constexpr const char* kStep = "optimizer.step";        ///< i64: the steps taken.
inline constexpr const char* kSeed = "optimizer.seed";        ///< u64: of the order of examples.

/// The assignments of one step: to the weights, which are globals, and to the optimiser's own
/// state. Refuses settings that are out of range.
std::vector<NamedValue> optimizer_updates(const Optimizer& optimizer, const Values& weights,
                                          const Values& gradients);

}  // namespace spool::train

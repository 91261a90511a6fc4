#pragma once

#include <spool/training_tape.hpp>

namespace spool::train {

/// Refuses settings of the optimiser, the schedule, clipping and accumulation that are out of
/// range.
void check_settings(const TrainOptions& options);

/// Whether the schedule depends on a number of steps that it was not given.
bool is_open(const Schedule& schedule);

/// The type of a weight's state and arithmetic, which is never narrower than f32: a squared
/// gradient underflows in f16.
inline DType wide_type(const Value& x) {
  return x.dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
}

/// The global that holds this kind of state for a weight. It starts as zeros.
Value optimizer_state(std::string_view kind, const Value& weight);

struct Update {
  /// To the weights, which are globals, and to the optimiser's own state.
  std::vector<NamedValue> assignments;
  Value is_made;  ///< A bool[]. If it is false, they change nothing.
};

/// Clips the gradients, and steps at the scheduled rate, unless `is_sound` is false or a norm that
/// is clipped is not finite. The last weight comes first, as it does in the backward pass.
Update update(const TrainOptions& options, const Values& weights, Values gradients,
              const Value& is_sound);

}  // namespace spool::train

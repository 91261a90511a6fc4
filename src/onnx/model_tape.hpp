#pragma once

#include <spool/model_session.hpp>

namespace spool::onnx {

/// The tape that a call of "predict" would run, which becomes the session's `tape()`. Nothing is
/// run. The inputs get their names, and lose those that the tape has as constants.
Tape tape_for(ModelSession& session, NamedTensors& inputs);

}  // namespace spool::onnx

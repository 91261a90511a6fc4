#pragma once

#include "onnx/operator.hpp"

namespace spool::onnx {

/// `ops::inverse_rms` over the axes from `axis` on.
Value inverse_rms(const Value& x, std::int64_t axis, double epsilon);
/// x times that, in x's own type.
Value rms_normalize(const Value& x, std::int64_t axis, double epsilon);

/// ONNX's LayerNormalization over the axes from `axis` on, in x's type. `scale` and `bias`
/// broadcast to x, and `bias` may be no value.
Value layer_normalize(const Value& x, const Value& scale, const Value& bias, std::int64_t axis,
                      double epsilon);

}  // namespace spool::onnx

#pragma once

#include "onnx/operator.hpp"

namespace spool::onnx {

/// ONNX's ConvInteger, by the attributes of the node: exact, in i32. Either zero point may be no
/// value, and that of the weights may have one element for each filter.
Value integer_conv(Call& c, const Value& x, const Value& weights, const Value& x_zero,
                   const Value& weights_zero);

}  // namespace spool::onnx

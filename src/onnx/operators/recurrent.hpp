#pragma once

#include "onnx/operator.hpp"

namespace spool::onnx {

/// x times one direction of the weights that are input `number`, giving `width` columns.
using Projection = Value (*)(const Call& c, const Value& x, std::size_t number,
                             std::int64_t direction, const Size& width);

/// ONNX's LSTM, for weights that are stored in any way.
Values lstm(Call& c, Projection project);

}  // namespace spool::onnx

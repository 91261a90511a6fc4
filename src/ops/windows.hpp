#pragma once

#include <spool/ops.hpp>

namespace spool::ops {

/// What takes the gradient of a `conv`'s result to that of its image, plus an optional bias. x is
/// [batch, channel, space...] and `weights` are [channel, out / groups, space...]. The padding is
/// cut off the result; a negative amount after it makes the result longer.
Value conv_transpose(const Value& x, const Value& weights, const Value& bias,
                     const WindowOptions& window = {}, std::int64_t groups = 1);

}  // namespace spool::ops

#pragma once

#include "graph/node.hpp"

namespace spool {

/// Whether a bias of scores [..., query, key] is -inf just where attention's "causal" would hide a
/// key, however that is spelled with positions. If so, gives the bias of the other keys, which is
/// no value if it is 0.
std::optional<Value> without_causal_mask(const Value& bias, const Sizes& scores);

}  // namespace spool

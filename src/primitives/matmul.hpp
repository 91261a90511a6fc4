#pragma once

#include "primitives/primitive.hpp"

namespace spool::primitives {

/// Constant weights [..., N] are stored as panels [ceil(N / 16), ..., 16], padded with zeros, which
/// every SIMD width reads in place. The attribute "packed" then gives N.
inline constexpr std::int64_t kPanel = 16;

/// The type that input `input` would have if it were not packed.
Type unpacked_type(const Infer& op, std::size_t input);

}  // namespace spool::primitives

// Random numbers without state: each is a hash of a key and its position, and so is the same on any
// device and for any threads.
#pragma once

#include <spool/ops.hpp>

namespace spool::ops {

/// The key, u32[], that follows from a seed and any integers of rank 0.
Value random_key(std::uint32_t seed, const Values& counters);

/// f32, from 0 up to 1.
Value random_uniform(const Value& key, const Sizes& sizes);
/// f32, of mean 0 and variance 1.
Value random_normal(const Value& key, const Sizes& sizes);

/// x times `factors`, except in the "predict" of a training tape, where it is x.
Value dropout(const Value& x, const Value& factors);

}  // namespace spool::ops

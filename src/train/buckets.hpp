// The graph that sums over ranks, and its imports. docs/distributed.md describes them.
#pragma once

#include <spool/graph.hpp>

#include <string>
#include <string_view>

namespace spool::train {

inline constexpr std::string_view kStart = "all_reduce_start";
inline constexpr std::string_view kWait = "all_reduce_wait";

/// An import has one signature, so f64 has a pair of its own.
inline std::string import_name(std::string_view name, DType dtype) {
  return std::string(name) + (dtype == DType::kF64 ? "_f64" : "");
}

/// Each value summed over all ranks, which get the same bits. The values are floats of constant
/// sizes, in the order in which they are computed. They travel in buckets, each of which starts as
/// soon as it is full, through the imports `kStart` and `kWait`. Needs a trace.
Values sum_over_ranks(const Values& values);

}  // namespace spool::train

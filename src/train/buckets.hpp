// The imports through which `sum_over_ranks` sends its buckets. docs/distributed.md describes them.
#pragma once

#include <spool/dtype.hpp>

#include <string>
#include <string_view>

namespace spool::train {

inline constexpr std::string_view kStart = "all_reduce_start";
inline constexpr std::string_view kWait = "all_reduce_wait";

/// An import has one signature, so f64 has a pair of its own.
inline std::string import_name(std::string_view name, DType dtype) {
  return std::string(name) + (dtype == DType::kF64 ? "_f64" : "");
}

}  // namespace spool::train

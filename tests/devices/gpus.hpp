#pragma once

#include <spool/spool.hpp>

#include <algorithm>

namespace spool::testing {

/// Without an adapter their tests fail, and say what to install. A card for CUDA is not required.
inline std::vector<std::string> gpu_devices() {
  std::vector<std::string> names{"webgpu"};
  if (std::ranges::count(devices(), "cuda") > 0) names.emplace_back("cuda");
  return names;
}

}  // namespace spool::testing

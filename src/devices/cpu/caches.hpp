#pragma once

#include <cstdint>

namespace spool::cpu {

/// How many floats one core's data caches hold. Blocking follows them, and no result does.
struct Caches {
  std::int64_t first;
  std::int64_t second;
};

const Caches& caches();

}  // namespace spool::cpu

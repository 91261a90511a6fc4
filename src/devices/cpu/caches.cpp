#include "devices/cpu/caches.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>

namespace spool::cpu {
namespace {

/// In bytes, from the C library, or else from Linux's list of a core's caches; or 0.
std::int64_t reported(int name, int index) {
  if (const std::int64_t bytes = ::sysconf(name); bytes > 0) return bytes;
  std::int64_t kibibytes = 0;
  std::ifstream("/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index) + "/size") >>
      kibibytes;
  return kibibytes << 10;
}

/// A virtual machine may report anything, and a large second cache is shared by several cores.
std::int64_t floats(std::int64_t bytes, std::int64_t usual) {
  return (bytes > 0 ? std::clamp(bytes, usual / 2, 4 * usual) : usual) / 4;
}

}  // namespace

const Caches& caches() {
  static const Caches kFound{floats(reported(_SC_LEVEL1_DCACHE_SIZE, 0), 32 << 10),
                             floats(reported(_SC_LEVEL2_CACHE_SIZE, 2), 512 << 10)};
  return kFound;
}

}  // namespace spool::cpu

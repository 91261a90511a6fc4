#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <thread>

#include "devices/cpu/thread_pool.hpp"

namespace spool::cpu {
namespace {

/// The container's quota in cores, under either version of cgroups; 0 if it has none.
double quota() {
  double runtime = 0;
  double period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> runtime >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> runtime;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return runtime > 0 && period > 0 ? runtime / period : 0;
}

}  // namespace

std::size_t usable_cores() {
  std::size_t cores = std::thread::hardware_concurrency();
#ifdef CPU_COUNT
  if (cpu_set_t allowed; ::sched_getaffinity(0, sizeof(allowed), &allowed) == 0) {
    cores = static_cast<std::size_t>(CPU_COUNT(&allowed));
  }
#endif
  if (const double limit = quota(); limit > 0)
    cores = std::min(cores, static_cast<std::size_t>(std::ceil(limit)));
  return std::max<std::size_t>(cores, 1);
}

}  // namespace spool::cpu

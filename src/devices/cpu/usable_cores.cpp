#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <thread>

#include "core/job.hpp"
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

/// The cores on which a process may run; 0 stands for this one.
std::size_t allowed_cores([[maybe_unused]] pid_t process) {
#ifdef CPU_COUNT
  if (cpu_set_t allowed; ::sched_getaffinity(process, sizeof(allowed), &allowed) == 0)
    return static_cast<std::size_t>(CPU_COUNT(&allowed));
#endif
  return std::thread::hardware_concurrency();
}

}  // namespace

std::size_t usable_cores() {
  std::size_t cores = allowed_cores(0);
  // The ranks on a host share what it has, which is what its first process may use. A launcher may
  // have bound each to its share, to a whole socket, or not at all.
  const std::size_t ranks = Job::current().on_this_host;
  if (ranks > 1) cores = std::min(cores, std::max(cores, allowed_cores(1)) / ranks);
  if (const double limit = quota(); limit > 0)
    cores = std::min(cores, static_cast<std::size_t>(std::ceil(limit)) / ranks);
  return std::max<std::size_t>(cores, 1);
}

}  // namespace spool::cpu

#include "core/resources.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <thread>

#include "core/job.hpp"

namespace spool {
namespace {

/// The file's first number, divided by its second if it has one. "max" and -1 mean no limit.
std::optional<double> read_ratio(const std::string& file) {
  std::ifstream numbers(file);
  double first = 0;
  if (!(numbers >> first) || first <= 0) return std::nullopt;
  double second = 0;
  return numbers >> second && second > 0 ? first / second : first;
}

void tighten(std::optional<double>& limit, std::optional<double> other) {
  if (other && (!limit || *other < *limit)) limit = other;
}

void tighten(Quota& quota, const std::string& group) {
  tighten(quota.cores, read_ratio(group + "/cpu.max"));
  if (const std::optional<double> runtime = read_ratio(group + "/cpu.cfs_quota_us")) {
    if (const std::optional<double> period = read_ratio(group + "/cpu.cfs_period_us"))
      tighten(quota.cores, *runtime / *period);
  }
  tighten(quota.bytes, read_ratio(group + "/memory.max"));
  tighten(quota.bytes, read_ratio(group + "/memory.limit_in_bytes"));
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

Quota Quota::read(const std::string& root) {
  Quota quota;
  std::ifstream groups(root + "/proc/self/cgroup");
  // A line is "4:cpu,cpuacct:/a/b", or in version 2 "0::/a/b". A container may see its own group at
  // the top, whatever the line says.
  for (std::string number, controllers, name; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, name);) {
    const std::string listed = "," + controllers + ",";
    if (!controllers.empty() && listed.find(",cpu,") == std::string::npos &&
        listed.find(",memory,") == std::string::npos)
      continue;
    if (!name.ends_with('/')) name += '/';
    for (std::size_t end = 0; (end = name.find('/', end)) != std::string::npos; ++end)
      tighten(quota, root + "/sys/fs/cgroup/" + controllers + name.substr(0, end));
  }
  return quota;
}

std::size_t usable_cores() {
  std::size_t cores = allowed_cores(0);
  // The ranks on a host share what it has, which is what its first process may use. A launcher may
  // have bound each to its share, to a whole socket, or not at all.
  const std::size_t ranks = Job::current().on_this_host;
  if (ranks > 1) cores = std::min(cores, std::max(cores, allowed_cores(1)) / ranks);
  if (const std::optional<double> quota = Quota::read().cores)
    cores = std::min(cores, static_cast<std::size_t>(std::ceil(*quota)) / ranks);
  return std::max<std::size_t>(cores, 1);
}

std::size_t usable_memory() {
  static const auto bytes = [] {
    const double ram = static_cast<double>(::sysconf(_SC_PHYS_PAGES)) *
                       static_cast<double>(::sysconf(_SC_PAGESIZE));
    return static_cast<std::size_t>(std::min(ram, Quota::read().bytes.value_or(ram)));
  }();
  return bytes;
}

}  // namespace spool

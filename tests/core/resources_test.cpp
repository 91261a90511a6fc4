#include "core/resources.hpp"

#include <gtest/gtest.h>

#include <fstream>
#include <map>

#include "support/scratch.hpp"

namespace spool::testing {
namespace {

TEST(Quota, IsTheTightestOfTheProcessesGroups) {
  const struct {
    const char* what;
    const char* groups;
    std::map<std::string, std::string> files;
    Quota expected;
  } rows[] = {
      {"no limit", "0::/\n", {{"cpu.max", "max 100000"}, {"memory.max", "max"}}, {}},
      {"a container",
       "0::/\n",
       {{"cpu.max", "150000 100000"}, {"memory.max", "4096"}},
       {1.5, 4096}},
      {"a service in a slice",
       "0::/a.slice/b.service\n",
       {{"a.slice/cpu.max", "200000 100000"},
        {"a.slice/memory.max", "8192"},
        {"a.slice/b.service/cpu.max", "400000 100000"},
        {"a.slice/b.service/memory.max", "1024"},
        {"a.slice/other/cpu.max", "1000 100000"}},
       {2, 1024}},
      {"a container of version 1, which sees its own group at the top",
       "5:memory:/docker/1f\n4:cpu,cpuacct:/docker/1f\n3:cpuset:/\n",
       {{"cpu,cpuacct/cpu.cfs_quota_us", "50000"},
        {"cpu,cpuacct/cpu.cfs_period_us", "100000"},
        {"memory/memory.limit_in_bytes", "2048"}},
       {0.5, 2048}},
      {"no limit in version 1",
       "4:cpu:/\n",
       {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}},
       {}},
  };
  for (const auto& row : rows) {
    const ScratchDirectory root;
    const auto write = [&](const std::string& name, const std::string& text) {
      create_directories((root / name).parent_path());
      std::ofstream(root / name) << text << '\n';
    };
    write("proc/self/cgroup", row.groups);
    for (const auto& [name, text] : row.files) write("sys/fs/cgroup/" + name, text);
    const Quota quota = Quota::read(root.path());
    EXPECT_EQ(quota.cores, row.expected.cores) << row.what;
    EXPECT_EQ(quota.bytes, row.expected.bytes) << row.what;
  }
}

}  // namespace
}  // namespace spool::testing

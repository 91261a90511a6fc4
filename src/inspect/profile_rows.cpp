#include "inspect/profile_rows.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include "core/text.hpp"
#include "primitives/backward.hpp"

namespace spool {
namespace {

/// A name and a detail.
using Key = std::pair<std::string, std::string>;

void add_up(const Profile& profile, ProfileRow& row) {
  std::map<std::string_view, double> by_primitive;
  for (const std::size_t number : row.sites) {
    const LaunchSite& site = profile.sites[number];
    const auto [launches, seconds] = profile.tallies[number];
    row.launches += launches;
    row.seconds += seconds;
    row.work.flops += launches * site.work.flops;
    row.work.bytes += launches * site.work.bytes;
    by_primitive[site.primitive] += seconds;
  }
  row.primitive = std::ranges::max_element(by_primitive, {}, [](const auto& entry) {
                    return entry.second;
                  })->first;
}

std::vector<ProfileRow> group(const Profile& profile, Key (*key_of)(const LaunchSite&)) {
  std::vector<ProfileRow> rows;
  std::map<Key, std::size_t> positions;
  for (std::size_t site = 0; site < profile.sites.size(); ++site) {
    if (profile.tallies[site].launches == 0) continue;
    const auto [entry, is_new] = positions.try_emplace(key_of(profile.sites[site]), rows.size());
    if (is_new) rows.push_back({entry->first.first, entry->first.second});
    rows[entry->second].sites.push_back(site);
  }
  for (ProfileRow& row : rows) add_up(profile, row);
  std::ranges::stable_sort(rows, std::greater(), &ProfileRow::seconds);
  return rows;
}

/// Each once, in the order of the launches.
std::vector<std::string> nodes_in(const Profile& profile, const ProfileRow& row) {
  std::vector<std::string> nodes;
  std::set<std::string_view> seen{""};
  for (const std::size_t site : row.sites) {
    for (const std::string& node : profile.sites[site].nodes) {
      if (seen.insert(node).second) nodes.push_back(node);
    }
  }
  return nodes;
}

/// A lone kernel with its shapes, or else the names of them all.
std::string kernels_in(const Profile& profile, const ProfileRow& row) {
  const LaunchSite& first = profile.sites[row.sites[0]];
  if (row.sites.size() == 1) return first.kernel + " " + first.shapes;
  std::set<std::string_view> kernels;
  for (const std::size_t site : row.sites) kernels.insert(profile.sites[site].kernel);
  return join(kernels, std::identity(), "; ");
}

}  // namespace

double ProfileRow::per_nanosecond(double amount) const {
  return seconds > 0 ? 1e-9 * amount / seconds : std::numeric_limits<double>::quiet_NaN();
}

ProfileTables::ProfileTables(const Profile& profile)
    : primitives(group(profile, [](const LaunchSite& site) { return Key(site.primitive, ""); })),
      kernels(group(profile, [](const LaunchSite& site) { return Key(site.kernel, site.shapes); })),
      nodes(group(profile, [](const LaunchSite& site) { return Key(site.nodes[0], ""); })) {
  for (ProfileRow& row : group(profile, [](const LaunchSite&) { return Key(); }))
    total = std::move(row);
  for (ProfileRow& row : kernels) row.nodes = nodes_in(profile, row);
  for (ProfileRow& row : nodes) {
    row.nodes = nodes_in(profile, row);
    std::erase(row.nodes, row.name);
    row.detail = kernels_in(profile, row);
    if (is_backward(row.name)) backward_seconds += row.seconds;
    if (row.name.empty()) row.name = "(no node)";
  }
}

}  // namespace spool

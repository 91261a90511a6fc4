#include "inspect/profile_files.hpp"

#include <nlohmann/json.hpp>

#include <cmath>

#include "core/error.hpp"
#include "core/text.hpp"
#include "inspect/profile_rows.hpp"

namespace spool {
namespace {

using Json = nlohmann::ordered_json;

/// The folder profile_page, as one text.
constexpr std::string_view kPage =
#include "profile_page.inc"
    ;

std::string dump(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

Json figures(const ProfileRow& row, const Peaks& peaks) {
  return {{"ms", 1e3 * row.seconds},
          {"calls", row.launches},
          {"flops", row.work.flops},
          {"bytes", row.work.bytes},
          {"gflops", row.gflops()},
          {"gbps", row.gbps()},
          {"of_peak", row.of_peak(peaks)},
          {"bound", row.is_memory_bound(peaks) ? "memory" : "compute"}};
}

Json report(const Profile& profile, const ProfileTables& tables) {
  const auto table = [&](const std::vector<ProfileRow>& rows) {
    Json all = Json::array();
    for (const ProfileRow& row : rows) {
      all.push_back({{"name", row.name},
                     {"detail", row.detail},
                     {"primitive", row.primitive},
                     {"nodes", row.nodes},
                     {"share", row.seconds / tables.total.seconds}});
      all.back().update(figures(row, profile.peaks));
    }
    return all;
  };
  Json inputs = Json::array();
  for (const auto& [name, tensor] : profile.inputs) {
    inputs.push_back(
        {{"name", name}, {"dtype", to_string(tensor.dtype())}, {"shape", tensor.shape()}});
  }
  return {{"model", profile.options.model},
          {"function", profile.options.function},
          {"device", profile.options.session.device},
          {"hardware", profile.peaks.hardware},
          {"inputs", inputs},
          {"calls", profile.options.calls},
          {"call_ms", 1e3 * profile.plain_seconds},
          {"kernel_share", tables.total.seconds / profile.plain_seconds},
          {"backward_ms", 1e3 * tables.backward_seconds},
          {"weight_bytes", profile.weight_bytes},
          {"peak_tensor_bytes", profile.example.peak_bytes},
          {"peaks", {{"gflops", 1e-9 * profile.peaks.flops}, {"gbps", 1e-9 * profile.peaks.bytes}}},
          {"notes", profile.notes},
          {"total", figures(tables.total, profile.peaks)},
          {"primitives", table(tables.primitives)},
          {"kernels", table(tables.kernels)},
          {"nodes", table(tables.nodes)}};
}

Json to_json(const LaunchSite& site) {
  return {{"primitive", site.primitive}, {"kernel", site.kernel},    {"shapes", site.shapes},
          {"nodes", site.nodes},         {"flops", site.work.flops}, {"bytes", site.work.bytes}};
}

/// To a nanosecond.
double microseconds(double seconds) { return std::round(1e9 * seconds) / 1e3; }

}  // namespace

Json profile_json(const Profile& profile) { return report(profile, ProfileTables(profile)); }

std::string profile_trace(const Profile& profile) {
  std::vector<std::string> events;
  const auto add = [&](const char* phase, const std::string& name, double seconds, Json rest) {
    rest.update({{"ph", phase}, {"name", name}, {"ts", microseconds(seconds)}, {"pid", 1}});
    events.push_back(dump(rest));
  };
  enum Track : std::uint8_t { kHost = 1, kDevice };
  const ProfileOptions& options = profile.options;
  add("M", "process_name", 0, {{"tid", kHost}, {"args", {{"name", options.model}}}});
  add("M", "thread_name", 0, {{"tid", kHost}, {"args", {{"name", "call"}}}});
  add("M", "thread_name", 0, {{"tid", kDevice}, {"args", {{"name", options.session.device}}}});
  add("X", options.function, 0,
      {{"tid", kHost}, {"cat", "call"}, {"dur", microseconds(profile.example.seconds)}});

  for (const TimedLaunch& launch : profile.example.timeline) {
    const LaunchSite& site = profile.sites[launch.site];
    // Perfetto drops a slice that rounding has made overlap the next.
    const double duration = microseconds(std::max(launch.seconds - 3e-9, 0.0));
    add("X", site.nodes[0].empty() ? site.kernel : site.nodes[0], launch.start,
        {{"tid", kDevice}, {"cat", site.primitive}, {"dur", duration}, {"args", to_json(site)}});
    add("C", "memory", launch.start, {{"args", {{"bytes", launch.live_bytes}}}});
  }
  return fmt::format("{{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n{}\n]}}\n",
                     join(events, std::identity(), ",\n"));
}

std::string profile_page(const Profile& profile) {
  const ProfileTables tables(profile);
  Json data = report(profile, tables);
  const auto add_sites = [&](const char* name, const std::vector<ProfileRow>& rows) {
    for (std::size_t i = 0; i < rows.size(); ++i) data[name][i]["sites"] = rows[i].sites;
  };
  add_sites("primitives", tables.primitives);
  add_sites("kernels", tables.kernels);
  add_sites("nodes", tables.nodes);
  Json sites = Json::array();
  for (const LaunchSite& site : profile.sites) sites.push_back(to_json(site));
  Json timeline = Json::array();
  for (const auto& [site, start, seconds, live_bytes] : profile.example.timeline)
    timeline.push_back({site, microseconds(start), microseconds(seconds), live_bytes});
  data["sites"] = std::move(sites);
  data["timeline"] = std::move(timeline);
  data["timeline_ms"] = 1e3 * profile.example.seconds;

  constexpr std::string_view kPlace = "\"PROFILE\"";
  const std::size_t place = kPage.find(kPlace);
  std::string page(kPage.substr(0, place));
  // Without a '<', no name can end the script that holds it, or begin a comment there.
  for (const char letter : dump(data)) page += letter == '<' ? "\\u003c" : std::string(1, letter);
  return page.append(kPage.substr(place + kPlace.size()));
}

}  // namespace spool

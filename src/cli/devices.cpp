#include "cli/report.hpp"
#include "core/error.hpp"
#include "devices/gpu/driver.hpp"
#include "devices/registry.hpp"

namespace spool::cli {
namespace {

Json present(const std::string& name, const gpu::Adapter& adapter) {
  return {{"device", name},
          {"present", true},
          {"name", adapter.name},
          {"details", adapter.details},
          {"software", adapter.is_software}};
}

Json find_devices() {
  Json all = Json::array({present("cpu", {"this processor", "vectorised, on all its cores"}),
                          present("reference", {"this processor", "plain loops, for checking"})});
  for (const gpu::Backend* backend : gpu_backends()) {
    const std::string name(backend->name);
    try {
      const std::vector<gpu::Adapter> adapters = backend->adapters();
      for (std::size_t i = 0; i < adapters.size(); ++i)
        all.push_back(present(i == 0 ? name : fmt::format("{}:{}", name, i), adapters[i]));
    } catch (const Error& error) {
      all.push_back({{"device", name}, {"present", false}, {"why", error.what()}});
    }
  }
  return all;
}

struct Devices {
  bool json = false;

  Options options() { return {json_option(json)}; }

  void run() const {
    const Json devices = find_devices();
    if (json) return print_json({{"devices", devices}});
    Table rows;
    for (const Json& device : devices) {
      const auto text = [&](const char* key) { return device.at(key).get<std::string>(); };
      rows.push_back({text("device"), device.contains("why")
                                          ? "absent: " + text("why")
                                          : fmt::format("{} ({})", text("name"), text("details"))});
    }
    print_table(std::move(rows));
  }
};

}  // namespace

Command devices_command() {
  return make_command<Devices>("devices", "List the devices, and say why any is absent");
}

}  // namespace spool::cli

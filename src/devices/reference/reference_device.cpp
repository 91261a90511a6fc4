#include "devices/reference/reference_device.hpp"

#include "devices/host/host_device.hpp"

namespace spool::reference {
namespace {

class ReferenceDevice final : public host::HostDevice {
 public:
  std::unique_ptr<Plan> plan(Run run) override {
    std::vector<host::Step> steps;
    for (RunLaunch& launch : run.launches) {
      host::Body body = host::reference_body(launch, run.slots);
      steps.push_back({{std::move(launch)}, std::move(body)});
    }
    return host::make_plan(run.slots, std::move(steps));
  }
};

}  // namespace

std::unique_ptr<Device> open() { return std::make_unique<ReferenceDevice>(); }

}  // namespace spool::reference

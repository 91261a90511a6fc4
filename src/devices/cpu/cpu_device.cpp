#include "devices/cpu/cpu_device.hpp"

#include "core/resources.hpp"
#include "devices/cpu/bands.hpp"
#include "devices/cpu/chaining.hpp"
#include "devices/cpu/joins.hpp"
#include "devices/cpu/picked_rows.hpp"
#include "devices/cpu/planning.hpp"
#include "devices/cpu/sparse_gradients.hpp"
#include "devices/work.hpp"

namespace spool::cpu {
namespace {

/// Far beyond any real launch, but a broadcast can ask for it. Below it, planners may multiply any
/// of a launch's sizes, and a small cost, without overflow.
void refuse_endless_launches(const Run& run) {
  constexpr double kMostOperations = 0x1p53;
  for (const RunLaunch& launch : run.launches) {
    if (const double operations = operations_of(launch, run.slots); operations > kMostOperations) {
      fail("{}: it would take {:.1e} operations, and a launch on the CPU may have 2^53",
           describe(launch.kernel->primitive->name, launch.kernel->source), operations);
    }
  }
}

class CpuDevice final : public host::HostDevice {
 public:
  explicit CpuDevice(std::size_t threads)
      : pool_(ThreadPool::shared(threads)),
        engine_{*pool_, derived_},
        alone_{one_thread_, derived_} {}

  std::unique_ptr<Plan> plan(Run run) override {
    refuse_endless_launches(run);
    std::vector<std::size_t> order = close_ranks(run, pool_->threads());
    Joins joins(run);
    SparseGradients sparse(run);
    const std::vector<Chain> chains = choose_chains(
        run, pool_->threads(), [&](const RunLaunch& launch) { return !joins.writes(launch); });
    std::vector<host::Step> steps;
    auto chain = chains.begin();
    for (std::size_t at = 0; at < run.launches.size(); at += steps.back().launches) {
      RunLaunch& launch = run.launches[at];
      if (chain != chains.end() && chain->begin() == at) {
        steps.push_back(plan_bands(engine_, alone_, *chain++, run.slots));
      } else if (joins.writes(launch)) {
        joins.add_steps(engine_, run.slots, steps, std::move(launch));
      } else if (sparse.takes(launch)) {
        sparse.add_steps(engine_, run.slots, steps, std::move(launch));
      } else {
        add_launch(engine_, run.slots, steps, std::move(launch));
      }
    }
    read_picked_rows_in_place(run.slots, steps);
    return host::make_plan(run.slots, std::move(steps), std::move(order));
  }

 private:
  std::shared_ptr<ThreadPool> pool_;
  ThreadPool one_thread_{1};
  DerivedWeights derived_;
  Engine engine_;
  Engine alone_;
};

}  // namespace

std::unique_ptr<Device> open(std::size_t threads) {
  return std::make_unique<CpuDevice>(threads != 0 ? threads : usable_cores());
}

}  // namespace spool::cpu

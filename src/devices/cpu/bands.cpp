#include "devices/cpu/bands.hpp"

#include <map>
#include <mutex>

#include "devices/cpu/product.hpp"
#include "devices/cpu/thread_scratch.hpp"

namespace spool::cpu {
namespace {

using Role = Slot::Role;

/// A band's launches as a run. Its ports are the step's inputs and then its results.
struct BandRun {
  BandRun(const Chain& chain, std::int64_t number, const std::vector<Slot>& slots) {
    Chain::Piece piece =
        chain.piece(chain.bands()[static_cast<std::size_t>(number)]).value_or(Chain::Piece());
    run.launches = std::move(piece.launches);
    std::map<std::size_t, std::pair<std::size_t, std::int64_t>>
        made;  // The new slot, and its start.
    for (std::size_t at = 0; at < run.launches.size(); ++at) {
      const auto& [images, rows] = piece.results[at];
      for (std::size_t& result : run.launches[at].results) {
        Shape shape = slots[result].shape;
        std::int64_t start = number * element_count(shape);  // Each band has a sum of its own.
        if (!chain.is_sum(at)) {
          start = (images.begin * shape[1] + rows.begin) * View::dense(shape).strides[1];
          shape = with(with(shape, 0, images.size()), 1, rows.size());
        }
        made[std::exchange(result, run.slots.size())] = {run.slots.size(), start};
        run.slots.push_back({Role::kTemporary, DType::kF32, shape});
      }
    }
    for (std::size_t at = 0; at < run.launches.size(); ++at) {
      for (std::size_t input = 0; input < run.launches[at].inputs.size(); ++input) {
        auto& [slot, view] = run.launches[at].inputs[input];
        if (const auto source = made.find(slot); source != made.end()) {
          slot = source->second.first;
          view.offset -= source->second.second;
          continue;
        }
        run.slots.push_back(
            {Role::kInput, DType::kF32, slots[slot].shape, nullptr, offsets.size()});
        slot = run.slots.size() - 1;
        offsets.push_back(std::exchange(view.offset, 0) -
                          chain.launches()[at].inputs[input].view.offset);
      }
    }
    for (std::size_t at = 0; at < run.launches.size(); ++at) {
      for (const std::size_t result : chain.launches()[at].results) {
        if (!chain.is_kept(at)) continue;
        const auto [slot, start] = made.at(result);
        run.slots[slot].role = Role::kOutput;
        run.slots[slot].port = offsets.size();
        offsets.push_back(start);
      }
    }
  }

  /// The same for bands that differ only in where they are, as most do.
  Ints key() const {
    Ints key;
    for (const RunLaunch& launch : run.launches) {
      key.insert(key.end(), launch.arguments.begin(), launch.arguments.end());
      for (const SlotView& input : launch.inputs) {
        key.insert(key.end(), input.view.sizes.begin(), input.view.sizes.end());
        key.push_back(input.view.offset);
      }
    }
    return key;
  }

  Run run;
  Ints offsets;  ///< From the start of each port to the band's part.
};

class Banded {
 public:
  /// `outer` goes through the bands, and `inner` runs each.
  Banded(const Engine& outer, const Engine& inner, const Chain& chain,
         const std::vector<Slot>& slots)
      : engine_(outer) {
    std::map<Ints, std::shared_ptr<Plan>> plans;
    for (std::int64_t number = 0; number < std::ssize(chain.bands()); ++number) {
      BandRun band(chain, number, slots);
      std::shared_ptr<Plan>& plan = plans[band.key()];
      if (plan == nullptr) {
        std::vector<host::Step> steps;
        for (RunLaunch& launch : band.run.launches)
          add_launch(inner, band.run.slots, steps, std::move(launch));
        plan = host::make_plan(band.run.slots, std::move(steps));
      }
      tasks_.push_back({plan, std::move(band.offsets)});
    }
    for (std::size_t at = 0; at < chain.launches().size(); ++at) {
      for (const std::size_t result : chain.launches()[at].results) {
        if (!chain.is_kept(at)) continue;
        const std::int64_t count = chain.is_sum(at) ? element_count(slots[result].shape) : 0;
        sums_.push_back({scratch_floats_, count});
        scratch_floats_ += count * std::ssize(tasks_);
      }
    }
  }

  std::size_t scratch_bytes() const { return byte_size(DType::kF32, {scratch_floats_}); }

  void operator()(const Buffers& buffers) const {
    std::mutex timing;
    engine_.pool.run(std::ssize(tasks_), [&](std::int64_t number) {
      thread_local ThreadScratch addresses;
      thread_local ThreadScratch memory;
      const auto& [plan, offsets] = tasks_[static_cast<std::size_t>(number)];
      const std::span ports(addresses.get<const void*>(std::ssize(offsets)), offsets.size());
      const std::size_t inputs = buffers.inputs.size();
      for (std::size_t port = 0; port < ports.size(); ++port)
        ports[port] =
            (port < inputs ? buffers.input(port) : written(buffers, port - inputs)) + offsets[port];
      const void* workspace =
          memory.get<std::byte>(static_cast<std::int64_t>(plan->workspace_bytes()));
      if (buffers.shares.empty()) return plan->execute(ports, workspace);

      const std::vector<LaunchCost> costs = plan->measure(ports, workspace);
      const std::lock_guard lock(timing);
      for (std::size_t at = 0; at < costs.size(); ++at) buffers.shares[at] += costs[at].seconds;
    });
    for (std::size_t result = 0; result < sums_.size(); ++result) {
      if (sums_[result].count == 0) continue;
      add_up(engine_, buffers.result(result), written(buffers, result), std::ssize(tasks_),
             sums_[result].count);
    }
  }

 private:
  struct Task {
    std::shared_ptr<Plan> plan;
    Ints offsets;
  };
  /// Where the bands' sums are in the scratch, and the floats of one: none, if it is no sum.
  struct Sums {
    std::int64_t start;
    std::int64_t count;
  };

  float* written(const Buffers& buffers, std::size_t result) const {
    const auto [start, count] = sums_[result];
    return count > 0 ? static_cast<float*>(buffers.scratch) + start : buffers.result(result);
  }

  const Engine& engine_;
  std::vector<Task> tasks_;
  std::vector<Sums> sums_;  ///< For each of the step's results.
  std::int64_t scratch_floats_ = 0;
};

}  // namespace

host::Step plan_bands(const Engine& engine, const Engine& alone, const Chain& chain,
                      const std::vector<Slot>& slots) {
  // A sum has its groups however few they are, and the threads then share each.
  const bool are_few =
      chain.launches().size() == 1 && !keep_busy(std::ssize(chain.bands()), engine.pool.threads());
  Banded banded(are_few ? alone : engine, are_few ? engine : alone, chain, slots);
  host::Step step{{{chain.launches()[0].kernel, {}, {}, {}}, banded.scratch_bytes()}};
  step.body = std::move(banded);
  step.launches = chain.launches().size();
  for (std::size_t at = 0; at < step.launches; ++at) {
    const RunLaunch& launch = chain.launches()[at];
    std::ranges::copy_if(launch.inputs, std::back_inserter(step.launch.inputs),
                         [&](const SlotView& input) { return !chain.maker(input.slot); });
    if (chain.is_kept(at))
      std::ranges::copy(launch.results, std::back_inserter(step.launch.results));
  }
  return step;
}

}  // namespace spool::cpu

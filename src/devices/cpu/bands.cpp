#include "devices/cpu/bands.hpp"

#include <mutex>

#include "devices/cpu/thread_scratch.hpp"

namespace spool::cpu {
namespace {

using Role = Slot::Role;

constexpr std::size_t kLongestChain = 6;

class Banded {
 public:
  Banded(const Engine& engine, const Engine& alone, const Chain& chain,
         const std::vector<Slot>& slots)
      : pool_(engine.pool) {
    std::map<Ints, std::shared_ptr<Plan>> plans;  // Most bands differ only in where they are.
    for (const Band& band : chain.bands()) {
      Task& task = tasks_.emplace_back();
      Run run = run_of(chain, chain.piece(band).value_or(Chain::Piece()), slots, task.offsets);
      std::shared_ptr<Plan>& plan = plans[key_of(run)];
      if (plan == nullptr) {
        std::vector<host::Step> steps;
        for (RunLaunch& launch : run.launches)
          add_launch(alone, run.slots, steps, std::move(launch));
        plan = host::make_plan(run.slots, std::move(steps));
      }
      task.plan = plan;
    }
  }

  void operator()(const Buffers& buffers) const {
    std::mutex timing;
    pool_.run(std::ssize(tasks_), [&](std::int64_t number) {
      thread_local ThreadScratch addresses;
      thread_local ThreadScratch memory;
      const auto& [plan, offsets] = tasks_[static_cast<std::size_t>(number)];
      const std::span ports(addresses.get<const void*>(std::ssize(offsets)), offsets.size());
      const std::size_t inputs = buffers.inputs.size();
      for (std::size_t port = 0; port < ports.size(); ++port)
        ports[port] =
            (port < inputs ? buffers.input(port) : buffers.result(port - inputs)) + offsets[port];
      const void* workspace =
          memory.get<std::byte>(static_cast<std::int64_t>(plan->workspace_bytes()));
      if (buffers.shares.empty()) return plan->execute(ports, workspace);

      const std::vector<LaunchCost> costs = plan->measure(ports, workspace);
      const std::lock_guard lock(timing);
      for (std::size_t at = 0; at < costs.size(); ++at) buffers.shares[at] += costs[at].seconds;
    });
  }

 private:
  struct Task {
    std::shared_ptr<Plan> plan;
    Ints offsets;  ///< From each of the step's inputs, and then results, to the band's part.
  };

  /// Its first slots are the results, and its ports are the step's inputs and then its results.
  static Run run_of(const Chain& chain, Chain::Piece piece, const std::vector<Slot>& slots,
                    Ints& offsets) {
    Run run{{}, std::move(piece.launches)};
    Ints starts;
    for (std::size_t at = 0; at < run.launches.size(); ++at) {
      const Shape& whole = slots[run.launches[at].results[0]].shape;
      const auto& [images, rows] = piece.results[at];
      starts.push_back((images.begin * whole[1] + rows.begin) * View::dense(whole).strides[1]);
      run.slots.push_back(
          {Role::kTemporary, DType::kF32, with(with(whole, 0, images.size()), 1, rows.size())});
      run.launches[at].results = {at};
    }
    for (std::size_t at = 0; at < run.launches.size(); ++at) {
      for (std::size_t number = 0; number < run.launches[at].inputs.size(); ++number) {
        auto& [slot, view] = run.launches[at].inputs[number];
        if (const std::optional<std::size_t> source = chain.maker(slot)) {
          slot = *source;
          view.offset -= starts[slot];
          continue;
        }
        run.slots.push_back(
            {Role::kInput, DType::kF32, slots[slot].shape, nullptr, offsets.size()});
        slot = run.slots.size() - 1;
        offsets.push_back(std::exchange(view.offset, 0) -
                          chain.launches()[at].inputs[number].view.offset);
      }
    }
    for (std::size_t at = 0; at < run.launches.size(); ++at) {
      if (!chain.is_kept(at)) continue;
      run.slots[at].role = Role::kOutput;
      run.slots[at].port = offsets.size();
      offsets.push_back(starts[at]);
    }
    return run;
  }

  static Ints key_of(const Run& run) {
    Ints key;
    for (const RunLaunch& launch : run.launches) {
      const Shape& shape = run.slots[launch.results[0]].shape;
      key.insert(key.end(), shape.begin(), shape.end());
      key.insert(key.end(), launch.arguments.begin(), launch.arguments.end());
      for (const SlotView& input : launch.inputs) key.push_back(input.view.offset);
    }
    return key;
  }

  ThreadPool& pool_;
  std::vector<Task> tasks_;
};

}  // namespace

std::vector<Chain> choose_chains(const Run& run, std::int64_t threads,
                                 const std::function<bool(const RunLaunch&)>& is_free) {
  const auto makes_large = [&](const RunLaunch& launch) {
    return is_large(run.slots[launch.results[0]], threads);
  };
  if (std::ranges::none_of(run.launches, makes_large)) return {};
  const std::size_t count = run.launches.size();
  std::vector<std::size_t> needed_until(run.slots.size());
  std::vector<bool> is_link(count);
  for (std::size_t at = 0; at < count; ++at) {
    const RunLaunch& launch = run.launches[at];
    for (const SlotView& input : launch.inputs)
      needed_until[input.slot] = run.slots[input.slot].role == Role::kOutput ? count : at;
    if (run.slots[launch.results[0]].role == Role::kOutput) needed_until[launch.results[0]] = count;
    is_link[at] = is_free(launch) && can_cut(launch, run.slots);
  }

  // The best gain from each launch to the end, and where a chain that starts there then ends.
  std::vector<double> best(count + 1);
  std::vector<std::size_t> ends(count);
  for (std::size_t begin = count; begin-- > 0;) {
    best[begin] = best[ends[begin] = begin + 1];
    if (!is_link[begin] || !makes_large(run.launches[begin])) continue;
    for (std::size_t end = begin + 2;
         end <= std::min(count, begin + kLongestChain) && is_link[end - 1]; ++end) {
      const double gain = Chain(run, needed_until, begin, end, threads).gain();
      if (gain > 0 && gain + best[end] > best[begin]) best[begin] = gain + best[ends[begin] = end];
    }
  }
  std::vector<Chain> chains;
  for (std::size_t begin = 0; begin < count; begin = ends[begin]) {
    if (ends[begin] > begin + 1)
      chains.emplace_back(run, needed_until, begin, ends[begin], threads);
  }
  return chains;
}

host::Step plan_bands(const Engine& engine, const Engine& alone, const Chain& chain,
                      const std::vector<Slot>& slots) {
  host::Step step{{{chain.launches()[0].kernel, {}, {}, {}}}, Banded(engine, alone, chain, slots)};
  step.launches = chain.launches().size();
  for (std::size_t at = 0; at < step.launches; ++at) {
    const RunLaunch& launch = chain.launches()[at];
    std::ranges::copy_if(launch.inputs, std::back_inserter(step.launch.inputs),
                         [&](const SlotView& input) { return !chain.maker(input.slot); });
    if (chain.is_kept(at)) step.launch.results.push_back(launch.results[0]);
  }
  return step;
}

}  // namespace spool::cpu

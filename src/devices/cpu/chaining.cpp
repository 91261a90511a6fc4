#include "devices/cpu/chaining.hpp"

#include <algorithm>

namespace spool::cpu {
namespace {

using Role = Slot::Role;

constexpr std::size_t kLongestChain = 8;

bool has_large_tensor(const RunLaunch& launch, const Run& run, std::int64_t threads) {
  return is_large(run.slots[launch.results[0]].shape, threads) ||
         std::ranges::any_of(launch.inputs, [&](const SlotView& input) {
           return is_large(input.view.sizes, threads);
         });
}

/// The position of each slot's last reader, or a later one for an output.
std::vector<std::size_t> last_needs(const Run& run) {
  std::vector<std::size_t> needed_until(run.slots.size());
  for (std::size_t at = 0; at < run.launches.size(); ++at) {
    for (const SlotView& input : run.launches[at].inputs) needed_until[input.slot] = at;
  }
  for (std::size_t slot = 0; slot < run.slots.size(); ++slot) {
    if (run.slots[slot].role == Role::kOutput) needed_until[slot] = run.launches.size();
  }
  return needed_until;
}

}  // namespace

std::vector<std::size_t> close_ranks(Run& run, std::int64_t threads) {
  std::vector<std::size_t> order;
  // A stretch of large launches that can be cut, and the small ones that wait for its end.
  std::vector<std::size_t> stretch;
  std::vector<std::size_t> waiting;
  std::vector<const std::vector<std::size_t>*> made_by(run.slots.size());
  const auto end_stretch = [&] {
    for (std::vector<std::size_t>* part : {&stretch, &waiting}) {
      for (const std::size_t at : std::exchange(*part, {})) {
        order.push_back(at);
        for (const std::size_t result : run.launches[at].results) made_by[result] = nullptr;
      }
    }
  };
  for (std::size_t at = 0; at < run.launches.size(); ++at) {
    const RunLaunch& launch = run.launches[at];
    const auto reads = [&](const std::vector<std::size_t>& part) {
      return std::ranges::any_of(launch.inputs,
                                 [&](const SlotView& x) { return made_by[x.slot] == &part; });
    };
    const auto is_output = [&](std::size_t slot) { return run.slots[slot].role == Role::kOutput; };
    std::vector<std::size_t>* place = &order;
    if (has_large_tensor(launch, run, threads)) {
      const bool is_link = finest_cut(launch, run.slots) != Cut::kNone;
      // No weight may be overwritten before a launch that was to check the labels first.
      if (!is_link || reads(waiting) || std::ranges::any_of(launch.results, is_output))
        end_stretch();
      if (is_link) place = &stretch;
    } else if (!stretch.empty() && (reads(stretch) || reads(waiting) ||
                                    std::ranges::any_of(launch.results, is_output))) {
      place = &waiting;
    }
    place->push_back(at);
    for (const std::size_t result : launch.results) made_by[result] = place;
  }
  end_stretch();
  if (std::ranges::is_sorted(order)) return {};
  std::vector<RunLaunch> launches;
  for (const std::size_t at : order) launches.push_back(std::move(run.launches[at]));
  run.launches = std::move(launches);
  return order;
}

std::vector<Chain> choose_chains(const Run& run, std::int64_t threads,
                                 const std::function<bool(const RunLaunch&)>& is_free) {
  const std::size_t count = run.launches.size();
  const auto is_sum = [&](std::size_t at) {
    return groups_of_sum(run.launches[at], run.slots) > 0;
  };
  const auto is_link = [&](std::size_t at) {
    return is_free(run.launches[at]) && finest_cut(run.launches[at], run.slots) != Cut::kNone;
  };
  const std::vector<std::size_t> needed_until = last_needs(run);

  // The best gain from each launch to the end, and where a chain that starts there then ends.
  std::vector<double> best(count + 1);
  std::vector<std::size_t> ends(best.size());
  for (std::size_t begin = count; begin-- > 0;) {
    best[begin] = best[ends[begin] = begin + 1];
    if (!has_large_tensor(run.launches[begin], run, threads) || !is_link(begin)) continue;
    for (std::size_t end = begin + 2;
         end <= std::min(count, begin + kLongestChain) && is_link(end - 1); ++end) {
      const double gain = Chain(run, needed_until, begin, end, threads).gain();
      if (gain > 0 && gain + best[end] > best[begin]) best[begin] = gain + best[ends[begin] = end];
    }
  }
  std::vector<Chain> chains;
  for (std::size_t begin = 0; begin < count; begin = ends[begin]) {
    if (ends[begin] > begin + 1 || is_sum(begin))
      chains.emplace_back(run, needed_until, begin, ends[begin], threads);
  }
  return chains;
}

}  // namespace spool::cpu

#include "devices/cpu/chain.hpp"

#include <set>

#include "core/memory.hpp"
#include "devices/cpu/caches.hpp"

namespace spool::cpu {
namespace {

/// A band with fewer would have narrow tiles, and a lone row is summed in another order.
constexpr std::int64_t kFewestPixels = 48;
/// The multiplications that take as long as one read from beyond the core's caches.
constexpr double kProductsPerRead = 25;

}  // namespace

bool is_large(const Shape& shape, std::int64_t threads) {
  return element_count(shape) / threads > caches().second / 3;
}

Chain::Chain(const Run& run, const std::vector<std::size_t>& needed_until, std::size_t begin,
             std::size_t end, std::int64_t threads)
    : run_(run),
      begin_(begin),
      launches_(std::span(run.launches).subspan(begin, end - begin)),
      threads_(threads) {
  for (const RunLaunch& launch : launches_) {
    const std::int64_t groups = groups_of_sum(launch, run.slots);
    links_.push_back({extent_of(launch, run.slots), finest_cut(launch, run.slots), groups,
                      groups > 0 || needed_until[launch.results[0]] >= end});
    for (std::size_t input = 0; input < launch.inputs.size(); ++input)
      shared_floats_ += is_shared(launch, input) ? launch.inputs[input].view.count() : 0;
  }
  if (is_sound() && shared_floats_ <= caches().second / 4) choose_bands();
}

std::optional<std::size_t> Chain::maker(std::size_t slot) const {
  for (std::size_t at = 0; at < launches_.size(); ++at) {
    if (std::ranges::count(launches_[at].results, slot) > 0) return at;
  }
  return std::nullopt;
}

bool Chain::is_sound() const {
  for (std::size_t at = 0; at < launches_.size(); ++at) {
    const RunLaunch& launch = launches_[at];
    for (std::size_t input = 0; input < launch.inputs.size(); ++input) {
      const auto& [slot, view] = launch.inputs[input];
      const std::optional<std::size_t> source = maker(slot);
      if (!source) continue;
      const bool is_broadcast =
          view.rank() != shape_of(at).size() || (view.sizes[1] == 1 && shape_of(at)[1] > 1);
      if (is_sum(*source) || is_shared(launch, input) || view.sizes != run_.slots[slot].shape ||
          !view.is_dense() || is_broadcast)
        return false;
    }
    if (shape_of(at)[0] != shape_of(0)[0]) return false;
  }
  return links_.back().is_kept;
}

std::int64_t Chain::bands_wanted() const {
  std::int64_t most_floats = 0;  // That one launch reads and writes.
  for (std::size_t at = 0; at < launches_.size(); ++at) {
    std::int64_t floats = element_count(shape_of(at));
    for (std::size_t input = 0; input < launches_[at].inputs.size(); ++input)
      floats += is_shared(launches_[at], input) ? 0 : launches_[at].inputs[input].view.count();
    most_floats = std::max(most_floats, floats);
  }
  return round_up(ceil_div(most_floats, caches().second * 2 / 3 - shared_floats_), threads_);
}

void Chain::choose_bands() {
  const Shape& last = links_.back().extent;
  const std::int64_t summed = std::ranges::max(links_, {}, &Link::groups).groups;
  const std::int64_t wanted = summed > 0 ? summed : bands_wanted();
  if (wanted > kMostBands) return;
  const std::int64_t groups = std::min(wanted, last[0]);
  const bool has_rows = std::ranges::count(links_, Cut::kImages, &Link::cut) == 0;
  const std::int64_t slices = has_rows ? std::min(ceil_div(wanted, groups), last[1]) : 1;

  const auto suits = [&](const Link& link) {
    const std::int64_t pixels = element_count(link.extent) / link.extent.back();
    return link.groups > 0 ? link.groups == groups
                           : pixels / (groups * slices) >= (summed > 0 ? 1 : 2) * kFewestPixels;
  };
  if (!std::ranges::all_of(links_, suits) ||
      (!has_rows && links_.size() > 1 && !keep_busy(groups, threads_))) {
    return;
  }
  for (std::int64_t group = 0; group < groups; ++group) {
    for (std::int64_t slice = 0; slice < slices; ++slice)
      bands_.push_back(
          {Range{0, last[0]}.part(group, groups), Range{0, last[1]}.part(slice, slices)});
  }
  const auto can_go = [&](const Band& band) { return piece(band).has_value(); };
  if (!std::ranges::all_of(std::span(bands_).first(static_cast<std::size_t>(slices)), can_go))
    bands_.clear();
}

std::optional<Chain::Piece> Chain::piece(const Band& band) const {
  poll_cancel();
  const std::int64_t height = shape_of(launches_.size() - 1)[1];
  Piece made{{launches_.begin(), launches_.end()},
             std::vector(launches_.size(), Band{band.images, {}})};
  for (std::size_t at = launches_.size(); at-- > 0;) {
    const Shape& shape = shape_of(at);
    Range& rows = made.results[at].rows;  // So far, what its readers need.
    if (band.rows.size() == height) {
      rows = {0, shape[1]};
    } else if (is_kept(at)) {
      if (shape[1] != height || rows.covering(band.rows) != band.rows) return std::nullopt;
      rows = band.rows;
    }
    if (rows.size() == 0) return std::nullopt;
    made.launches[at] = cut(launches_[at], shape, made.results[at]);
    for (const auto& [slot, view] : made.launches[at].inputs) {
      if (const std::optional<std::size_t> source = maker(slot)) {
        Range& needed = made.results[*source].rows;
        needed = needed.covering(rows_of(view, shape_of(*source)));
      }
    }
  }
  return made;
}

double Chain::gain() const {
  if (bands_.empty()) return 0;
  const Band& band = bands_[bands_.size() > 2 ? 1 : 0];
  const Piece sample = piece(band).value_or(Piece());
  const double share = static_cast<double>(band.rows.size()) /
                       static_cast<double>(shape_of(launches_.size() - 1)[1]);
  double saved = -static_cast<double>(std::ssize(bands_) * shared_floats_) / 4;
  std::set<std::size_t> met;
  for (std::size_t at = 0; at < sample.launches.size(); ++at) {
    const Shape& shape = shape_of(at);
    const auto floats = static_cast<double>(element_count(shape));
    for (const auto& [slot, view] : launches_[at].inputs) {
      if (!met.insert(slot).second && is_large(view.sizes, threads_))
        saved += static_cast<double>(view.count());
    }
    met.insert(launches_[at].results[0]);
    if (!is_kept(at) && is_large(shape, threads_)) saved += floats;
    // The rows that two bands need are computed by both.
    const double repeated = static_cast<double>(sample.results[at].rows.size()) /
                                static_cast<double>(shape[1]) / share -
                            1;
    const std::int64_t weights =
        is_shared(launches_[at], 1) ? launches_[at].inputs[1].view.count() : 0;
    saved -=
        std::max(repeated, 0.0) * floats *
        (0.5 + static_cast<double>(weights) / static_cast<double>(shape.back()) / kProductsPerRead);
  }
  return saved;
}

}  // namespace spool::cpu

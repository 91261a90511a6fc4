#include "devices/cpu/chain.hpp"

#include "core/memory.hpp"
#include "devices/cpu/caches.hpp"

namespace spool::cpu {
namespace {

/// A band with fewer would have narrow tiles, and a lone row is summed in another order.
constexpr std::int64_t kFewestPixels = 48;
/// The multiplications that take as long as one read from beyond the core's caches.
constexpr double kProductsPerRead = 25;

}  // namespace

bool is_large(const Slot& slot, std::int64_t threads) {
  return element_count(slot.shape) / threads > caches().second / 3;
}

Chain::Chain(const Run& run, const std::vector<std::size_t>& needed_until, std::size_t begin,
             std::size_t end, std::int64_t threads)
    : run_(run),
      begin_(begin),
      launches_(std::span(run.launches).subspan(begin, end - begin)),
      threads_(threads) {
  for (const RunLaunch& launch : launches_) {
    kept_.push_back(needed_until[launch.results[0]] >= end);
    for (std::size_t input = 0; input < launch.inputs.size(); ++input)
      shared_floats_ += is_shared(launch, input) ? launch.inputs[input].view.count() : 0;
  }
  if (is_sound() && shared_floats_ <= caches().second / 4) choose_bands();
}

std::optional<std::size_t> Chain::maker(std::size_t slot) const {
  for (std::size_t at = 0; at < launches_.size(); ++at) {
    if (launches_[at].results[0] == slot) return at;
  }
  return std::nullopt;
}

bool Chain::is_sound() const {
  for (std::size_t at = 0; at < launches_.size(); ++at) {
    const RunLaunch& launch = launches_[at];
    bool is_linked = at == 0;
    for (std::size_t input = 0; input < launch.inputs.size(); ++input) {
      const auto& [slot, view] = launch.inputs[input];
      if (!maker(slot)) continue;
      const bool is_broadcast =
          view.rank() != shape_of(at).size() || (view.sizes[1] == 1 && shape_of(at)[1] > 1);
      if (is_shared(launch, input) || view.sizes != run_.slots[slot].shape || !view.is_dense() ||
          is_broadcast)
        return false;
      is_linked = true;
    }
    if (!is_linked || shape_of(at)[0] != shape_of(0)[0]) return false;
  }
  return kept_.back();
}

void Chain::choose_bands() {
  std::int64_t most_floats = 0;  // That one launch reads and writes.
  std::int64_t pixels = std::numeric_limits<std::int64_t>::max();
  for (std::size_t at = 0; at < launches_.size(); ++at) {
    std::int64_t floats = element_count(shape_of(at));
    pixels = std::min(pixels, floats / shape_of(at).back());
    for (std::size_t input = 0; input < launches_[at].inputs.size(); ++input)
      floats += is_shared(launches_[at], input) ? 0 : launches_[at].inputs[input].view.count();
    most_floats = std::max(most_floats, floats);
  }
  const Shape& last = shape_of(launches_.size() - 1);
  const std::int64_t wanted =
      round_up(ceil_div(most_floats, caches().second * 2 / 3 - shared_floats_), threads_);
  const std::int64_t groups = std::min(wanted, last[0]);
  const std::int64_t slices = std::min(ceil_div(wanted, groups), last[1]);
  if (pixels / (groups * slices) < 2 * kFewestPixels) return;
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
  const std::int64_t height = shape_of(launches_.size() - 1)[1];
  Piece made{{launches_.begin(), launches_.end()},
             std::vector(launches_.size(), Band{band.images, {}})};
  for (std::size_t at = launches_.size(); at-- > 0;) {
    const Shape& shape = shape_of(at);
    Range& rows = made.results[at].rows;  // So far, what its readers need.
    if (band.rows.size() == height) {
      rows = {0, shape[1]};
    } else if (kept_[at]) {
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
  for (std::size_t at = 0; at + 1 < sample.launches.size(); ++at) {
    const Shape& shape = shape_of(at);
    const auto floats = static_cast<double>(element_count(shape));
    if (is_large(run_.slots[launches_[at].results[0]], threads_))
      saved += (kept_[at] ? 1 : 2) * floats;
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

#pragma once

#include "devices/cpu/band_shapes.hpp"

namespace spool::cpu {

/// Neighbouring launches on one batch. They can go a band at a time, and a result that nothing else
/// reads then never exists as a whole. If there are sums among them, the bands are their groups.
class Chain {
 public:
  /// A band's launches, and what each computes of its result.
  struct Piece {
    std::vector<RunLaunch> launches;
    std::vector<Band> results;
  };

  /// `needed_until` has the position of each slot's last reader, or a later one for an output.
  Chain(const Run& run, const std::vector<std::size_t>& needed_until, std::size_t begin,
        std::size_t end, std::int64_t threads);

  std::size_t begin() const { return begin_; }
  std::span<const RunLaunch> launches() const { return launches_; }
  /// The launch that makes a slot, if it is one of these.
  std::optional<std::size_t> maker(std::size_t slot) const;
  /// Whether the launch's result is needed after the chain.
  bool is_kept(std::size_t launch) const { return links_[launch].is_kept; }
  bool is_sum(std::size_t launch) const { return links_[launch].groups > 0; }

  /// None if the launches cannot go in bands that fit in the cache.
  const std::vector<Band>& bands() const { return bands_; }
  /// None if a result that is kept would be written by two bands, or by neither.
  std::optional<Piece> piece(const Band& band) const;

  /// The time that bands save, in reads of a float that is not in the core's caches.
  double gain() const;

 private:
  struct Link {
    Shape extent;
    Cut cut;
    std::int64_t groups;
    bool is_kept;
  };

  const Shape& shape_of(std::size_t launch) const { return links_[launch].extent; }
  bool is_sound() const;
  /// How many bands would each fit in the cache.
  std::int64_t bands_wanted() const;
  void choose_bands();

  const Run& run_;
  std::size_t begin_;
  std::span<const RunLaunch> launches_;
  std::int64_t threads_;
  std::vector<Link> links_;
  std::int64_t shared_floats_ = 0;
  std::vector<Band> bands_;
};

/// Whether each thread's share of the tensor crowds its cache.
bool is_large(const Shape& shape, std::int64_t threads);

/// Whether so many equal tasks keep the threads evenly busy.
inline bool keep_busy(std::int64_t tasks, std::int64_t threads) {
  return tasks % threads == 0 || tasks >= 4 * threads;
}

}  // namespace spool::cpu

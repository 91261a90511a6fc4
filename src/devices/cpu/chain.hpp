#pragma once

#include <map>

#include "devices/cpu/band_shapes.hpp"

namespace spool::cpu {

/// Neighbouring launches, of which each but the first reads a result of one before it. They can go
/// a band at a time, and a result that nothing else reads then never exists as a whole.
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
  bool is_kept(std::size_t launch) const { return kept_[launch]; }

  /// None if the launches cannot go in bands that fit in the cache.
  const std::vector<Band>& bands() const { return bands_; }
  /// None if a result that is kept would be written by two bands, or by neither.
  std::optional<Piece> piece(const Band& band) const;

  /// The time that bands save, in reads of a float that is not in the core's caches.
  double gain() const;

 private:
  const Shape& shape_of(std::size_t launch) const {
    return run_.slots[launches_[launch].results[0]].shape;
  }
  bool is_sound() const;
  void choose_bands();

  const Run& run_;
  std::size_t begin_;
  std::span<const RunLaunch> launches_;
  std::int64_t threads_;
  std::vector<bool> kept_;
  std::int64_t shared_floats_ = 0;
  std::vector<Band> bands_;
};

/// Whether each thread's share of the tensor crowds its cache.
bool is_large(const Slot& slot, std::int64_t threads);

}  // namespace spool::cpu

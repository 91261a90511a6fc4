// Cutting launches into bands: some images of a batch, or some rows of one image.
#pragma once

#include "devices/cpu/range.hpp"
#include "devices/device.hpp"

namespace spool::cpu {

/// A part of a tensor's first two axes. Unless it has all the rows, it has one image.
struct Band {
  Range images;
  Range rows;
};

/// A plan keeps a record of each band. Only views that repeat their elements could want more.
inline constexpr std::int64_t kMostBands = 1 << 16;

enum class Cut : std::uint8_t { kNone, kImages, kRows };

/// The smallest bands of the launch that need only a band of its inputs, and give the same bits as
/// when it is alone.
Cut finest_cut(const RunLaunch& launch, const std::vector<Slot>& slots);

/// A large sum over the batch is always taken a group of images at a time, and the groups' sums are
/// then added in order. This is their number, which depends on the shapes alone; or 0, for any
/// other launch.
std::int64_t groups_of_sum(const RunLaunch& launch, const std::vector<Slot>& slots);

/// What a band is a part of: the result, or what a sum is over.
Shape extent_of(const RunLaunch& launch, const std::vector<Slot>& slots);

/// Whether every band reads all of this input, as it does weights.
bool is_shared(const RunLaunch& launch, std::size_t input);

/// The launch that computes a band of this extent. Its views are parts of the old
/// ones, and its results are still the old slots.
RunLaunch cut(const RunLaunch& launch, const Shape& extent, const Band& band);

/// The rows that a view has of its dense slot, if it came from `cut` of a view of the whole.
Range rows_of(const View& view, const Shape& slot);

}  // namespace spool::cpu

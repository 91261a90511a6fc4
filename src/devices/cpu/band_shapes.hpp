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

/// Whether a band of the launch's result needs only a band of its inputs, and has the same bits as
/// when all is computed at once.
bool can_cut(const RunLaunch& launch, const std::vector<Slot>& slots);

/// Whether every band reads all of this input, as it does weights.
bool is_shared(const RunLaunch& launch, std::size_t input);

/// The launch that computes a band of a result with this shape. Its views are parts of the old
/// ones, and its results are still the old slots.
RunLaunch cut(const RunLaunch& launch, const Shape& result, const Band& band);

/// The rows that a view has of its dense slot, if it came from `cut` of a view of the whole.
Range rows_of(const View& view, const Shape& slot);

}  // namespace spool::cpu

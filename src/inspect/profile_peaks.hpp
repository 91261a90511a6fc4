#pragma once

#include <spool/runtime.hpp>

namespace spool {

/// The rates that bound a device's kernels, as measured just now.
struct Peaks {
  std::string hardware;  ///< What was measured, for people.
  double flops = 0;      ///< Each second, in f32.
  double bytes = 0;      ///< Each second, read and written together.
};

/// On the processor, those of loops that only multiply and add in registers, or only pass over more
/// memory than the caches hold. On a GPU, those of its own kernels for a large product and a large
/// copy. It takes about half a second.
Peaks measure_peaks(const SessionOptions& where);

}  // namespace spool

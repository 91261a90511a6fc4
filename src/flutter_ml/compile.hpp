#pragma once

#include <spool/compile.hpp>

namespace spool::flutter_ml {

/// What "predict" takes and gives, by the tensors' names. An empty list leaves it to the recording.
struct Ends {
  std::vector<std::string> feeds;
  std::vector<std::string> fetches;
};

/// Plays a recording, and makes a tape that stands where it ended: a global for each tensor, a
/// function for each distinct tape, and "predict". docs/flutter-ml.md has the rules.
Tape compile_recording(std::span<const std::byte> recording, const Ends& ends,
                       const CompileOptions& options);

}  // namespace spool::flutter_ml

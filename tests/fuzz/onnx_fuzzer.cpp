// Any bytes as an ONNX model: parsed, imported, compiled and run.
#include <spool/compile.hpp>

#include "fuzz/fuzzing.hpp"

namespace spool::testing {

void fuzz(std::span<const std::byte> bytes) { exercise(open_model(bytes)); }

}  // namespace spool::testing

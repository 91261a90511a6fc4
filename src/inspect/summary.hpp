#pragma once

#include <spool/runtime.hpp>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace spool {

struct FunctionSummary {
  Signature signature;
  std::map<std::string, std::size_t> launches;  ///< By primitive.
};

/// What a tape holds.
struct TapeSummary {
  std::uint32_t format_version = 0;
  std::size_t file_bytes = 0;
  std::size_t constant_count = 0;
  std::size_t constant_bytes = 0;
  std::size_t global_count = 0;
  std::size_t global_bytes = 0;
  std::vector<FunctionSummary> functions;
  std::vector<Signature> imports;
  std::map<std::string, std::string> metadata;
};

TapeSummary summarize(const Tape& tape);

/// The bytes that one call with these inputs needs for its temporaries. Runs the function, in a
/// session of its own.
std::size_t workspace_bytes(const Tape& tape, const std::string& function,
                            const NamedTensors& inputs, const SessionOptions& options);

}  // namespace spool

#pragma once

#include <fmt/core.h>

#include <span>
#include <string>

namespace spool::testing {

/// Joins what `print_cuda` gave into one source, since a compiler takes long to start. The entry
/// points are `spool::kernel0::entry0` and so on, and a message about one names the line in "0".
inline std::string cuda_unit(std::span<const std::string> sources) {
  constexpr std::string_view kOpening = "namespace spool::kernel {";
  constexpr std::string_view kEntry = " entry(";
  std::string unit = sources[0].substr(0, sources[0].find(kOpening));
  for (std::size_t i = 0; i < sources.size(); ++i) {
    std::string rest = sources[i].substr(sources[i].find(kOpening) + kOpening.size());
    rest.replace(rest.rfind(kEntry), kEntry.size(), fmt::format(" entry{}(", i));
    unit += fmt::format("#line 1 \"{0}\"\nnamespace spool::kernel{0} {{{1}", i, rest);
  }
  return unit;
}

}  // namespace spool::testing

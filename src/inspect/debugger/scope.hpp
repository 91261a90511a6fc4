#pragma once

#include "vm/observer.hpp"

namespace spool::debugger {

/// For each running function, from the outermost: which integer registers it has written.
using WrittenIntegers = std::vector<std::vector<bool>>;

/// A waiting call, as one of its frames sees it.
struct Scope {
  const vm::Moment& now;
  const WrittenIntegers& written;
  std::size_t out = 0;  ///< As in `Moment`.

  const vm::Frame& frame() const { return now.frame(out); }
  const tape::Function& function() const { return now.function(out); }
  /// Of the outermost frame, 1.
  std::size_t depth() const { return now.depth() - out; }

  /// Nothing if it has not been written.
  std::optional<std::int64_t> integer(std::size_t index) const {
    if (!written[depth() - 1][index]) return std::nullopt;
    return frame().integers[index];
  }
};

}  // namespace spool::debugger

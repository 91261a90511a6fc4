#pragma once

#include <optional>

#include "core/size.hpp"

namespace spool {

/// A `View` at compile time.
struct SymbolicView {
  Size offset;
  Sizes sizes;
  Sizes strides;

  static SymbolicView dense(const Sizes& sizes);

  /// The same elements in the same order under other sizes, if strides can surely express that.
  /// A dense view always can; that the counts agree is then the caller's business.
  std::optional<SymbolicView> reshaped(const Sizes& target) const;

  bool operator==(const SymbolicView&) const = default;
};

}  // namespace spool

#pragma once

#include "core/error.hpp"

namespace spool {

/// What `Size::value` throws for a size that is not constant.
class UnknownSize : public Error {
 public:
  explicit UnknownSize(const Size& wanted)
      : Error(fmt::format("the size {} must be known when compiling", wanted)), size(wanted) {}

  Size size;
};

}  // namespace spool

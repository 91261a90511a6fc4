#pragma once

#include "primitives/primitive.hpp"

namespace spool::primitives {

/// Refuses a label that is not one of the classes.
inline std::int64_t checked_label(std::int64_t label, std::int64_t classes) {
  if (label < 0 || label >= classes)
    fail("label {} is out of range for {} classes", label, classes);
  return label;
}

}  // namespace spool::primitives

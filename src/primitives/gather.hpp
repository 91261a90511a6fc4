#pragma once

#include "primitives/primitive.hpp"

namespace spool::primitives {

/// The position that an index means; a negative one counts from the end. Refuses one out of range.
inline std::int64_t checked_index(std::int64_t index, std::int64_t size) {
  if (index < -size || index >= size) {
    fail("index {} is out of range for an axis of size {}", index, size);
  }
  return index < 0 ? index + size : index;
}

/// What combines an element with its update in a `scatter`; none if the update replaces it.
std::optional<ScalarOp> scatter_op(const Attributes& attributes);

}  // namespace spool::primitives

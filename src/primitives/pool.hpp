#pragma once

#include "primitives/primitive.hpp"

namespace spool::primitives {

enum class Pooling : std::uint8_t {
  kMax,            ///< NaN wins, and padding never does. The gradient goes to the first winner.
  kAverage,        ///< Over the whole window, with zeros for padding.
  kAverageInside,  ///< Over the part of the window that is inside the image.
};

/// The attribute "pooling".
Pooling pooling_of(const Attributes& attributes);

}  // namespace spool::primitives

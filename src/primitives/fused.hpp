// The scalar expression that a kernel runs.
#pragma once

#include "primitives/primitive.hpp"

namespace spool::primitives {

inline bool has_epilogue(const Kernel& kernel) { return kernel.attributes.has("epilogue"); }

/// A product's epilogue, or the body of a map or a reduction; null if the kernel has none.
inline const Expression* expression_of(const Kernel& kernel) {
  const char* attribute = has_epilogue(kernel) ? "epilogue" : "body";
  return kernel.attributes.has(attribute) ? &kernel.attributes.expression(attribute) : nullptr;
}

}  // namespace spool::primitives

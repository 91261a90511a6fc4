#pragma once

#include "primitives/primitive.hpp"

namespace spool::primitives {

/// Where `pad` puts an input of these sizes within its result.
View pad_interior(const Attributes& attributes, std::span<const std::int64_t> arguments,
                  const Shape& input, const Shape& result);

}  // namespace spool::primitives

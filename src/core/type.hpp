#pragma once

#include <spool/type.hpp>

#include <cstdint>

namespace spool {

/// The position of an axis, where a negative one counts from the end. Refuses one out of range.
std::size_t resolve_axis(std::int64_t axis, std::size_t rank);

}  // namespace spool

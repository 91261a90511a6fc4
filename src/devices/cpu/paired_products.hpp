#pragma once

#include "devices/cpu/planning.hpp"

namespace spool::cpu {

/// A `map` of a * b + c * d in f32, whose views allow only tiles too small to pay for their steps.
/// Rotations and complex products are of that kind. Empty for any other.
Body plan_paired_products(Planning& p);

}  // namespace spool::cpu

#pragma once

#include "core/expression.hpp"
#include "devices/cpu/simd/elements.hpp"

namespace spool::cpu {

/// An expression with the same results, in steps that have fast loops: narrow types are computed in
/// their `simd::working_dtype` and rounded back, and small constant powers are multiplied out. It
/// may have more than `kMaxSteps` steps. None if there is nothing to change.
std::optional<Expression> working_form(const Expression& expression);

}  // namespace spool::cpu

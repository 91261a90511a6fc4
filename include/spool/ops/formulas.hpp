// Formulas.
//
// Functions of real numbers that are written with other elementwise operations, and run as one
// kernel. The operands meet as those of `add` do, and integers become f32. Narrow floats are
// computed in f32 and rounded once.
#pragma once

#include <spool/ops/binary.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/unary.hpp>

#include <functional>
#include <numbers>

namespace spool {
namespace detail {

/// Gives `body` the operands in one float type, with no names, and ready to broadcast. The result
/// gets their names and type, and a refusal says `name`. The gradient is that of the steps.
SPOOL_API Value formula(std::string_view name, const std::vector<Operand>& operands,
                        const std::function<Value(const Values&)>& body);

}  // namespace detail

/// x where it is positive, and alpha × (exp(x) - 1) elsewhere.
inline Value elu(const Value& x, const Operand& alpha = 1.0) {
  return detail::formula(__func__, {x, alpha}, [](const Values& v) {
    // Without the clip, the side that is not taken could overflow, and make the gradient NaN.
    return where(greater(v[0], 0), v[0], v[1] * expm1(clip(v[0], {}, 0)));
  });
}

/// The approximation of `gelu` by a hyperbolic tangent.
inline Value gelu_tanh(const Value& x) {
  return detail::formula(__func__, {x}, [](const Values& v) {
    constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return v[0] * 0.5 * (tanh((v[0] + v[0] * v[0] * v[0] * 0.044715) * kSlope) + 1);
  });
}

}  // namespace spool

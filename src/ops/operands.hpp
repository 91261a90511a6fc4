// What the elementwise operations share: the way from their operands to values that have met, and
// the two kinds of record that they are made of.
#pragma once

#include <functional>

#include "ops/elementwise.hpp"

namespace spool::ops {

using Operands = std::vector<Operand>;

/// The element types that an operation takes.
enum class Takes : std::uint8_t {
  kAnything,
  kNumbers,   ///< Anything but bools.
  kReals,     ///< Anything, but what is not a float becomes f32.
  kIntegers,  ///< Signed or unsigned.
  kBits,      ///< Integers or bools.
};

/// The one type of the values among the operands, once each is `beside` the others. Numbers, alone
/// or among bools, are f32 if any is a float, and otherwise bool or i64.
DType shared_dtype(const Operands& operands, Takes takes = Takes::kAnything);
/// The operands as values of their shared type.
Values of_one_type(const Operands& operands, Takes takes);

using Body = std::function<Value(const Values&)>;
/// What `body` makes of the values once they have met, under the names of their axes.
Value on_meeting(const Values& values, const Body& body);

/// A whole operation: `body`, or one node, on operands that have one type and have met.
Value elementwise(std::string_view name, Takes takes, const Operands& operands, const Body& body);
Value elementwise(std::string_view name, Takes takes, const Operands& operands, const Op& op);

/// As `elementwise`, for several steps: narrow floats are computed in f32, and rounded once.
Value formula(std::string_view name, Takes takes, const Operands& operands, const Body& body);

/// A function of real numbers that is one node, and is called what its record is.
Value real_function(const Op& op, const Operands& operands);

/// Gives gradients of the result's sizes, which are then summed down to those of each input.
using Grad = Values (*)(const Backward&);

Value remake_transposed(const Node& node, const Values& inputs, const Ints& order);
Types infer_scalar(ScalarOp which, const Infer& op);
Types infer_composite(const Infer& op);
Values summed_to_inputs(const Backward& b, Values shares);

/// Whether the record is one of the two kinds below.
inline bool is_elementwise(const Op& op) { return op.transposed == remake_transposed; }

/// The record of a scalar operator.
template <ScalarOp kOp>
Op scalar_operator(Grad grad = nullptr) {
  return {.name = info(kOp).name,
          .infer = [](const Infer& op) { return infer_scalar(kOp, op); },
          .scalar = kOp,
          .grad = grad,
          .transposed = remake_transposed};
}

/// The record of a function that is computed by a formula but has a gradient of its own, as that of
/// the formula would be slower, or wrong where the formula chooses between two ways.
template <auto kFormula, Grad kGrad>
constexpr Op composite(std::string_view name) {
  const auto expand = [](const Node& node) -> Values {
    if constexpr (std::is_invocable_v<decltype(kFormula), Value>) {
      return {kFormula(node.inputs[0])};
    } else {
      return {kFormula(node.inputs[0], node.inputs[1])};
    }
  };
  return {.name = name,
          .infer = infer_composite,
          .expand = expand,
          .grad = [](const Backward& b) { return summed_to_inputs(b, kGrad(b)); },
          .transposed = remake_transposed};
}

/// The unsigned type of as many bits.
DType unsigned_like(DType dtype);
/// |x| of an integer, in a type that holds it: unsigned, of at least 32 bits.
Value magnitude(const Value& x);

/// Joins neighbours on the last axis, which each hold `bits` bits, into elements of an unsigned
/// type. The first goes into the lowest bits.
Value pack_bits(const Value& x, std::size_t bits, DType whole);
/// The reverse. The parts have the type of x.
Value unpack_bits(const Value& x, std::size_t bits);

}  // namespace spool::ops

#include "compiler/causal_mask.hpp"

#include <algorithm>
#include <cmath>

#include "core/expression.hpp"
#include "ops/elementwise.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

/// No spelling of a mask takes more operations in a row.
constexpr int kLongestSpelling = 12;

/// Integers that are the offset, plus each position times its axis's slope.
struct Ramp {
  Ints slopes;
  Size offset;

  bool operator==(const Ramp&) const = default;
};

/// As a broadcast would stretch it. None if it varies along an axis that might be stretched.
std::optional<Ramp> stretched(std::optional<Ramp> ramp, const Sizes& from, const Sizes& to) {
  if (!ramp) return {};
  const std::size_t added = to.size() - from.size();
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (ramp->slopes[axis] != 0 && from[axis] != to[added + axis]) return {};
  }
  ramp->slopes.insert(ramp->slopes.begin(), added, 0);
  return ramp;
}

/// None if the reshape does more than add and drop axes of size 1.
std::optional<Ramp> reshaped(const std::optional<Ramp>& ramp, const Sizes& from, const Sizes& to) {
  if (!ramp) return {};
  Ramp result{Ints(to.size()), ramp->offset};
  std::size_t next = 0;
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] == 1) continue;
    while (next < from.size() && from[next] == 1) ++next;
    if (next == from.size() || from[next] != to[axis]) return {};
    result.slopes[axis] = ramp->slopes[next++];
  }
  return result;
}

std::optional<Ramp> ramp_of(const Value& x, int depth);

/// The node's first operand, plus `sign` times its second.
std::optional<Ramp> ramp_of_operands(const Node& node, std::int64_t sign, int depth) {
  const auto of = [&](const Value& x) {
    return stretched(ramp_of(x, depth + 1), x.sizes(), node.types[0].sizes());
  };
  std::optional<Ramp> sum = of(node.inputs[0]);
  const std::optional<Ramp> other = sum ? of(node.inputs[1]) : std::nullopt;
  if (!sum || !other) return {};
  for (std::size_t axis = 0; axis < sum->slopes.size(); ++axis)
    sum->slopes[axis] += sign * other->slopes[axis];
  sum->offset = sum->offset + other->offset * sign;
  return sum;
}

std::optional<Ramp> ramp_of(const Value& x, int depth) {
  if (x.dtype() != DType::kI64 || depth > kLongestSpelling) return {};
  const Node& node = x.node();
  Ramp flat{Ints(x.rank()), 0};
  if (const std::optional<Scalar> number = ops::filling(x)) {
    if (!std::in_range<std::int32_t>(number->integer())) return {};  // No sum may overflow.
    return Ramp{flat.slopes, number->integer()};
  }
  if (const std::optional<Size> size = ops::size_held_by(x)) return Ramp{flat.slopes, *size};
  if (node.is(ops::kMap)) {
    const std::vector<Step>& steps = node.attributes.expression("body").steps;
    if (steps.size() != 1 || steps[0].op != ScalarOp::kIndex) return {};
    flat.slopes[steps[0].which()] = 1;
    return flat;
  }
  if (ops::is(x, ScalarOp::kAdd) || ops::is(x, ScalarOp::kSub))
    return ramp_of_operands(node, ops::is(x, ScalarOp::kAdd) ? 1 : -1, depth);
  if (!node.is(ops::kReshape) && !node.is(ops::kBroadcast)) return {};
  const std::optional<Ramp> inner = ramp_of(node.inputs[0], depth + 1);
  return node.is(ops::kReshape) ? reshaped(inner, node.inputs[0].sizes(), x.sizes())
                                : stretched(inner, node.inputs[0].sizes(), x.sizes());
}

/// What a tensor holds at the keys that are seen, and at those that are hidden.
using Sides = std::array<Scalar, 2>;

class Triangle {
 public:
  explicit Triangle(const Sizes& scores) : matrix_(scores.end() - 2, scores.end()) {}

  std::optional<Sides> sides_of(const Value& x, int depth = 0) const {
    if (const std::optional<Scalar> number = ops::filling(x)) return Sides{*number, *number};
    if (depth > kLongestSpelling || !has_matrices(x)) return {};
    const Node& node = x.node();
    if (node.is(ops::kReshape) || node.is(ops::kBroadcast))
      return sides_of(node.inputs[0], depth + 1);
    if (!node.op->scalar) return {};
    if (ops::is(x, ScalarOp::kLess) || ops::is(x, ScalarOp::kLessEqual)) {
      if (const std::optional<Sides> sides = sides_of_comparison(x, depth)) return sides;
    }
    std::array<Sides, 3> operands{};
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const std::optional<Sides> operand = sides_of(node.inputs[i], depth + 1);
      if (!operand) return {};
      operands[i] = *operand;
    }
    const auto on = [&](std::size_t side) {
      return evaluate(*node.op->scalar, node.inputs.back().dtype(), x.dtype(), operands[0][side],
                      operands[1][side], operands[2][side]);
    };
    return Sides{on(0), on(1)};
  }

 private:
  bool has_matrices(const Value& x) const {
    return x.rank() >= 2 && x.size(-2) == matrix_[0] && x.size(-1) == matrix_[1];
  }

  std::optional<Sides> sides_of_comparison(const Value& x, int depth) const {
    // It holds where this is at most 0.
    std::optional<Ramp> excess = ramp_of_operands(x.node(), -1, depth);
    if (!excess) return {};
    if (ops::is(x, ScalarOp::kLess)) excess->offset = excess->offset + 1;
    const auto along = [&](std::int64_t query, std::int64_t key, const Size& offset) {
      Ints slopes(x.rank() - 2);
      slopes.insert(slopes.end(), {query, key});
      return Ramp{slopes, offset};
    };
    const Size lead = matrix_[1] - matrix_[0];
    const bool is_seen = *excess == along(-1, 1, 0 - lead);
    if (!is_seen && *excess != along(1, -1, lead + 1)) return {};
    return Sides{Scalar::of_integer(DType::kBool, is_seen ? 1 : 0),
                 Scalar::of_integer(DType::kBool, is_seen ? 0 : 1)};
  }

  Sizes matrix_;
};

}  // namespace

std::optional<Value> without_causal_mask(const Value& bias, const Sizes& scores) {
  const Triangle triangle(scores);
  if (const std::optional<Sides> sides = triangle.sides_of(bias)) {
    const bool is_mask = (*sides)[0].real() == 0 && (*sides)[1].real() == -HUGE_VAL;
    return is_mask ? std::optional(Value()) : std::nullopt;
  }
  if (!ops::is(bias, ScalarOp::kSelect)) return {};
  const Values& operands = bias.node().inputs;
  const std::optional<Sides> condition = triangle.sides_of(operands[0]);
  if (!condition || (*condition)[0] == (*condition)[1]) return {};
  const std::size_t seen = (*condition)[0].integer() != 0 ? 1 : 2;
  return ops::is_filled_with(operands[3 - seen], -HUGE_VAL) ? std::optional(operands[seen])
                                                            : std::nullopt;
}

}  // namespace spool

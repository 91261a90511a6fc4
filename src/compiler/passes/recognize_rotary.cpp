#include "compiler/passes.hpp"
#include "compiler/patterns.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace spool::passes {
namespace {

using namespace patterns;

/// x, if the value is the first or the second half of its last axis.
Value whole_of(const Value& half, bool is_second) {
  if (!half || !half.node().is(ops::kSlice)) return {};
  const Node& slice = half.node();
  const Value& x = slice.inputs[0];
  const bool matches = std::cmp_equal(slice.attributes.integer("axis") + 1, x.rank()) &&
                       slice.attributes.integer("step") == 1 && x.size(-1) == half.size(-1) * 2 &&
                       slice.arguments[0] == (is_second ? half.size(-1) : 0);
  return matches ? x : Value();
}

/// x, if the value is minus its second half and then its first.
Value before_quarter_turn(const Value& value) {
  const Node& join = value.node();
  if (!join.is(ops::kConcat) || join.inputs.size() != 2 ||
      std::cmp_not_equal(join.attributes.integer("axis") + 1, value.rank())) {
    return {};
  }
  const Value x = whole_of(operand(join.inputs[0], kNeg), true);
  return x == whole_of(join.inputs[1], false) ? x : Value();
}

/// With a last but one axis of 2.
Value in_halves(const Value& x) {
  Sizes sizes = x.sizes();
  sizes.back() = sizes.back() / 2;
  sizes.insert(sizes.end() - 1, 2);
  return reshape(x, sizes);
}

/// The halves are swapped by a view, and the sign goes to the sines, which all layers share.
Value rotated(const Value& x, const Value& cosines, const Value& sines, const Sizes& sizes) {
  for (const Value& table : {cosines, sines}) {
    if (table.rank() == 0 || table.size(-1) != x.size(-1)) return {};
  }
  if (!is_float(x.dtype()) || x.rank() == kMaxRank || x.sizes() != sizes) return {};
  const Value signs = reshape(ops::indices_up_to(2, x.dtype()) * 2 - 1, {2, 1});
  const Value halves = in_halves(x);
  return reshape(halves * in_halves(cosines) + reverse(halves, -2) * (in_halves(sines) * signs),
                 sizes);
}

}  // namespace

Graph recognize_rotary(const Graph& graph) {
  return rewrite(graph, [](const Node& node) -> Replacement {
    if (node.op->scalar != kAdd) return {};
    return either_order(node.result(), kAdd, [&](const Value& straight, const Value& across) {
      return either_order(across, kMul, [&](const Value& turned, const Value& sines) {
        const Value x = before_quarter_turn(turned);
        return either_order(straight, kMul, [&](const Value& same, const Value& cosines) {
          return same == x ? rotated(x, cosines, sines, node.types[0].sizes()) : Value();
        });
      });
    });
  });
}

}  // namespace spool::passes

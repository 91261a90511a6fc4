#include <algorithm>

#include "compiler/passes.hpp"
#include "ops/elementwise.hpp"

namespace spool::passes {
namespace {

bool is_narrow(const Value& value) {
  return is_float(value.dtype()) && byte_size(value.dtype()) < 4;
}

/// Whether the node sums many floats for each result, and is fast only in f32.
bool needs_width(const Node& node) {
  using namespace primitives;  // NOLINT(google-build-using-namespace)
  static constexpr std::array kHeavy{&kMatmul,       &kConv,      &kConvWeightGrad,
                                     &kPool,         &kPoolGrad,  &kSoftmax,
                                     &kCrossEntropy, &kNormalize, &kAttention};
  return std::ranges::find(kHeavy, node.op->primitive) != kHeavy.end() && is_narrow(node.inputs[0]);
}

}  // namespace

Graph widen_floats(const Graph& graph) {
  std::unordered_map<Value, Value> unrounded;  // Of values of the old graph.
  return Rewriter().run(graph, [&](const Node& old, const Rewriter& now) -> Replacement {
    const auto is_unrounded = [&](const Value& input) { return unrounded.contains(input); };
    const bool follows = (old.op->scalar || old.op->view != nullptr) &&
                         std::ranges::any_of(old.inputs, is_unrounded);
    if (!follows && !needs_width(old)) return {};

    Values inputs;
    for (const Value& input : old.inputs) {
      inputs.push_back(is_unrounded(input) ? unrounded[input] : ops::widened(now[input]));
    }
    const DType dtype = old.types[0].dtype;
    if (old.op->scalar == ScalarOp::kCast) return cast(inputs[0], dtype);
    const Value wide = remake(old, std::move(inputs));
    if (wide.dtype() != dtype) unrounded[old.result()] = wide;
    return cast(wide, dtype);
  });
}

}  // namespace spool::passes

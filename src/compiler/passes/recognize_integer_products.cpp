#include <algorithm>
#include <cmath>

#include "compiler/evaluate.hpp"
#include "compiler/passes.hpp"
#include "ops/elementwise.hpp"
#include "ops/integer_matmul.hpp"
#include "ops/products.hpp"
#include "ops/views.hpp"

namespace spool::passes {
namespace {

/// So many products of two differences of bytes cannot overflow an i32.
constexpr std::int64_t kDeepest = (std::int64_t{1} << 31) / (255 * 255);

/// (codes - zero) * scale, where the last two are constants in f32 that broadcast to the first.
struct Dequantized {
  Value codes;
  Value zero;
  Value scale;

  /// Whether zero and scale are the same all along the axes that are summed over.
  bool is_per_tensor() const { return zero.type().count() == 1 && scale.type().count() == 1; }
  bool is_per_column() const {
    const auto fits = [](const Value& x) {
      return x.rank() == 0 || x.type().count() == x.size(-1);
    };
    return fits(zero) && fits(scale);
  }
};

std::optional<Dequantized> match_scaled(const Value& steps, const Value& scale) {
  const bool is_shifted = ops::is(steps, ScalarOp::kSub);
  const Value& numbers = is_shifted ? steps.node().inputs[0] : steps;
  if (!ops::is(numbers, ScalarOp::kCast) || !scale.node().is_constant) return {};
  const Value& codes = numbers.node().inputs[0];
  if (codes.dtype() != DType::kU8 && codes.dtype() != DType::kI8) return {};
  const Value zero = is_shifted ? steps.node().inputs[1] : ops::scalar(DType::kF32, 0);
  if (!zero.node().is_constant) return {};
  return Dequantized{codes, zero, scale};
}

/// Looks through the views that are between a dequantisation and its product.
std::optional<Dequantized> match(Value x) {
  Nodes views;
  for (; x.node().is(ops::kTranspose) || x.node().is(ops::kReshape); x = Value(x.node().inputs[0]))
    views.push_back(&x.node());
  if (x.dtype() != DType::kF32 || !ops::is(x, ScalarOp::kMul)) return {};
  std::optional<Dequantized> found = match_scaled(x.node().inputs[0], x.node().inputs[1]);
  if (!found || found->codes.sizes() != x.sizes()) return {};
  for (auto view = views.rbegin(); view != views.rend(); ++view) {
    for (Value* each : {&found->zero, &found->scale}) {
      if (each->type().count() == 1) continue;
      if (!(*view)->is(ops::kTranspose)) return {};
      *each = remake(**view, {ops::with_rank(*each, found->codes.rank())});
    }
    found->codes = remake(**view, {found->codes});
  }
  return found;
}

/// Of rank 0, if it is one number, or else 1.
Value listed(const Value& x) { return x.type().count() == 1 ? reshape(x, {}) : flatten(x); }

/// The zero point in the type of the codes, or none if that has no such number.
Value zero_code(const Dequantized& x) {
  const DType dtype = x.codes.dtype();
  const Tensor zeros = evaluate_once({listed(x.zero)})[0];
  const auto is_code = [&](double zero) {
    return zero == std::floor(zero) && zero >= lowest(dtype) && zero <= highest(dtype);
  };
  return std::ranges::all_of(zeros.values<float>(), is_code) ? constant(convert(zeros, dtype))
                                                             : Value();
}

}  // namespace

Graph recognize_integer_products(const Graph& graph) {
  return rewrite(graph, [](const Node& node) -> Replacement {
    if (!ops::is_bare_product(node) || node.is_constant || node.attributes.has("packed")) return {};
    const bool is_conv = node.is(ops::kConv);
    const Value& weights = node.inputs[1];
    // A few channels for each group are faster as floats.
    if (!weights.node().is_constant ||
        (is_conv ? node.attributes.integer("groups") != 1 : weights.rank() != 2) ||
        (weights.type().count() / max(weights.size(-1), 1)).value() > kDeepest) {
      return {};
    }
    const std::optional<Dequantized> b = match(weights);
    const std::optional<Dequantized> a = b ? match(node.inputs[0]) : std::nullopt;
    if (!a || !a->is_per_tensor() || !b->is_per_column()) return {};
    const Value a_zero = zero_code(*a);
    const Value b_zero = zero_code(*b);
    if (!a_zero || !b_zero) return {};

    const Value sums =
        is_conv ? ops::conv_integer(a->codes, b->codes, ops::Sliding::of(node), 1, a_zero, b_zero)
                : ops::matmul_integer(a->codes, b->codes, a_zero, b_zero);
    return cast(sums, DType::kF32) * (listed(a->scale) * listed(b->scale));
  });
}

}  // namespace spool::passes

// The gradients of layer normalisation and of attention, as a few products, maps and reductions.
// That of attention holds two copies of all its scores.
#include <cmath>

#include "devices/gpu/codegen/formula.hpp"
#include "devices/gpu/codegen/product.hpp"
#include "primitives/softmax.hpp"

namespace spool::gpu {
namespace {

using enum ScalarOp;
using primitives::Fold;

/// [batch, position, head, feature] as [batch, head, position, feature], or the reverse.
Array swap_heads(Array x) {
  std::swap(x.view.sizes[1], x.view.sizes[2]);
  std::swap(x.view.strides[1], x.view.strides[2]);
  return x;
}

/// [batch, head, row, column] as a matrix for each head of the keys, in which the rows of the heads
/// that it serves follow one another. Its depth is the columns.
Matrices by_key_head(const Array& x, std::int64_t key_heads) {
  const auto& [offset, sizes, strides] = x.view;
  const std::int64_t each = sizes[1] / key_heads;
  return {x,
          {0, {sizes[0], key_heads}, {strides[0], each * strides[1]}},
          {0, {each, sizes[2]}, {strides[1], strides[2]}},
          {0, {sizes[3]}, {strides[3]}}};
}

Matrices transposed(Matrices matrices) {
  std::swap(matrices.outer, matrices.depth);
  return matrices;
}

/// Turns the products of queries and keys into their weights, and the gradient of those weights
/// into that of the products.
void pass_softmax(Planning& p, const Array& products, const Array& gradient) {
  const Shape& all = products.shape();
  const Shape rows = with_last(all, 1);
  const DType dtype = p.result().dtype;
  const double scale = p.attributes.real("scale");
  const auto score = [&](Formula& f) {
    const bool is_biased = p.input_count() > primitives::kBiasOfGradient;
    Term bias = is_biased ? f.read(p.input(primitives::kBiasOfGradient)) : f.real(0);
    if (p.attributes.flag("causal")) {
      const Term lead = f.integer(all[3] - all[2]);
      bias = term_of(kSelect, term_of(kLessEqual, f.index(3) - f.index(2), lead), bias,
                     f.real(-HUGE_VAL));
    }
    return cast(cast(f.read(products) * f.real(scale) + bias, dtype), products.dtype);
  };

  Formula first(p, all, dtype);
  const Array peaks = first.fold(Fold::kMax, {score(first)}, rows)[0];

  Formula second(p, all, dtype);
  const Term term = term_of(kExp, score(second) - second.read(peaks));
  const std::vector<Array> sums =
      second.fold(Fold::kSum, {term, term * second.read(gradient)}, rows);

  Formula third(p, all, dtype);
  const Term peak = third.read(peaks);
  const Term total = third.read(sums[0]);
  const auto unless_zeroed = [&](Term x) {
    if (p.attributes.flag("zero_nan_rows"))
      return term_of(kSelect, term_of(kEqual, total, total), x, third.real(0));
    if (!p.attributes.flag("zero_masked_rows")) return x;
    return term_of(kSelect, term_of(kEqual, peak, third.real(-HUGE_VAL)), third.real(0), x);
  };
  const Term weight = unless_zeroed(term_of(kExp, score(third) - peak) / total);
  const Term mean = unless_zeroed(third.read(sums[1]) / total);
  third.store({weight, weight * (third.read(gradient) - mean) * third.real(scale)},
              {products, gradient});
}

}  // namespace

void plan_attention_grad(Planning& p) {
  const Shape scores = with_last(swap_heads(p.input(0)).shape(), p.input(1).shape()[1]);
  if (element_count(scores) == 0) {
    for (const Array& result : p.results()) p.add(filling(result, Scalar::of(result.dtype, 0.0)));
    return;
  }
  const std::int64_t key_heads = p.input(1).shape()[2];
  const auto operand = [&](std::size_t input) {
    return by_key_head(swap_heads(p.input(input)), key_heads);
  };
  const Matrices q = operand(0);
  const Matrices k = operand(1);
  const Matrices dy = operand(3);
  const Array weights = product_of(p, q, k, scores);
  const Array slopes = product_of(p, dy, operand(2), scores);
  pass_softmax(p, weights, slopes);

  const auto give = [&](std::size_t number, const Matrices& a, const Matrices& b) {
    const Array result = p.result(number);
    if (result.count() == 0) return;
    const Array sums = product_of(p, a, transposed(b), swap_heads(result).shape());
    Formula copy(p, result.shape(), result.dtype);
    copy.store({copy.read(swap_heads(sums))}, {result});
  };
  give(0, by_key_head(slopes, key_heads), k);
  give(1, transposed(by_key_head(slopes, key_heads)), q);
  give(2, transposed(by_key_head(weights, key_heads)), dy);
}

void plan_normalize_grad(Planning& p) {
  const Array x = p.input(0);
  const Shape& all = x.shape();
  if (all.back() == 0) return;
  const Shape rows = with_last(all, 1);
  const auto mean = [&](Formula& f, const Array& sums) {
    return f.read(sums) / cast(f.integer(all.back()), sums.dtype);
  };
  // Elements count from the row's first, so that a mean far from zero loses none of their digits.
  const auto element = [&](Formula& f) {
    const Term own = f.read(x);
    return own - f.read(x.viewed({x.view.offset, rows, x.view.strides}));
  };
  const auto slope = [&](Formula& f) {
    const Term dy = f.read(p.input(2));
    return dy * f.read(p.input(1));
  };

  Formula first(p, all, x.dtype);
  const std::vector<Array> sums = first.fold(Fold::kSum, {element(first), slope(first)}, rows);
  const auto centred = [&](Formula& f) {
    const Term own = element(f);
    return own - mean(f, sums[0]);
  };

  Formula second(p, all, x.dtype);
  const Term apart = centred(second);
  const std::vector<Array> moments =
      second.fold(Fold::kSum, {apart * apart, slope(second) * apart}, rows);
  const auto inverse_deviation = [&](Formula& f) {
    return term_of(kRsqrt, mean(f, moments[0]) + f.real(p.attributes.real("epsilon")));
  };

  Formula third(p, all, x.dtype);
  const Term inverse = inverse_deviation(third);
  const Term tilt = mean(third, moments[1]) * inverse;
  const Term dx = (slope(third) - mean(third, sums[1]) - centred(third) * inverse * tilt) * inverse;
  third.store({p.input_count() > 3 ? dx + third.read(p.input(3)) : dx}, {p.result()});

  Formula fourth(p, all, x.dtype);
  const Term dy = fourth.read(p.input(2));
  fourth.fold(Fold::kSum, {dy * centred(fourth) * inverse_deviation(fourth), dy},
              with_last(Shape::filled(all.size(), 1), all.back()), {p.result(1), p.result(2)});
}

}  // namespace spool::gpu

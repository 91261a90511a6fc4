#include "onnx/operators/fourier.hpp"

#include <bit>
#include <numbers>

#include "compiler/evaluate.hpp"
#include "graph/trace.hpp"
#include "ops/control.hpp"
#include "ops/elementwise.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace {

/// Up to this length, one product with the whole matrix beats two smaller ones and their copies.
constexpr std::int64_t kMaxDirect = 128;

/// Each of these takes [rows, n].
using Transform = Complex (*)(const Complex&);

/// The complex product, given that of two real parts. `b` has both parts.
template <class Multiply>
Complex product_of(const Complex& a, const Complex& b, Multiply multiply) {
  if (!a.imaginary) return b.map([&](const Value& part) { return multiply(a.real, part); });
  return {multiply(a.real, b.real) - multiply(a.imaginary, b.imaginary),
          multiply(a.real, b.imaginary) + multiply(a.imaginary, b.real)};
}

/// exp(-2πi k / n), for integers k.
Complex roots(const Value& k, const Size& n, DType dtype) {
  // Whole quarter turns are taken off as integers, so the zeros are exact, and f32 is enough for
  // what is left to run time.
  const Value period = to_value(max(n, 1));
  const Value fourfold = fmod(k, period) * 4;
  const Value quarters = ops::div_truncating(fourfold + to_value(n / 2), period);
  const DType wide = quarters.node().is_constant ? DType::kF64 : dtype;
  const Value rest =
      cast(fourfold - quarters * period, wide) / cast(period, wide) * (std::numbers::pi / 2);
  const auto cosine_after = [&](const Value& turned) {
    const Value part = where(equal(bitwise_and(turned, 1), 0), cos(rest), 0 - sin(rest));
    return where(equal(bitwise_and(turned, 2), 0), part, 0 - part);
  };
  return Complex{cosine_after(quarters), cosine_after(quarters + 1)}.map([&](const Value& part) {
    const Value table = cast(part, dtype);
    // Constant folding leaves alone what is so much larger than its inputs.
    return table.node().is_constant ? constant(evaluate_once({table})[0]) : table;
  });
}

/// exp(-2πi jk / n), as [rows j, columns k].
Complex root_matrix(const Size& rows, const Size& columns, const Size& n, DType dtype) {
  return roots(expand_dims(ops::indices_up_to(rows), {1}) * ops::indices_up_to(columns), n, dtype);
}

Complex direct(const Complex& x) {
  const Size n = x.real.size(1);
  return product_of(x, root_matrix(n, n, n, x.real.dtype()), matmul);
}

/// Cooley and Tukey's step, for n = a b: transforms of length a, a rotation, and those of length b.
Complex in_two_steps(const Complex& x, const Size& a, const Size& b, Transform transform) {
  const Size rows = x.real.size(0);
  const auto exchange = [&](const Complex& z, const Sizes& from, const Sizes& to) {
    return z.map([&](const Value& part) {
      return reshape(ops::transpose_matrices(reshape(part, from)), to);
    });
  };
  const Complex first = transform(exchange(x, {rows, a, b}, {rows * b, a}));
  const Complex rotated = product_of(first.map([&](const Value& part) {
    return reshape(part, {rows, b, a});
  }),
                                     root_matrix(b, a, a * b, x.real.dtype()), mul);
  const Complex second = transform(exchange(rotated, {rows, b, a}, {rows * a, b}));
  return exchange(second, {rows, a, b}, {rows, a * b});
}

/// Bluestein's method: any transform is a convolution with a chirp, which can be done by transforms
/// of any `length` from 2n - 1 up.
template <class Longer>
Complex by_convolution(const Complex& x, const Size& length, Longer transform) {
  const Size n = x.real.size(1);
  const DType dtype = x.real.dtype();
  const auto chirp_at = [&](const Value& j) { return roots(j * j, 2 * n, dtype); };
  const Complex chirp = chirp_at(ops::indices_up_to(n));
  const Value places = expand_dims(ops::indices_up_to(length), {0});
  const Complex filter =
      transform(chirp_at(minimum(places, to_value(length) - places)).conjugate());
  const Complex padded = product_of(x, chirp, mul).map([&](const Value& part) {
    return pad(part, {0, 0}, {0, length - n});
  });
  const Complex sums =
      transform(product_of(transform(padded), filter, mul).conjugate()).conjugate();
  return product_of(sums.map([&](const Value& part) {
    return ops::narrow(part, 1, 0, n) / to_value(length, dtype);
  }),
                    chirp, mul);
}

Complex of_known_length(const Complex& x) {
  const std::int64_t n = x.real.size(1).value();
  if (n <= kMaxDirect) return direct(x);
  for (std::int64_t factor = kMaxDirect; factor > 1; --factor) {
    if (n % factor == 0 && factor <= n / factor)
      return in_two_steps(x, factor, n / factor, of_known_length);
  }
  const std::uint64_t length = std::bit_ceil(static_cast<std::uint64_t>(2 * n - 1));
  return by_convolution(x, static_cast<std::int64_t>(length), of_known_length);
}

Complex of_free_length(const Complex& x) {
  const Size n = x.real.size(1);
  const auto parts = [](const Complex& z) { return Values{z.real, z.imaginary}; };
  const auto if_long = [&] {
    // The factors of n are not known, but those of a square are.
    const Value root = sqrt(to_value(2 * n, DType::kF32));
    const Size nearest = max(Trace::measure(cast(round(root), DType::kI64)), 1);
    const Size side = nearest + is_less(nearest * nearest, 2 * n);
    return parts(by_convolution(
        x, side * side, [&](const Complex& z) { return in_two_steps(z, side, side, direct); }));
  };
  const Values result =
      ops::branch(is_less(kMaxDirect, n), if_long, [&] { return parts(direct(x)); });
  return {result[0], result[1]};
}

}  // namespace

Shape fourier_table_shape(const Size& length) {
  const std::int64_t n = length.is_constant() ? length.value() : 0;
  return {n, n <= kMaxDirect ? n : 1};
}

Complex fourier_transform(const Complex& x) {
  const Sizes sizes = x.real.sizes();
  const Size& n = sizes.back();
  if (surely_less(Trace::kEndless, n)) fail("a signal of {} elements is too long", n);
  const Sizes matrix{product(std::span(sizes).first(sizes.size() - 1)), n};
  const Complex rows = x.map([&](const Value& part) { return reshape(part, matrix); });
  Complex spectra = n.is_constant() ? of_known_length(rows) : of_free_length(rows);
  if (!x.imaginary) {
    // A bin that is its own mirror image is real. Rounding errors would give it a random phase.
    const Value twice = ops::indices_up_to(n) * 2;
    spectra.imaginary =
        where(logical_or(equal(twice, 0), equal(twice, to_value(n))), 0, spectra.imaginary);
  }
  return spectra.map([&](const Value& part) { return reshape(part, sizes); });
}

}  // namespace spool::onnx

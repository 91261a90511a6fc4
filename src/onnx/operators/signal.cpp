#include <algorithm>
#include <numbers>

#include "onnx/operators/families.hpp"
#include "onnx/operators/fourier.hpp"
#include "onnx/operators/operands.hpp"
#include "onnx/scope.hpp"
#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace {

/// ONNX keeps a number along the last axis: its real part, and perhaps its imaginary one.
Complex split_parts(const Value& x) {
  const std::int64_t parts = x.size(-1).value();
  if (parts != 1 && parts != 2) fail("the last axis of {} must have size 1 or 2", x.type());
  const auto part = [&](std::int64_t i) {
    return squeeze(ops::narrow(ops::widened(x), -1, i, 1), {-1});
  };
  return {part(0), parts == 2 ? part(1) : Value()};
}

Value join_parts(const Complex& z, DType dtype) {
  const Complex parts =
      z.map([&](const Value& part) { return expand_dims(cast(part, dtype), {-1}); });
  return parts.imaginary ? concatenate({parts.real, parts.imaginary}, -1) : parts.real;
}

/// Cuts the last axis to a length, or fills it up with zeros.
Complex with_length(const Complex& z, const Size& length) {
  return z.map([&](const Value& part) {
    Sizes sizes = part.sizes();
    const Value kept = ops::narrow(part, -1, 0, min(sizes.back(), length));
    sizes.back() = length;
    return ops::spread(kept, Sizes(sizes.size(), 0), Ints(sizes.size(), 1), sizes);
  });
}

Complex transformed(const Call& c, const Complex& z) {
  c.scope().context.count_constant(z.real.dtype(), fourier_table_shape(z.real.size(-1)));
  return fourier_transform(z);
}

Complex forward(const Call& c, const Complex& z, bool onesided) {
  const Size length = z.real.size(-1);
  return with_length(transformed(c, z), onesided ? length / 2 + 1 : length);
}

Complex backward(const Call& c, const Complex& z, const Size& length, bool onesided) {
  const Value count = to_value(length, z.real.dtype());
  Value weights = 1 / count;
  if (onesided) {
    // A bin stands for its mirror image too, unless it is its own. Those past the middle are
    // unused.
    const Value twice = ops::indices_up_to(length) * 2;
    const Value n = to_value(length);
    const Value uses = cast(less_equal(twice, n), DType::kI64) +
                       cast(logical_and(greater(twice, 0), less(twice, n)), DType::kI64);
    weights = cast(uses, count.dtype()) / count;
  }
  const Complex weighted = z.conjugate().map([&](const Value& part) { return part * weights; });
  const Complex signal = transformed(c, weighted).conjugate();
  return onesided ? Complex{signal.real, {}} : signal;
}

Replacement convert_dft(Call& c) {
  const bool inverse = c.flag("inverse");
  const bool onesided = c.flag("onesided");
  std::int64_t given = c.integer("axis", c.opset < 20 ? 1 : -2);
  if (c.has_input(2)) given = c.size(2).value();
  const auto axis = static_cast<std::int64_t>(resolve_axis(given, c[0].rank()));
  if (axis + 1 == std::ssize(c[0].sizes())) fail("the last axis holds the parts of a number");

  Size length = inverse && onesided ? 2 * (c[0].size(axis) - 1) : c[0].size(axis);
  if (c.has_input(1)) length = c.size(1);
  if (surely_less(length, 1)) fail("the length must be at least 1, not {}", length);
  const Complex z = with_length(split_parts(ops::move_axis(c[0], axis, -2)), length);
  const Complex result = inverse ? backward(c, z, length, onesided) : forward(c, z, onesided);
  return ops::move_axis(join_parts(result, c[0].dtype()), -2, axis);
}

Replacement convert_stft(Call& c) {
  // PyTorch exports a real signal without its last axis.
  const Value signal = c[0].rank() == 2 ? expand_dims(c[0], {2}) : of_rank(c[0], 3);
  const Size step = c.size(1);
  Size length = c.has_input(3) ? c.size(3) : signal.size(1);
  if (c.has_input(2) && (!c.has_input(3) || !length.is_constant())) length = c[2].size(0);
  const Value checked = ops::require(
      signal, {min(min(min(step, length), signal.size(1) - length + 1), 1), 1,
               "the step and the frame must be at least 1, and the signal at least one frame"});

  const Value starts =
      ops::indices_up_to((signal.size(1) - length) / max(step, 1) + 1) * to_value(step);
  const Value places = expand_dims(starts, {1}) + ops::indices_up_to(length);
  const auto spectra = [&](const Value& x) {
    const Complex frames = split_parts(x).map([&](const Value& part) {
      const Value samples = take(part, places, 1);
      return c.has_input(2) ? samples * cast(of_sizes(c[2], {length}), samples.dtype()) : samples;
    });
    return join_parts(forward(c, frames, c.flag("onesided", true)), frames.real.dtype());
  };
  if (signal.dtype() != DType::kF32 || !surely_at_most(length, 32))
    return cast(spectra(checked), signal.dtype());
  // In f32, a bin of a few terms often cancels to exactly 0, and models divide by it for the phase.
  // So each third of the mantissa is transformed by itself.
  const auto leading = [](const Value& x) { return cast(cast(x, DType::kBF16), DType::kF32); };
  const Value high = leading(checked);
  const Value middle = leading(checked - high);
  return spectra(high) + spectra(middle) + spectra(checked - high - middle);
}

/// What a table is computed in: f64, unless that would be left to run time for a narrower result.
DType table_type(Call& c) {
  const auto is_known = [](const Value& input) { return input.node().is_constant; };
  const bool is_wide = c.dtype("output_datatype", DType::kF32) == DType::kF64;
  return is_wide || std::ranges::all_of(c.inputs(), is_known) ? DType::kF64 : DType::kF32;
}

/// a - b cos(θ) + d cos(2θ), over one turn.
Value cosine_window(Call& c, double a, double b, double d) {
  const Size size = c.size(0);
  const Size period = c.flag("periodic", true) ? size : size - 1;
  const DType dtype = table_type(c);
  // In terms of sin²(θ / 2) nothing cancels near the ends.
  const Value places = ops::indices_up_to(size, dtype);
  const Value whole = to_value(period, dtype);
  const Value sine = sin(minimum(places, whole - places) * std::numbers::pi / whole);
  const Value s = sine * sine;
  return cast((s * (8 * d) + (2 * b - 8 * d)) * s + (a - b + d),
              c.dtype("output_datatype", DType::kF32));
}

Replacement convert_mel_weight_matrix(Call& c) {
  const Size bands = c.size(0);
  const DType dtype = table_type(c);
  const auto number = [&](std::size_t input) { return cast(lone_element(c[input]), dtype); };
  // The mel scale, but for a factor that cancels.
  const Value lowest = log1p(number(3) / 700);
  const Value step = (log1p(number(4) / 700) - lowest) / to_value(bands + 2, dtype);
  const Value hertz = expm1(ops::indices_up_to(bands + 2, dtype) * step + lowest) * 700;
  const Value edges = floor((number(1) + 1) * hertz / number(2));
  const Value left = ops::narrow(edges, 0, 0, bands);
  const Value peak = ops::narrow(edges, 0, 1, bands);
  const Value right = ops::narrow(edges, 0, 2, bands);

  const Value bins = expand_dims(ops::indices_up_to(c.size(1) / 2 + 1, dtype), {1});
  const Value slope = where(less(bins, peak), (bins - left) / maximum(peak - left, 1),
                            (right - bins) / maximum(right - peak, 1));
  return cast(where(equal(bins, peak), 1, relu(slope)), c.dtype("output_datatype", DType::kF32));
}

constexpr Operator kSignalOperators[] = {
    {"BlackmanWindow", [](Call& c) -> Replacement { return cosine_window(c, 0.42, 0.5, 0.08); }},
    {"DFT", convert_dft},
    {"HammingWindow",
     [](Call& c) -> Replacement { return cosine_window(c, 25.0 / 46, 21.0 / 46, 0); }},
    {"HannWindow", [](Call& c) -> Replacement { return cosine_window(c, 0.5, 0.5, 0); }},
    {"MelWeightMatrix", convert_mel_weight_matrix},
    {"STFT", convert_stft},
};

}  // namespace

const Family kSignalFamily{"Signals", kSignalOperators};

}  // namespace spool::onnx

#include <spool/ops/quantize.hpp>

#include <bit>

#include "ops/codes.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

/// A scale or a zero point, which then broadcasts to a bare x.
Value shared_along(const Operand& numbers, const Value& x, const AxisRef& axis) {
  const std::int64_t along = ops::position(x, axis);
  Value given = ops::as_value(numbers, DType::kF32);
  if (given.dtype() != DType::kF32) fail("{} must hold f32", ops::mention(given));
  if (given.rank() == 0) return given;
  std::vector<Axis> others = x.type().axes;
  others.erase(others.begin() + along);
  return expand_dims(ops::stretched(given, others, ops::mention(x)), along);
}

constexpr std::int64_t kBlock = 32;
constexpr std::int64_t kMantissaBits = 23;

struct Format {
  DType floats;
  DType codes;  ///< Unsigned, and as wide.
  float top;
  std::int64_t nan;  ///< The code of all the elements of a block that has one.

  static Format of(MxFormat format) {
    return format == MxFormat::kE4m3 ? Format{DType::kF8E4M3FN, DType::kU8, 448, 0x7F}
                                     : Format{DType::kF4E2M1, DType::kU4, 6, 7};
  }

  bool is_packed() const { return info(codes).bits == 4; }
};

/// Undoes `in_runs` for an axis of this size.
Value out_of_runs(const Value& runs, std::int64_t axis, const Size& size) {
  return ops::narrow(merge(runs, {axis, axis + 1}), axis, 0, size);
}

/// What scales stand for.
Value powers_of_two(const Value& scales) {
  return cast(bitcast(cast(scales, DType::kU8), DType::kF8E8M0), DType::kF32);
}

/// The scale, in i32, of a block whose largest magnitude this is.
Value scale_for(const Value& largest, const Format& format, ScaleRounding rounding) {
  constexpr std::int32_t kMantissa = (1 << kMantissaBits) - 1;
  const auto top = std::bit_cast<std::int32_t>(format.top);
  // To round up, a mantissa above that of the top carries into the exponent.
  const std::int32_t carry = rounding == ScaleRounding::kUp ? kMantissa - (top & kMantissa) : 0;
  const Value exponent = right_shift(bitcast(largest, DType::kI32) + carry, kMantissaBits);
  Value scale = maximum(exponent - ((top >> kMantissaBits) - 127), 0);
  if (rounding == ScaleRounding::kUp) scale = where(isinf(largest), 254, scale);
  return where(isnan(largest), 255, scale);
}

}  // namespace

Value quantize(const Value& x, const Operand& scale, const std::optional<Operand>& zero_point,
               const AxisRef& axis) {
  return ops::written("quantize", {x, scale, zero_point.value_or(0)}, [&] {
    Value scaled = cast(ops::bare(x), DType::kF32) * shared_along(scale, x, axis);
    if (zero_point) scaled = scaled + shared_along(*zero_point, x, axis);
    return ops::named_like(ops::to_codes(scaled, zero_point ? DType::kU8 : DType::kI8), x);
  });
}

Value dequantize(const Value& q, const Operand& scale, const std::optional<Operand>& zero_point,
                 const AxisRef& axis) {
  return ops::written("dequantize", {q, scale, zero_point.value_or(0)}, [&] {
    if (!is_integer(q.dtype())) fail("{} must hold integers", ops::mention(q));
    Value steps = cast(ops::bare(q), DType::kF32);
    if (zero_point) steps = steps - shared_along(*zero_point, q, axis);
    return ops::named_like(steps * shared_along(scale, q, axis), q);
  });
}

Microscaled quantize_mx(const Value& x, MxFormat format, ScaleRounding scale_rounding,
                        const AxisRef& axis) {
  return ops::written("quantize_mx", {x}, [&] {
    const std::int64_t along = ops::position(x, axis);
    if (!is_float(x.dtype())) fail("{} must hold floats", ops::mention(x));
    const Format small = Format::of(format);
    const Value blocks = ops::in_runs(cast(ops::bare(x), DType::kF32), along, kBlock);
    const Value scales = scale_for(amax(abs(blocks), along + 1, true), small, scale_rounding);
    const Value numbers = clip(blocks * powers_of_two(254 - scales), -small.top, small.top);
    const Value all = cast(bitcast(cast(numbers, small.floats), small.codes), DType::kU8);
    Value codes = out_of_runs(where(equal(scales, 255), small.nan, all), along, x.size(along));
    if (small.is_packed()) {
      const Values halves = unstack(ops::in_runs(codes, ops::position(x, -1), 2), -1);
      codes = bitwise_or(halves[0], left_shift(halves[1], 4));
    }
    return Microscaled{ops::named_like(codes, x),
                       ops::named_like(cast(squeeze(scales, along + 1), DType::kU8), x)};
  });
}

Value dequantize_mx(const Value& codes, const Value& scales, MxFormat format, const AxisRef& axis) {
  return ops::written("dequantize_mx", {codes, scales}, [&] {
    const std::int64_t along = ops::position(codes, axis);
    if (codes.dtype() != DType::kU8 || scales.dtype() != DType::kU8) fail("it takes u8");
    const Format small = Format::of(format);
    const std::int64_t last = ops::position(codes, -1);
    const Value placed = ops::aligned_along(scales, codes, along);
    Value all = ops::bare(codes);
    if (small.is_packed()) {
      all = merge(stack({bitwise_and(all, 15), right_shift(all, 4)}, -1), {last, last + 1});
      // Where each element of the last axis has scales of its own, those show an odd tail.
      if (along != last && !surely_differ((placed.size(last) + 1) / 2, codes.size(last))) {
        all = ops::require(all, {(placed.size(last) + 1) / 2, codes.size(last),
                                 "the scales do not fit the codes"});
        all = ops::narrow(all, last, 0, placed.size(last));
      }
    }
    const Value numbers = cast(bitcast(cast(all, small.codes), small.floats), DType::kF32);
    const Value blocks = ops::in_runs(numbers, along, kBlock);
    Value factors = ops::bare(placed);
    for (const std::int64_t each : ops::all_axes(codes.rank())) {
      const Size& size = blocks.size(each > along ? each + 1 : each);
      if (surely_differ(placed.size(each), size))
        fail("{} must be {}, for {}", ops::mention(placed, each), size, ops::mention(codes, each));
      factors = ops::require(factors, {placed.size(each), size, "the scales do not fit the codes"});
    }
    const Value decoded = blocks * expand_dims(powers_of_two(factors), along + 1);
    return ops::named_like(out_of_runs(decoded, along, all.size(along)), codes);
  });
}

}  // namespace spool

#include <algorithm>
#include <cmath>

#include "ops/codes.hpp"
#include "ops/operands.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

using ops::cast_overflowing;
using ops::kInfinite;

/// Autodiff gives each gradient the element type that its value calls for.
Values pass_through(const Backward& b) { return {b.dy()}; }

const Op kCast = ops::scalar_operator<ScalarOp::kCast>(pass_through);
const Op kBitcast{.name = "bitcast", .primitive = &primitives::kCopy};

Attributes target(DType dtype) { return {{"to", std::string(to_string(dtype))}}; }

/// Between two types of one width.
Value reinterpreted(const Value& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (dtype == DType::kBool) return cast(reinterpreted(x, DType::kU8), dtype);
  return make(kBitcast, {x}, {{"as", std::string(to_string(dtype))}});
}

/// A float, rounded to a whole number.
Value whole_number(const Value& x, Rounding rounding) {
  switch (rounding) {
    case Rounding::kRint: return round(x);
    case Rounding::kFloor: return floor(x);
    case Rounding::kCeil: return ceil(x);
    case Rounding::kRound: {
      const Value inner = trunc(x);
      return where(greater_equal(abs(x - inner), 0.5), inner + sign(x), inner);
    }
    case Rounding::kOdd: {
      const Value below = floor(x);
      return where(equal(below, x), x, floor(below * 0.5) * 2 + 1);
    }
    default: return x;
  }
}

/// The nearest float is one of the two neighbours, and the other's bits differ from it by one.
Values expand_directed_cast(const Node& node) {
  const DType dtype = node.types[0].dtype;
  const Value x = ops::widened(node.inputs[0]);
  const bool is_real = is_float(x.dtype());
  const Value size = is_real ? abs(x) : ops::magnitude(x);
  const DType code = ops::unsigned_like(dtype);
  const auto size_of = [&](const Value& bits) { return cast(bitcast(bits, dtype), size.dtype()); };
  const auto count = [&](const Value& truth) { return cast(truth, code); };

  const Value nearest = cast_overflowing(size, dtype);
  const Value back = cast(nearest, size.dtype());
  Value is_above = greater(back, size);
  if (!is_real) {  // It may have been rounded to beyond the integers.
    const double beyond = std::ldexp(1, static_cast<int>(info(size.dtype()).bits));
    is_above = logical_or(is_above, greater_equal(ops::widened(nearest), beyond));
  }
  const Value is_inexact = logical_or(is_above, less(back, size));
  const Value inner = bitcast(nearest, code) - count(is_above);
  const Value is_negative = signbit(x);

  const Value goes_out = [&] {
    switch (static_cast<Rounding>(node.attributes.integer("rounding"))) {
      case Rounding::kFloor: return is_negative;
      case Rounding::kCeil: return logical_not(is_negative);
      case Rounding::kOdd: return equal(bitwise_and(inner, 1), 0);
      case Rounding::kRound:
        return logical_or(is_above, equal(size - size_of(inner), size_of(inner + 1) - size));
      default: return ops::scalar(DType::kBool, 0);
    }
  }();
  const Value result = bitcast(inner + count(logical_and(is_inexact, goes_out)), dtype);
  return {where(is_negative, -result, result)};
}

/// To a float, by any rounding but the usual one.
const Op kDirectedCast{.name = "cast",
                       .infer = ops::infer_composite,
                       .expand = expand_directed_cast,
                       .grad = pass_through,
                       .transposed = ops::remake_transposed};

/// x in a type from which a cast to `dtype` does not overflow, or else gives the nearest end.
Value within_range(const Value& x, DType dtype) {
  const bool needs_reals = dtype == DType::kF64 ? is_float(x.dtype()) : dtype == DType::kF8E8M0;
  Value wide = needs_reals && x.dtype() != DType::kF64
                   ? cast(x, dtype == DType::kF64 ? dtype : DType::kF32)
                   : ops::widened(x);
  const DType from = wide.dtype();
  if (is_float(from) && is_integer(dtype) && info(dtype).bits > 16) {
    // An infinity is cast to an integer type's end, which a float may not hold exactly.
    return where(greater_equal(wide, highest(dtype)), kInfinite, clip(wide, lowest(dtype)));
  }
  if (is_float(from) || lowest(from) < lowest(dtype)) wide = clip(wide, lowest(dtype));
  if (!is_float(from) && highest(from) <= highest(dtype)) return wide;
  const bool is_i64 = dtype == DType::kI64;  // Whose end is not a double.
  return clip(wide, {}, is_i64 ? Operand(INT64_MAX) : Operand(highest(dtype)));
}

Value cast_bare(Value x, DType dtype, Rounding rounding, bool saturate) {
  const DType from = x.dtype();
  if (dtype == DType::kBool || (from == DType::kBool && dtype != DType::kF8E8M0))
    return cast_overflowing(x, dtype);
  const bool is_usual = rounding == Rounding::kDefault ||
                        rounding == (is_float(dtype) ? Rounding::kRint : Rounding::kTrunc);
  if (!is_usual && is_float(from) && !is_float(dtype)) x = whole_number(ops::widened(x), rounding);
  if (saturate || (is_float(dtype) && !std::isinf(Scalar::of(dtype, kInfinite).real())))
    x = within_range(x, dtype);
  const bool is_exact = byte_size(dtype) >= 4 && byte_size(dtype) > byte_size(from);
  if (is_usual || is_exact || !is_float(dtype)) return cast_overflowing(x, dtype);
  return make(kDirectedCast, {x},
              target(dtype).with("rounding", static_cast<std::int64_t>(rounding)));
}

/// The counts by which the parts of an element are shifted.
Value places(std::size_t bits, DType whole) {
  const auto parts = static_cast<std::int64_t>(info(whole).bits / bits);
  return ops::indices_up_to(parts, whole) * bits;
}

}  // namespace

Value cast(const Value& x, DType dtype, Rounding rounding, bool saturate) {
  if (x && x.dtype() == dtype) return x;
  return ops::elementwise("cast", ops::Takes::kAnything, {x}, [&](const Values& v) {
    if (rounding > Rounding::kOdd) fail("there is no rounding {}", static_cast<int>(rounding));
    return cast_bare(v[0], dtype, rounding, saturate);
  });
}

Value bitcast(const Value& x, DType dtype) {
  return ops::elementwise("bitcast", ops::Takes::kAnything, {x}, [&](const Values& v) {
    const std::size_t from = info(x.dtype()).bits;
    const std::size_t to = info(dtype).bits;
    if (from == to) return reinterpreted(v[0], dtype);
    const Value bits = reinterpreted(v[0], ops::unsigned_like(x.dtype()));
    const DType code = ops::unsigned_like(dtype);
    return reinterpreted(
        from < to ? ops::pack_bits(bits, from, code) : cast(ops::unpack_bits(bits, to), code),
        dtype);
  });
}

namespace ops {

Value cast_overflowing(const Value& x, DType dtype) {
  return x.dtype() == dtype ? x : named_like(make(kCast, {bare(x)}, target(dtype)), x);
}

Value cast_saturating(const Value& x, DType dtype) {
  return cast_overflowing(within_range(x, dtype), dtype);
}

const Op kCodes = scalar_operator<ScalarOp::kCast>(pass_through);
const Op kRoundThrough = scalar_operator<ScalarOp::kRound>(pass_through);

Value as_codes(const Value& x, DType dtype) {
  return is_float(x.dtype()) && is_integer(dtype) ? make(kCodes, {x}, target(dtype))
                                                  : cast(x, dtype);
}

Value to_codes(const Value& steps, DType dtype, const Value& zero) {
  const Value rounded = make(kRoundThrough, {widened(steps)});
  const Value moved = zero ? rounded + cast(zero, rounded.dtype()) : rounded;
  return as_codes(within_range(moved, dtype), dtype);
}

Value widened(const Value& x) {
  return is_float(x.dtype()) && byte_size(x.dtype()) < 4 ? cast(x, DType::kF32) : x;
}

DType unsigned_like(DType dtype) {
  const auto* found = std::ranges::find_if(kDTypes, [&](const DTypeInfo& other) {
    return other.kind == DTypeKind::kUnsigned && other.bits == info(dtype).bits;
  });
  return static_cast<DType>(found - kDTypes.data());
}

Value magnitude(const Value& x) {
  const Value wrapped = cast(x, byte_size(x.dtype()) < 8 ? DType::kU32 : DType::kU64);
  return where(less(x, 0), -wrapped, wrapped);
}

Value pack_bits(const Value& x, std::size_t bits, DType whole) {
  const Value shifts = places(bits, whole);
  const Size& parts = shifts.size(0);
  if (x.rank() == 0) fail("it needs an axis along which to join {} elements", parts);
  const Size& length = x.size(-1);
  const std::string rule = fmt::format("{} must be a multiple of {}", mention(x, -1), parts);
  Sizes sizes = x.sizes();
  sizes.back() = length / parts;
  sizes.push_back(parts);
  const Value groups = reshape(require(bare(x), {length, length / parts * parts, rule}), sizes);
  return named_like(cast(sum(left_shift(cast(groups, whole), shifts), -1), whole), x);
}

Value unpack_bits(const Value& x, std::size_t bits) {
  const Value shifts = places(bits, x.dtype());
  if (x.rank() == 0) fail("it needs an axis along which to lay {} elements", shifts.size(0));
  Sizes sizes = x.sizes();
  sizes.back() = sizes.back() * shifts.size(0);
  const Value shifted = right_shift(expand_dims(bare(x), -1), shifts);
  return named_like(reshape(bitwise_and(shifted, (std::uint64_t{1} << bits) - 1), sizes), x);
}

}  // namespace ops
}  // namespace spool

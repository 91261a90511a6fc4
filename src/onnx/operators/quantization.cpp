#include "onnx/operators/quantization.hpp"

#include "onnx/operators/families.hpp"
#include "onnx/operators/integer_conv.hpp"
#include "onnx/operators/operands.hpp"
#include "ops/codes.hpp"
#include "ops/elementwise.hpp"
#include "ops/integer_matmul.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace {

/// `steps` are real numbers over their scale. `zero` may be no value.
Value to_codes(const Value& steps, const Value& zero, DType dtype, bool saturate = true) {
  if (!is_float(dtype)) return ops::to_codes(steps, dtype, zero);
  const Value wide = ops::widened(steps);
  const Value moved = zero ? wide + cast(zero, wide.dtype()) : wide;
  return saturate ? ops::cast_saturating(moved, dtype) : ops::cast_overflowing(moved, dtype);
}

/// The scale or zero point of a QuantizeLinear or DequantizeLinear, so that it broadcasts to x.
Value spread_parameter(Call& c, std::size_t number) {
  const std::int64_t axis = c.integer("axis", 1);
  const std::int64_t block = c.integer("block_size", 0);
  if (!c.has_input(number)) return {};
  const Value& x = c[0];
  const Value& parameter = c[number];
  const bool has_axis = axis >= -std::ssize(x.type().axes) && axis < std::ssize(x.type().axes);
  if (parameter.type().count() == 1 || (!has_axis && !parameter.type().is_static()))
    return reshape(parameter, {});
  const std::size_t along = resolve_axis(axis, x.rank());
  if (block != 0) {
    return of_sizes(over_blocks(of_rank(parameter, x.rank()), axis, block, x.size(axis)),
                    x.sizes());
  }
  Sizes sizes(x.rank() - along, 1);
  sizes[0] = x.size(axis);
  return reshape(broadcast_to(of_rank(parameter, 1), {sizes[0]}), sizes);
}

/// The real size of one unit of a product.
Value product_unit(const Value& a_scale, const Value& b_scale) {
  const auto wide = [](const Value& scale) {
    return ops::widened(scale.type().count() == 1 ? reshape(scale, {}) : scale);
  };
  const Value rows = wide(a_scale);
  return (rows.rank() == 1 ? expand_dims(rows, {1}) : rows) * wide(b_scale);
}

Replacement convert_linear_conv(Call& c) {
  const Value sums = integer_conv(c, c[0], c[3], c.optional(2), c.optional(5));
  const Value total = plus_optional(ops::channels_last(sums), c.optional(8));
  return ops::channels_first(requantize(total, product_unit(lone_element(c[1]), c[4]), c[6], c[7]));
}

constexpr Operator kQuantizationOperators[] = {
    {"ConvInteger",
     [](Call& c) -> Replacement {
       return integer_conv(c, c[0], c[1], c.optional(2), c.optional(3));
     }},
    {"DequantizeLinear", convert_dequantize_linear},
    {"DynamicQuantizeLinear",
     [](Call& c) -> Replacement {
       const Quantized y = quantize_dynamically(c[0]);
       return Values{y.codes, y.scale, y.zero};
     }},
    {"MatMulInteger",
     [](Call& c) -> Replacement {
       return ops::matmul_integer(c[0], c[1], c.optional(2), c.optional(3));
     }},
    {"QLinearConv", convert_linear_conv},
    {"QLinearMatMul",
     [](Call& c) -> Replacement {
       return requantize(ops::matmul_integer(c[0], c[3], c[2], c[5]), product_unit(c[1], c[4]),
                         c[6], c[7]);
     }},
    {"QuantizeLinear", convert_quantize_linear},
};

}  // namespace

Value Quantized::real() const {
  const Value unit = ops::widened(scale);
  const Value steps = cast(codes, unit.dtype());
  return (zero ? steps - cast(zero, unit.dtype()) : steps) * unit;
}

Quantized per_tensor(const Call& c, std::size_t first) {
  return {c[first], lone_element(c[first + 1]),
          c.has_input(first + 2) ? lone_element(c[first + 2]) : Value()};
}

Value quantized_by(const Call& c, std::size_t first, const Value& x, DType dtype) {
  return to_codes(x / lone_element(c[first]),
                  c.has_input(first + 1) ? lone_element(c[first + 1]) : Value(), dtype);
}

Quantized quantize_dynamically(const Value& x) {
  // Through the range, the two extremes would get the rounding errors of all the elements.
  const Value seen = stop_gradient(x);
  const Value low = minimum(amin(seen), 0);
  const Value range = maximum(amax(seen), 0) - low;
  const Value scale = where(equal(range, 0), 1, range / 255);
  const Value zero = to_codes(-low / scale, {}, DType::kU8);
  return {to_codes(x / scale, zero, DType::kU8), scale, zero};
}

Value requantize(const Value& sums, const Value& unit, const Value& scale, const Value& zero) {
  const Value factor = unit / ops::widened(lone_element(scale));
  return to_codes(cast(sums, factor.dtype()) * factor, lone_element(zero), zero.dtype());
}

Value over_blocks(const Value& x, std::int64_t axis, std::int64_t block, const Size& length) {
  if (block < 1) fail("the block size must be positive, not {}", block);
  const auto along = static_cast<std::int64_t>(resolve_axis(axis, x.rank()));
  const Size blocks = (length - 1) / block + 1;
  const Size copies = length.is_constant() ? min(block, length) : block;
  Sizes sizes = x.sizes();
  sizes[static_cast<std::size_t>(along)] = blocks;
  Sizes repeated = sizes;
  repeated.insert(repeated.begin() + along + 1, copies);
  const Value all = broadcast_to(expand_dims(of_sizes(x, sizes), {along + 1}), repeated);
  sizes[static_cast<std::size_t>(along)] = blocks * copies;
  return ops::narrow(reshape(all, sizes), along, 0, length);
}

Value real_product(const Quantized& a, const Quantized& b) {
  const Value unit = product_unit(a.scale, b.scale);
  const Value sums = ops::matmul_integer(a.codes, b.codes, a.zero, b.zero);
  return cast(cast(sums, unit.dtype()) * unit, a.scale.dtype());
}

Replacement convert_quantize_linear(Call& c) {
  const DType dtype = c.dtype("output_dtype", c.has_input(2) ? c[2].dtype() : DType::kU8);
  if (c.has_input(2) && c[2].dtype() != dtype) fail("the zero point must be {}", dtype);
  const bool divides = is_float(c[1].dtype()) && byte_size(c[1].dtype()) > 1;
  const DType precision = c.dtype("precision", divides ? c[1].dtype() : DType::kF32);
  const Value steps = cast(c[0], precision) / cast(spread_parameter(c, 1), precision);
  return to_codes(steps, spread_parameter(c, 2), dtype, c.flag("saturate", true));
}

Replacement convert_dequantize_linear(Call& c) {
  const DType dtype = c.dtype("output_dtype", c[1].dtype());
  return cast(Quantized{c[0], spread_parameter(c, 1), spread_parameter(c, 2)}.real(), dtype);
}

const Family kQuantizationFamily{"Quantisation", kQuantizationOperators};

}  // namespace spool::onnx

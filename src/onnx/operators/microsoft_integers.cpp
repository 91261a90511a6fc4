// ONNX Runtime's operators on 8-bit tensors.
#include "onnx/operators/microsoft.hpp"
#include "onnx/operators/operands.hpp"
#include "onnx/operators/products.hpp"
#include "onnx/operators/quantization.hpp"
#include "onnx/operators/recurrent.hpp"
#include "onnx/operators/windows.hpp"
#include "ops/integer_matmul.hpp"
#include "ops/views.hpp"

namespace spool::onnx::microsoft {

Replacement convert_dynamic_quantize_matmul(Call& c) {
  const Value y = real_product(quantize_dynamically(c[0]), {c[1], c[2], c.optional(3)});
  return plus_optional(y, c.optional(4));
}

Replacement convert_matmul_integer_to_float(Call& c) {
  const Value y = real_product({c[0], c[2], c.optional(4)}, {c[1], c[3], c.optional(5)});
  return plus_optional(y, c.optional(6));
}

Replacement convert_dynamic_quantize_lstm(Call& c) {
  return lstm(c, [](const Call& node, const Value& x, std::size_t number, std::int64_t direction,
                    const Size& width) {
    const auto part = [&](std::size_t input) {
      return squeeze(ops::narrow(node[input], 0, direction, 1), {0});
    };
    const std::size_t scale = 6 + 2 * number;
    return real_product(quantize_dynamically(x), {of_sizes(part(number), {x.size(-1), width}),
                                                  part(scale), part(scale + 1)});
  });
}

Replacement convert_quantized_gemm(Call& c) {
  const Value a = gemm_operand(c, 0, "transA");
  const Value sums =
      ops::matmul_integer(a, gemm_operand(c, 3, "transB"), c.optional(2), c.optional(5));
  const Value unit = scaled(lone_element(c[1]) * c[4], c.real("alpha", 1));
  const Value total = plus_optional(sums, c.optional(6));
  return c.has_input(7) ? requantize(total, unit, c[7], c[8]) : cast(total, DType::kF32) * unit;
}

Replacement convert_quantized_concat(Call& c) {
  Values parts{per_tensor(c, 2).real()};
  for (std::size_t i = 5; i < c.input_count(); i += 3) parts.push_back(per_tensor(c, i).real());
  for (Value& part : parts) part = quantized_by(c, 0, part, c[2].dtype());
  return concatenate(parts, c.get<std::int64_t>("axis"));
}

Replacement convert_quantized_average_pool(Call& c) {
  const Value x = per_tensor(c, 0).real();
  const Value y = c.flag("channels_last") ? ops::channels_last(average(c, ops::channels_first(x)))
                                          : average(c, x);
  return quantized_by(c, 3, y, c[0].dtype());
}

Replacement convert_quantized_global_average_pool(Call& c) {
  if (c[0].rank() < 3) fail("{} has no spatial axis", c[0].type());
  Ints axes = ops::all_axes(c[0].rank() - 2);
  const std::int64_t first = c.flag("channels_last") ? 1 : 2;
  for (std::int64_t& axis : axes) axis += first;
  return quantized_by(c, 3, mean(per_tensor(c, 0).real(), axes, true), c[0].dtype());
}

Replacement convert_quantized_softmax(Call& c) {
  const Value x = per_tensor(c, 0).real();
  const std::int64_t axis = c.integer("axis", -1);
  const Value y = c.get<std::int64_t>("opset") < 13 ? reshape(softmax(flatten(x, axis)), x.sizes())
                                                    : softmax(x, axis);
  return quantized_by(c, 3, y, c[0].dtype());
}

}  // namespace spool::onnx::microsoft

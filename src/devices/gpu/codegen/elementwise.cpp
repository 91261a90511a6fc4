// Kernels in which each thread has four neighbouring elements, and no need of any other's.
#include <map>

#include "core/memory.hpp"
#include "devices/gpu/codegen/planning.hpp"
#include "devices/gpu/codegen/steps.hpp"
#include "primitives/map.hpp"
#include "primitives/movement.hpp"

namespace spool::gpu {
namespace {

/// Names the positions along each axis as they are asked for.
auto indices_at(Shader& shader, const Shape& domain, std::string position) {
  return [&shader, &domain, position = std::move(position)](std::size_t axis) {
    shader.places(fmt::format("index{}", axis), positions_along(domain, axis));
    return fmt::format("index{}({})", axis, position);
  };
}

}  // namespace

Steps::Steps(Shader& shader, const Expression& body, std::span<const std::int64_t> arguments,
             const std::function<std::string(std::size_t input)>& input,
             const std::function<std::string(std::size_t axis)>& index, std::string_view indent) {
  // A damaged tape may have one leaf twice, and a name must be declared once.
  std::map<std::pair<ScalarOp, std::size_t>, std::string> leaves;
  const auto leaf = [&](ScalarOp op, std::size_t which) {
    if (op == ScalarOp::kInput) return input(which);
    if (op == ScalarOp::kIndex) return "i64_of_i32(" + index(which) + ")";
    shader.argument(fmt::format("argument{}_low", which),
                    static_cast<std::int32_t>(arguments[which]));
    shader.argument(fmt::format("argument{}_high", which), arguments[which] >> 32);
    return fmt::format("i64_of_halves(u32(argument{0}_low), u32(argument{0}_high))", which);
  };
  for (std::size_t at = 0; at < body.steps.size(); ++at) {
    const spool::Step& step = body.steps[at];
    std::vector<std::string> operands;
    for (const std::uint16_t used : step.used()) operands.push_back(fmt::format("s{}", used));
    std::string value;
    if (step.op == ScalarOp::kConstant) {
      value = literal(step.immediate, step.dtype);
    } else if (operands.empty()) {
      std::string& known = leaves[{step.op, step.which()}];
      value = known.empty() ? known = leaf(step.op, step.which()) : known;
    } else {
      value = applied(step.op, body.operand_dtype(step), step.dtype, operands);
    }
    statements += fmt::format("\n{}let s{} = {};", indent, at, value);
  }
  for (const std::uint16_t result : body.results) results.push_back(fmt::format("s{}", result));
}

View positions_along(const Shape& domain, std::size_t axis) {
  return {0, domain, with(Shape::filled(domain.size(), 0), axis, 1)};
}

Shader mapping(const Expression& body, std::span<const Array> inputs,
               std::span<const Array> results, std::span<const std::int64_t> arguments) {
  const Shape& domain = results[0].shape();
  Shader shader;
  if (results[0].count() == 0) return shader;
  std::string before;
  const auto input = [&](std::size_t number) {
    shader.read_quads(fmt::format("x{}", number),
                      inputs[number].viewed(inputs[number].view.broadcast_to(domain)));
    before += fmt::format("\n  let in{0} = x{0}_quad(4 * i);", number);
    return fmt::format("in{}[lane]", number);
  };
  Steps steps(shader, body, arguments, input, indices_at(shader, domain, "4 * i + lane"), "    ");
  std::string after;
  for (std::size_t number = 0; number < results.size(); ++number) {
    shader.write_quads(fmt::format("y{}", number), results[number]);
    before += fmt::format("\n  var out{} = array<{}, 4>();", number,
                          register_type(results[number].dtype));
    steps.statements += fmt::format("\n    out{}[lane] = {};", number, steps.results[number]);
    after += fmt::format("\n  set_y{0}_quad(4 * i, out{0});", number);
  }
  shader.for_each(ceil_div(results[0].count(), 4),
                  fmt::format("{}\n  unroll for (var lane = 0; lane < 4; lane += 1) {{{}\n  }}{}",
                              before, steps.statements, after));
  return shader;
}

Shader copying(const Array& from, const Array& to) {
  Shader shader;
  if (to.count() == 0) return shader;
  shader.read_quads("x", from.bits());
  shader.write_quads("y", to.bits());
  shader.for_each(ceil_div(to.count(), 4), "\n  set_y_quad(4 * i, x_quad(4 * i));");
  return shader;
}

Shader filling(const Array& to, Scalar value) {
  Expression body;
  body.results = {body.add({.op = ScalarOp::kConstant, .dtype = to.dtype, .immediate = value})};
  return mapping(body, {}, {&to, 1});
}

void define_finish(Shader& shader, const Planning& p, std::size_t operands, DType product) {
  const Shape domain = p.result().shape();
  const auto input = [&](std::size_t number) -> std::string {
    if (number == 0) return rounded(product, "product");
    const Array further = p.input(operands + number - 1);
    shader.read_in_order(fmt::format("further{}", number),
                         further.viewed(further.view.broadcast_to(domain)));
    return fmt::format("further{}_at(i)", number);
  };
  const Expression body = p.attributes.has("epilogue") ? p.attributes.expression("epilogue")
                                                       : Expression::identity(product);
  Steps steps(shader, body, {}, input, indices_at(shader, domain, "i"), "  ");
  for (std::size_t number = 0; number < p.result_count(); ++number) {
    shader.write(fmt::format("result{}", number), p.result(number));
    steps.statements += fmt::format("\n  set_result{}(i, {});", number, steps.results[number]);
  }
  shader.define(fmt::format("fn finish(i: i32, product: {}) {{{}\n}}", register_type(product),
                            steps.statements));
}

void plan_map(Planning& p) {
  std::vector<Array> inputs;
  for (std::size_t i = 0; i < p.input_count(); ++i) {
    inputs.push_back(p.input(i));
    for (std::size_t result = 0; result < p.result_count(); ++result)
      p.step.in_place.emplace_back(result, i);
  }
  p.add(mapping(p.attributes.expression("body"), inputs, p.results(),
                primitives::body_arguments(*p.step.launch.kernel, p.arguments())));
}

void plan_copy(Planning& p) {
  Shader shader = copying(p.input(0), p.result());
  shader.is_needless_in_place = true;
  p.step.in_place = {{0, 0}};
  p.add(std::move(shader));
}

void plan_concat(Planning& p) {
  const auto axis = static_cast<std::size_t>(p.attributes.integer("axis"));
  Array place = p.result();
  for (std::size_t i = 0; i < p.input_count(); ++i) {
    place.view.sizes = p.input(i).shape();
    p.add(copying(p.input(i), place));
    place.view.offset += place.view.sizes[axis] * place.view.strides[axis];
  }
}

void plan_pad(Planning& p) {
  const Array x = p.input(0);
  const Array y = p.result();
  if (x.shape() == y.shape()) {  // As with a cache that has room.
    p.step.is_update = true;
    return plan_copy(p);
  }
  p.add(filling(y, Scalar::of(y.dtype, p.attributes.real("value"))));
  p.add(copying(
      x, y.viewed(primitives::pad_interior(p.attributes, p.arguments(), x.shape(), y.shape()))));
}

}  // namespace spool::gpu

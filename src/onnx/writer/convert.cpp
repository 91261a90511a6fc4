// The choice of a converter, and those of branches and loops.
#include "onnx/writer/convert.hpp"

#include <algorithm>

#include "ops/control.hpp"
#include "ops/elementwise.hpp"
#include "ops/lists.hpp"

namespace spool::onnx::writer {
namespace {

DType computing_type(DType dtype) {
  if (dtype == DType::kBF16) return DType::kF32;
  if (dtype == DType::kU32) return DType::kI64;
  return is_integer(dtype) && byte_size(dtype) < 4 ? DType::kI32 : dtype;
}

Replacement convert_if(const Node& node) {
  Values inputs = node.inputs;
  inputs.insert(inputs.begin(), to_value(node.arguments[0], DType::kBool));
  return make_typed(kOperator, inputs, {1}, node.types, node.bodies, {{"op_type", "If"}});
}

/// The rows that are collected become scan outputs. A loop that may stop early carries its own
/// condition and count, since ONNX gives back neither.
Replacement convert_loop(const Node& node) {
  const Graph& old = node.bodies[0];
  const auto counter = static_cast<std::size_t>(node.attributes.integer("counter"));
  const bool only_counts = node.is(ops::kRepeat);
  const Value iteration = only_counts ? old.inputs[counter] : parameter("", node.types[counter]);
  const Value goes_on = parameter("", {DType::kBool, {}});

  Values inputs{to_value(node.arguments[0]),
                only_counts ? ops::scalar(DType::kBool, 1) : node.inputs[0]};
  Graph body{.inputs = {iteration, goes_on},
             .outputs = {{"", only_counts ? goes_on : old.outputs[0].value}},
             .sizes = old.sizes};
  Types types;
  for (std::size_t i = 0; i < counter + (only_counts ? 0 : 1); ++i) {
    if (node.types[i].is_list) return {};
    inputs.push_back(node.inputs[i]);
    body.inputs.push_back(old.inputs[i]);
    body.outputs.push_back(old.outputs[i]);
    types.push_back(node.types[i]);
  }
  const Size listed = std::ssize(inputs);
  for (std::size_t i = counter + 1; i < node.types.size(); ++i) {
    body.outputs.push_back({"", squeeze(old.outputs[i].value.node().inputs[1], 0)});
    types.push_back(node.types[i]);
  }
  inputs.insert(inputs.end(), node.inputs.begin() + std::ssize(node.types), node.inputs.end());
  body.inputs.insert(body.inputs.end(), old.inputs.begin() + std::ssize(node.types),
                     old.inputs.end());

  Values results = make_typed(kOperator, inputs, {listed}, types, {body}, {{"op_type", "Loop"}});
  if (only_counts) {
    results.insert(results.begin() + static_cast<std::ptrdiff_t>(counter),
                   to_value(max(node.arguments[0], 0)));
  }
  return results;
}

/// After no iteration, a runtime does not know the free sizes of the rows. They are put back.
Replacement convert_collect(const Node& node) {
  const Value& rows = node.inputs[0];
  const Node& loop = rows.node();
  if (!loop.is(ops::kRepeat) && !loop.is(ops::kWhile)) return {};
  const Type& type = node.types[0];
  Sizes sizes = rows.sizes();
  sizes[0] = 0;
  if (std::ranges::all_of(sizes, &Size::is_constant) ||
      std::ranges::count(sizes, ops::ragged()) > 0)
    return moved("Identity", {rows}, type);
  if (loop.is(ops::kWhile)) return moved("Reshape", {rows, integers(sizes)}, type);
  return moved("Reshape", {rows, integers(type.sizes())}, type, {{"allowzero", std::int64_t{1}}});
}

Replacement convert_control(const Node& node) {
  static constexpr Converter kTable[] = {
      {"if", convert_if},
      {"repeat", convert_loop},
      {"while", convert_loop},
      {"collect", convert_collect},
  };
  return convert_by(kTable, node);
}

}  // namespace

const Op kOperator{"operator"};
const Op kSizes{"sizes"};

Value moved(std::string op_type, Values inputs, Type result, const Attributes& attributes) {
  return make_typed(kOperator, std::move(inputs), {}, {std::move(result)}, {},
                    attributes.with("op_type", std::move(op_type)))[0];
}

Value computed(std::string op_type, Values inputs, const Type& result,
               const Attributes& attributes) {
  for (Value& input : inputs) input = ops::cast_overflowing(input, computing_type(input.dtype()));
  const Type wide{computing_type(result.dtype), result.axes};
  return ops::cast_overflowing(moved(std::move(op_type), std::move(inputs), wide, attributes),
                               result.dtype);
}

Value integers(const Sizes& sizes) {
  return make_typed(kSizes, {}, sizes, {Type::of(DType::kI64, {std::ssize(sizes)})})[0];
}

void expect_writable(DType dtype) {
  if (dtype > DType::kF64) fail("ONNX's opset {} cannot compute with {}", kOpset, dtype);
}

Replacement convert_by(std::span<const Converter> table, const Node& node) {
  const auto row = std::ranges::find(table, node.op->name, &Converter::operation);
  return row != table.end() ? row->convert(node) : Replacement();
}

Values convert(const Node& node) {
  const SourceScope scope(node.source);
  return SourceScope::check(node.op->name, [&] {
    for (const Value& input : node.inputs) expect_writable(input.dtype());
    for (const Type& type : node.types) expect_writable(type.dtype);
    for (const auto family : {convert_elementwise, convert_tensors, convert_control}) {
      if (Replacement found = family(node); !found.values.empty()) return std::move(found.values);
    }
    if (node.op->expand == nullptr) fail("it cannot be written as ONNX");
    return node.op->expand(node);
  });
}

}  // namespace spool::onnx::writer

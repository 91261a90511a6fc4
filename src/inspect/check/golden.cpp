#include "inspect/check/golden.hpp"

#include <algorithm>

#include "core/nearest.hpp"
#include "core/text.hpp"
#include "graph/rewrite.hpp"

namespace spool::check {

Golden::Golden(const NamedTensors& outputs, std::span<const tape::Signature> functions,
               const Tolerance& tolerance)
    : outputs_(outputs), tolerance_(tolerance) {
  allow_for(DType::kF32);
  if (outputs.empty()) return;
  std::vector<std::string> names;
  for (const tape::Signature& function : functions) {
    const auto is_given = [&](const NamedTensor& output) {
      return std::ranges::count(function.outputs, output.name, &tape::Port::name) > 0;
    };
    if (std::ranges::all_of(outputs, is_given) && (!function_ || function.name == "predict"))
      function_ = function.name;
    for (const tape::Port& port : function.outputs) names.push_back(port.name);
  }
  for (const auto& [name, tensor] : outputs) {
    if (std::ranges::count(names, name) == 0)
      fail("the golden {} is no output; {}", quote(name), nearest_names(name, names));
  }
  if (!function_) fail("no one function gives all of the golden {}", quote_names(outputs));
}

void Golden::allow_for(DType dtype) {
  // Where a value is quantised, the least difference may become a whole step.
  constexpr double kQuantized = 0.1;
  if (dtype == DType::kBool) return;
  const double relative = byte_size(dtype) == 1 ? kQuantized : 10 * relative_tolerance(dtype);
  default_relative_ = std::max(default_relative_, relative);
}

void Golden::allow_for(const Graph& graph) {
  const auto is_float_value = [](const Value& value) { return is_float(value.dtype()); };
  for (const Node* node : in_order_throughout(graph)) {
    if (node->is_constant || std::ranges::none_of(node->inputs, is_float_value)) continue;
    for (const Type& type : node->types) allow_for(type.dtype);
  }
}

void Golden::allow_for(const tape::Program& program) {
  for (const tape::Function& function : program.functions) {
    for (const tape::Instruction& instruction : function.code) {
      const auto dtype_of = [&](tape::Place place) {
        return program.declared(function, place).dtype;
      };
      const auto is_float_operand = [&](const auto& each) {
        return is_float(dtype_of(each.place));
      };
      if (std::ranges::none_of(instruction.tensors, is_float_operand)) continue;
      for (const tape::Place result : instruction.tensor_results) allow_for(dtype_of(result));
    }
  }
}

std::optional<Finding> Golden::compare_with(const NamedTensors& results, Stage& stage) const {
  if (stage.function != function_) return {};
  const Tolerance tolerance{tolerance_.relative.value_or(default_relative_), tolerance_.absolute};
  stage.golden_error = 0;
  for (const auto& [name, actual] : results) {
    const Tensor* given = outputs_.find(name);
    if (given == nullptr || &actual != results.find(name)) continue;
    // NumPy lacks some types, and makes an f64 or an i64 of any number.
    const bool is_same_kind = is_float(given->dtype()) == is_float(actual.dtype());
    const Tensor found = is_same_kind && byte_size(given->dtype()) > byte_size(actual.dtype())
                             ? convert(actual, given->dtype())
                             : actual;
    const Comparison comparison = compare(found, *given, tolerance);
    stage.golden_error = std::max(*stage.golden_error, comparison.relative_error);
    if (comparison.agrees()) continue;
    return Finding{name, *given, found, comparison, {}, {}, {}, {}, /*is_golden=*/true};
  }
  return {};
}

}  // namespace spool::check

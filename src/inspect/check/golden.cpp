#include "inspect/check/golden.hpp"

#include <algorithm>

#include "core/nearest.hpp"
#include "core/text.hpp"
#include "inspect/check/rounding.hpp"

namespace spool::check {

Golden::Golden(const NamedTensors& outputs, std::span<const tape::Signature> functions,
               const Tolerance& tolerance)
    : outputs_(outputs), tolerance_(tolerance) {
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

void Golden::allow(const NamedTensor& output, double default_relative) {
  const auto& [name, tensor] = output;
  const double relative =
      is_float(tensor.dtype()) ? tolerance_.relative.value_or(default_relative) : 0;
  // A quantiser's step is set by the largest elements, however few they are.
  const double scale =
      default_relative == kQuantizedTolerance ? scale_of(tensor) : typical_scale_of(tensor);
  allowances_.push_back({name, relative, tolerance_.absolute.value_or(relative * scale)});
}

void Golden::allow_for(const std::string& function, const Graph& graph) {
  if (function != function_) return;
  allowances_.clear();
  for (const NamedTensor& output : outputs_) {
    const auto found = std::ranges::find(graph.outputs, output.name, &NamedValue::name);
    if (found != graph.outputs.end()) allow(output, tolerance_for(found->value));
  }
}

void Golden::allow_for(const tape::Program& program, const tape::Function& function) {
  if (function.signature.name != function_) return;
  allowances_.clear();
  const std::vector<tape::Port>& ports = function.signature.outputs;
  for (const NamedTensor& output : outputs_) {
    const auto number = std::ranges::find(ports, output.name, &tape::Port::name) - ports.begin();
    allow(output, tolerance_for(program, function, static_cast<std::size_t>(number)));
  }
}

std::optional<Finding> Golden::compare_with(const NamedTensors& results, Stage& stage) const {
  if (stage.function != function_) return {};
  stage.golden_error = 0;
  for (const auto& [name, relative, absolute] : allowances_) {
    const Tensor& given = outputs_.get(name);
    const Tensor& actual = results.get(name);
    // NumPy lacks some types, and makes an f64 or an i64 of any number.
    const bool is_same_kind = is_float(given.dtype()) == is_float(actual.dtype());
    const Tensor found = is_same_kind && byte_size(given.dtype()) > byte_size(actual.dtype())
                             ? convert(actual, given.dtype())
                             : actual;
    const Comparison comparison = compare(found, given, {relative, absolute});
    stage.golden_error = std::max(*stage.golden_error, comparison.relative_error);
    if (comparison.agrees()) continue;
    // No number says how far off another shape or a NaN is.
    if (!comparison.is_same_type || comparison.not_finite > 0) stage.golden_error.reset();
    return Finding{name, given, found, comparison, {}, {}, {}, {}, /*is_golden=*/true};
  }
  return {};
}

}  // namespace spool::check

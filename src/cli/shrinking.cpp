#include "cli/shrinking.hpp"

#include "cli/report.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "inspect/shrinking.hpp"

namespace spool::cli {
namespace {

void print_saving(std::size_t before, std::size_t after, const std::string& format) {
  if (after >= before) {
    return fmt::print("Weights: {}; {} saves nothing on this model\n", format_bytes(after), format);
  }
  fmt::print("Weights: {} with {}, from {}; saved {} ({:.1f}%)\n", format_bytes(after), format,
             format_bytes(before), format_bytes(before - after),
             100 - 100 * static_cast<double>(after) / static_cast<double>(before));
}

std::vector<std::string> error_row(const std::string& name, const Tensor& actual,
                                   const Tensor& exact) {
  if (actual.shape() != exact.shape())
    return {name, fmt::format("{} in the place of {}", actual, exact)};
  const ResultError error(actual, exact);
  return {name, fmt::format("{:.3g}", error.largest),
          fmt::format("{:.3g}", error.over_largest_element),
          fmt::format("{:.3g}", error.rms_over_rms)};
}

Table errors_of(const Tape& small, const Tape& plain, const Call& call) {
  ModelSession exact(plain, call.session);
  const NamedTensors inputs = call.read_inputs(exact);
  const NamedTensors results = ModelSession(small, call.session).run(inputs);
  Table table{{"Output", "Largest error", "Over largest element", "RMS error over RMS"}};
  for (const auto& [name, tensor] : exact.run(inputs))
    table.push_back(error_row(name, results.get(name), tensor));
  return table;
}

}  // namespace

Tape shrink_and_report(const onnx::Source& source, const Call& call,
                       const CompileOptions& options) {
  const onnx::Model model = source.parse();
  const ShrunkTape small = compile_shrunk(source, model, options);
  Table errors;
  if (call.has_inputs()) {
    CompileOptions plain = options;
    plain.weights.clear();
    errors = errors_of(small.tape, source.compile(model, plain), call);
  }
  print_saving(small.plain_bytes, small.bytes, options.weights);
  if (!errors.empty()) print_table(errors);
  return small.tape;
}

}  // namespace spool::cli

#include "cli/shrinking.hpp"

#include <cmath>
#include <map>

#include "cli/report.hpp"
#include "compiler/pipeline.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"
#include "graph/rewrite.hpp"
#include "onnx/source.hpp"

namespace spool::cli {
namespace {

/// Counts the constants of some graphs, each once.
class Weights {
 public:
  void add(const Graph& graph) {
    for (const Node* node : in_order_throughout(graph)) {
      if (node->is_literal()) bytes_[node->tensor.bytes()] = node->tensor.byte_size();
    }
  }

  std::size_t bytes() const {
    std::size_t all = 0;
    for (const auto& [place, size] : bytes_) all += size;
    return all;
  }

 private:
  std::map<const std::byte*, std::size_t> bytes_;
};

void print_saving(std::size_t before, std::size_t after, const std::string& format) {
  if (after >= before) {
    return fmt::print("Weights: {}; {} saves nothing on this model\n", format_bytes(after), format);
  }
  fmt::print("Weights: {} with {}, from {}; saved {} ({:.1f}%)\n", format_bytes(after), format,
             format_bytes(before), format_bytes(before - after),
             100 - 100 * static_cast<double>(after) / static_cast<double>(before));
}

std::vector<std::string> error_row(const std::string& name, const Tensor& got,
                                   const Tensor& exact) {
  if (got.shape() != exact.shape())
    return {name, fmt::format("{} in the place of {}", to_string(got), to_string(exact))};
  double worst = 0;
  double largest = 0;
  double errors = 0;
  double squares = 0;
  for (std::int64_t i = 0; i < exact.count(); ++i) {
    const double wanted = load(exact.dtype(), exact.bytes(), i).to_double(exact.dtype());
    const double given = load(got.dtype(), got.bytes(), i).to_double(got.dtype());
    const bool agree = given == wanted || (std::isnan(given) && std::isnan(wanted));
    const double error = agree ? 0 : std::abs(given - wanted);
    worst = error > worst || std::isnan(error) ? error : worst;
    errors += error * error;
    if (!std::isfinite(wanted)) continue;
    largest = std::max(largest, std::abs(wanted));
    squares += wanted * wanted;
  }
  const auto share = [](double part, double whole) { return part == 0 ? 0 : part / whole; };
  return {name, fmt::format("{:.3g}", worst), fmt::format("{:.3g}", share(worst, largest)),
          fmt::format("{:.3g}", std::sqrt(share(errors, squares)))};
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

Tape compile_shrunk(const Call& call, const CompileOptions& options) {
  const onnx::Source source{std::filesystem::path(call.model)};
  const onnx::Model model = source.parse();
  Weights before;
  Weights after;
  const Tape small = [&] {
    const PassWatcher counting([&](const PendingPass& pass, const Graph& graph) {
      Graph result = pass.run(graph);
      if (pass.name != kShrinkWeights) return result;
      before.add(graph);
      after.add(result);
      return result;
    });
    return source.compile(model, options);
  }();

  Table errors;
  if (call.has_inputs()) {
    CompileOptions plain = options;
    plain.weights.clear();
    errors = errors_of(small, source.compile(model, plain), call);
  }
  print_saving(before.bytes(), after.bytes(), options.weights);
  if (!errors.empty()) print_table(errors);
  return small;
}

}  // namespace spool::cli

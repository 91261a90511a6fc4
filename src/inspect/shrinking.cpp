#include "inspect/shrinking.hpp"

#include <cmath>
#include <map>

#include "compiler/pipeline.hpp"
#include "core/scalar.hpp"
#include "graph/rewrite.hpp"

namespace spool {
namespace {

/// Counts the constants of some graphs, each once.
class ConstantBytes {
 public:
  void add(const Graph& graph) {
    for (const Node* node : in_order_throughout(graph)) {
      if (node->is_literal()) bytes_[node->tensor.bytes()] = node->tensor.byte_size();
    }
  }

  std::size_t total() const {
    std::size_t all = 0;
    for (const auto& [place, size] : bytes_) all += size;
    return all;
  }

 private:
  std::map<const std::byte*, std::size_t> bytes_;
};

}  // namespace

ShrunkTape compile_shrunk(const onnx::Source& source, const onnx::Model& model,
                          const CompileOptions& options) {
  ConstantBytes before;
  ConstantBytes after;
  const PassWatcher counting([&](const PendingPass& pass, const Graph& graph) {
    Graph result = pass.run(graph);
    if (pass.name != kShrinkWeights) return result;
    before.add(graph);
    after.add(result);
    return result;
  });
  const Tape tape = source.compile(model, options);
  return {tape, before.total(), after.total()};
}

ResultError::ResultError(const Tensor& actual, const Tensor& exact) {
  double largest_element = 0;
  double errors = 0;
  double squares = 0;
  for (std::int64_t i = 0; i < exact.count(); ++i) {
    const double wanted = load(exact.dtype(), exact.bytes(), i).to_double(exact.dtype());
    const double given = load(actual.dtype(), actual.bytes(), i).to_double(actual.dtype());
    const bool agree = given == wanted || (std::isnan(given) && std::isnan(wanted));
    const double error = agree ? 0 : std::abs(given - wanted);
    largest = error > largest || std::isnan(error) ? error : largest;
    errors += error * error;
    if (!std::isfinite(wanted)) continue;
    largest_element = std::max(largest_element, std::abs(wanted));
    squares += wanted * wanted;
  }
  const auto share = [](double part, double whole) { return part == 0 ? 0 : part / whole; };
  over_largest_element = share(largest, largest_element);
  rms_over_rms = std::sqrt(share(errors, squares));
}

}  // namespace spool

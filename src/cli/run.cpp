#include <spool/data.hpp>
#include <spool/model_session.hpp>

#include <algorithm>
#include <cmath>

#include "cli/inputs.hpp"
#include "cli/labels.hpp"
#include "cli/report.hpp"
#include "core/error.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"

namespace spool::cli {
namespace {

/// Of a tensor's finite elements: NaN if it has none.
struct Statistics {
  double min = NAN;
  double mean = NAN;
  double max = NAN;
  std::int64_t not_finite = 0;
};

Statistics measure(const Tensor& tensor) {
  Statistics result;
  double sum = 0;
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    const double value = load(tensor.dtype(), tensor.bytes(), i).to_double(tensor.dtype());
    if (!std::isfinite(value)) {
      ++result.not_finite;
      continue;
    }
    result.min = std::fmin(result.min, value);
    result.max = std::fmax(result.max, value);
    sum += value;
  }
  const std::int64_t finite = tensor.count() - result.not_finite;
  if (finite > 0) result.mean = sum / static_cast<double>(finite);
  return result;
}

std::string first_elements(const Tensor& tensor) {
  constexpr std::int64_t kShown = 6;
  std::string text;
  for (std::int64_t i = 0; i < std::min(tensor.count(), kShown); ++i) {
    if (i > 0) text += ", ";
    text += to_string(load(tensor.dtype(), tensor.bytes(), i), tensor.dtype());
  }
  return fmt::format("[{}{}]", text, tensor.count() > kShown ? ", ..." : "");
}

void print_summary(const NamedTensors& results) {
  for (const auto& [name, tensor] : results) {
    fmt::print("{}: {}\n  {}\n", printable(name), tensor, first_elements(tensor));
    if (tensor.count() <= 1) continue;
    const auto [min, mean, max, not_finite] = measure(tensor);
    fmt::print("  min {:g}, mean {:g}, max {:g}{}\n", min, mean, max,
               not_finite > 0 ? fmt::format("; {} not finite", not_finite) : "");
  }
}

using Labels = std::vector<std::vector<Guess>>;

/// A lone example's likeliest classes, or else each example's likeliest.
void print_labels(const Labels& labels) {
  Table rows;
  const auto add = [&](const Guess& guess) {
    rows.push_back({guess.label, fmt::format("{:5.1f}%", 100 * guess.probability)});
  };
  for (const std::vector<Guess>& example : labels)
    std::ranges::for_each(std::span(example).first(labels.size() == 1 ? example.size() : 1), add);
  print_table(std::move(rows));
}

Json summary_json(const NamedTensors& results, const Labels& labels) {
  Json outputs = Json::array();
  for (const NamedTensor& result : results) {
    const auto [min, mean, max, not_finite] = measure(result.tensor);
    outputs.emplace_back(to_json(result))
        .update({{"min", min}, {"mean", mean}, {"max", max}, {"not_finite", not_finite}});
  }
  Json summary{{"outputs", outputs}};
  for (const std::vector<Guess>& example : labels) {
    Json& row = summary["labels"].emplace_back(Json::array());
    for (const auto& [label, probability] : example)
      row.push_back({{"label", label}, {"probability", probability}});
  }
  return summary;
}

void write_results(const std::filesystem::path& path, const NamedTensors& results) {
  if (path.extension() != ".npy") return write_npz(path, results);
  if (results.size() != 1) {
    fail("{} can hold one array, but the results are {}; write a .npz file", quote(path.string()),
         quote_names(results));
  }
  write_npy(path, results.front().tensor);
}

struct Run {
  Call call;
  std::string output;
  bool json = false;

  Options options() {
    return call.options() +
           Options{{"-o,--output", "OUT.npz", &output, "Write the results, and print no summary"},
                   json_option(json)};
  }

  void run() const {
    ModelSession session(std::filesystem::path(call.model), call.session);
    const NamedTensors results = session.call(call.function, call.read_inputs(session));
    if (!output.empty()) write_results(output, results);
    if (!json && !output.empty()) return;
    const bool may_classify = call.function == "predict" && !results.empty();
    const Labels labels = may_classify ? guesses(results[0].tensor, session.metadata()) : Labels();
    if (json) return print_json(summary_json(results, labels));
    labels.empty() ? print_summary(results) : print_labels(labels);
  }
};

}  // namespace

Command run_command() { return make_command<Run>("run", "Run a model on inputs from files"); }

}  // namespace spool::cli

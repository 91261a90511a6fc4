#include <spool/data.hpp>

#include <algorithm>

#include "cli/inputs.hpp"
#include "cli/report.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "core/scalar.hpp"
#include "core/statistics.hpp"
#include "core/text.hpp"
#include "inspect/guesses.hpp"

namespace spool::cli {
namespace {

void print_results(const NamedTensors& results) {
  for (const auto& [name, tensor] : results) {
    fmt::print("{}: {}\n  {}\n", printable(name), tensor, first_elements(tensor));
    if (tensor.count() > 1) fmt::print("  {}\n", to_string(Statistics(tensor)));
  }
}

std::string probability_of(const Guess& guess) {
  return fmt::format("{:5.1f}%", 100 * guess.probability);
}

/// A line for each class of a lone example, or else for each example.
void print_labels(const Guesses& labels) {
  Table rows;
  for (const std::vector<Guess>& example : labels) {
    if (labels.size() > 1) rows.emplace_back();
    for (const Guess& guess : example) {
      if (labels.size() == 1) rows.emplace_back();
      rows.back().insert(rows.back().end(), {guess.label, probability_of(guess)});
    }
  }
  for (auto& row : rows) {
    if (row.empty()) row = {"(none)"};
  }
  print_table(std::move(rows));
}

Json summary_json(const NamedTensors& results, const Guesses& labels) {
  Json outputs = Json::array();
  for (const NamedTensor& result : results) {
    const Statistics of(result.tensor);
    outputs.emplace_back(to_json(result))
        .update({{"min", of.min},
                 {"mean", of.mean},
                 {"max", of.max},
                 {"not_finite", of.nans + of.infinities}});
  }
  Json summary{{"outputs", outputs}};
  for (const std::vector<Guess>& example : labels) {
    Json& row = summary["labels"].emplace_back(Json::array());
    for (const auto& [label, probability] : example)
      row.push_back({{"label", label}, {"probability", probability}});
  }
  return summary;
}

/// A cell that stays text, also in a spreadsheet, which would run one that looks like a formula.
std::string text_cell(const std::string& text) {
  const bool is_number = text.find_first_not_of("+-.0123456789") == std::string::npos;
  std::string cell = !is_number && text.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

/// A row for each example: its labels, if there are any, and the numbers of the first result.
void write_table(const std::filesystem::path& path, const NamedTensors& results,
                 const Guesses& labels) {
  if (results.empty() || results[0].tensor.rank() == 0 || results[0].tensor.count() == 0)
    fail("there is no result with a row for each example to write to {}", quote(path.string()));
  const auto& [name, numbers] = results[0];
  const std::int64_t rows = numbers.shape()[0];
  const std::int64_t width = numbers.count() / rows;
  std::string text = labels.empty() ? "" : "label,";
  for (std::int64_t column = 0; column < width; ++column)
    text += text_cell(width > 1 ? fmt::format("{}_{}", name, column) : name) + ',';
  for (std::int64_t row = 0; row < rows; ++row) {
    text.back() = '\n';
    if (!labels.empty())
      text += text_cell(join(labels[static_cast<std::size_t>(row)], &Guess::label, "|")) + ',';
    for (std::int64_t at = row * width; at < (row + 1) * width; ++at)
      text += to_string(load(numbers.dtype(), numbers.bytes(), at), numbers.dtype()) + ',';
  }
  text.back() = '\n';
  write_file(path, std::as_bytes(std::span(text)));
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
           Options{{"-o,--output", "OUT.npz", &output,
                    "Write the results, also as .npy or .csv, and print no summary"},
                   trap_nan_option(call.session),
                   json_option(json)};
  }

  void run() const {
    check_spares_model(output, call.model);
    // Arrays may be replaced by the results, as a step's state is by the next.
    for (const auto& [name, file] : call.files) {
      if (std::filesystem::path(file).extension() == ".csv")
        check_differs(output, file, "the input");
    }
    if (!output.empty()) check_writable(output);
    ModelSession session = ModelFile(call.model).open(call.session);
    const NamedTensors results = session.call(call.function, call.read_inputs(session));
    const auto labels = [&](std::size_t shown) {
      if (call.function != "predict" || results.empty()) return Guesses();
      return guesses(results[0].tensor, session.metadata(), shown);
    };
    if (std::filesystem::path(output).extension() == ".csv") {
      write_table(output, results, labels(0));
    } else if (!output.empty()) {
      write_results(output, results);
    }
    constexpr std::size_t kLikeliest = 5;
    if (json) return print_json(summary_json(results, labels(kLikeliest)));
    if (!output.empty()) return;
    const Guesses predicted = labels(0);
    if (predicted.empty()) return print_results(results);
    print_labels(predicted.size() == 1 ? labels(kLikeliest) : predicted);
  }
};

}  // namespace

Command run_command() { return make_command<Run>("run", "Run a model on inputs from files"); }

}  // namespace spool::cli

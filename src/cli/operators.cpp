#include <algorithm>

#include "cli/report.hpp"
#include "onnx/import.hpp"
#include "onnx/operator.hpp"

namespace spool::cli {
namespace {

std::vector<std::string> sorted_names(const onnx::Family& family) {
  std::vector<std::string> names;
  for (const onnx::Operator& entry : family.operators) names.emplace_back(entry.name);
  std::ranges::sort(names);
  return names;
}

void print_markdown() {
  std::size_t count = 0;
  for (const onnx::Family* family : onnx::families()) count += family->operators.size();
  fmt::print(
      "# Supported operators\n\n"
      "Spool imports these {} operators, up to opset {}. [ONNX](onnx.md) gives the limits, and\n"
      "`spool info MODEL` lists what a model has that is not supported. This page is the output "
      "of\n"
      "`spool operators`.\n\n"
      "| Family | Operators |\n|---|---|\n",
      count, onnx::kNewestOpset);
  for (const onnx::Family* family : onnx::families()) {
    fmt::print("| {} | {} |\n", family->title, join(sorted_names(*family), std::identity()));
  }
}

struct Operators {
  bool json = false;

  Options options() { return {json_option(json)}; }

  void run() const {
    if (!json) return print_markdown();
    Json families;
    for (const onnx::Family* family : onnx::families()) {
      families[std::string(family->title)] = sorted_names(*family);
    }
    print_json({{"newest_opset", onnx::kNewestOpset}, {"families", families}});
  }
};

}  // namespace

Command operators_command() {
  return make_command<Operators>("operators", "List the ONNX operators that are supported");
}

}  // namespace spool::cli

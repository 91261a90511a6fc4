#include "cli/check_report.hpp"

#include <algorithm>
#include <cmath>

#include "compiler/pipeline.hpp"
#include "core/colour.hpp"
#include "core/statistics.hpp"
#include "core/text.hpp"

namespace spool::cli {
namespace {

using check::Finding;
using check::Sample;
using check::Stage;

bool is_unchanged(const Stage& stage) {
  return stage.kind == Stage::Kind::kPass && stage.compared == 0;
}

std::string share(std::optional<double> error) {
  if (!error) return "";
  return *error == 0 ? "0" : fmt::format("{:.1e}", *error);
}

std::string number(double value, DType dtype) {
  const bool is_narrow = is_float(dtype) && dtype != DType::kF64;
  return is_narrow ? fmt::format("{}", static_cast<float>(value)) : fmt::format("{}", value);
}

std::string sample_text(const Sample& sample, DType dtype) {
  std::string text = fmt::format("at {}: {}, expected {}", sample.position,
                                 number(sample.actual, dtype), number(sample.expected, dtype));
  if (std::isfinite(sample.actual - sample.expected)) {
    text += fmt::format(" (off by {:.3g}, allowed {:.3g})",
                        std::abs(sample.actual - sample.expected), sample.allowed);
  }
  return text;
}

std::string tensor_text(const Tensor& tensor) {
  return fmt::format("{}: {}", tensor, to_string(Statistics(tensor)));
}

std::string describe_input(const NamedTensor& input) {
  return fmt::format("{} {}", quote(input.name), input.tensor);
}

Table details(const Finding& finding) {
  const check::Comparison& comparison = finding.comparison;
  Table rows;
  if (!finding.operation.empty()) {
    rows.push_back({"operation", finding.operation});
    if (finding.offset) rows.back()[1] += fmt::format(", at offset {}", *finding.offset);
  }
  if (!finding.nodes.empty())
    rows.push_back({finding.nodes.size() > 1 ? "nodes" : "node", join(finding.nodes, quote)});
  if (comparison.is_same_type) {
    rows.push_back({"first", sample_text(comparison.first, finding.actual.dtype())});
    rows.push_back({"worst", sample_text(comparison.worst, finding.actual.dtype())});
    rows.push_back(
        {"differing", fmt::format("{} of {}", comparison.differing, finding.actual.count())});
    if (comparison.not_finite > 0)
      rows.back()[1] += fmt::format("; {} NaN or infinite on one side", comparison.not_finite);
    rows.push_back(
        {"error", fmt::format("largest {:.3g}, mean {:.3g}; relative {}", comparison.largest_error,
                              comparison.mean_error, share(comparison.relative_error))});
  }
  rows.push_back({"actual", tensor_text(finding.actual)});
  rows.push_back({"expected", tensor_text(finding.expected)});
  constexpr std::size_t kListed = 8;
  for (std::size_t i = 0; i < std::min(finding.operands.size(), kListed); ++i) {
    const auto& [name, tensor] = finding.operands[i];
    rows.push_back({fmt::format("operand {}", i),
                    (name.empty() ? "" : quote(name) + " ") + tensor_text(tensor)});
  }
  return rows;
}

/// JSON has no NaN or infinity, and null would not tell them apart.
Json number_json(double value) {
  return std::isfinite(value) ? Json(value)
                              : Json(fmt::format("{}", std::isnan(value) ? NAN : value));
}

Json sample_json(const Sample& sample) {
  return {{"position", sample.position},
          {"expected", number_json(sample.expected)},
          {"actual", number_json(sample.actual)},
          {"allowed", sample.allowed}};
}

Json finding_json(const Finding& finding, const Stage& stage) {
  const check::Comparison& comparison = finding.comparison;
  Json json{{"function", stage.function},
            {"stage", stage.name},
            {"golden", finding.is_golden},
            {"value", finding.value},
            {"operation", finding.operation},
            {"nodes", finding.nodes},
            {"offset", or_null(finding.offset)},
            {"expected_type", to_string(finding.expected)},
            {"actual_type", to_string(finding.actual)},
            {"operands", Json::array()}};
  for (const NamedTensor& operand : finding.operands) json["operands"].push_back(to_json(operand));
  if (!comparison.is_same_type) return json;
  json.update({{"first", sample_json(comparison.first)},
               {"worst", sample_json(comparison.worst)},
               {"differing", comparison.differing},
               {"not_finite", comparison.not_finite},
               {"largest_error", comparison.largest_error},
               {"mean_error", comparison.mean_error},
               {"relative_error", comparison.relative_error}});
  return json;
}

}  // namespace

void StagePrinter::operator()(const Stage& stage) {
  const Paint paint = Paint::for_file(STDOUT_FILENO);
  const auto line = [&](std::string_view first, const std::array<std::string, 4>& cells) {
    std::string text = fmt::format("{:<29}{:>7}{:>9}{:>9}", first, cells[0], cells[1], cells[2]);
    return has_golden_ ? fmt::format("{}{:>9}", text, cells[3]) : text;
  };
  if (function_ != stage.function) {
    const std::string title = stage.function.empty() ? "before autodiff" : quote(stage.function);
    fmt::print("{}{}\n", function_ ? "\n" : "",
               paint(Colour::kBold, line(title, {"values", "error", "drift", "golden"})));
    function_ = stage.function;
  }
  const bool has_values = stage.compared > 0;
  const std::string text =
      line("  " + stage.name,
           {has_values ? std::to_string(stage.compared) : "", has_values ? share(stage.error) : "",
            has_values ? share(stage.drift) : "", share(stage.golden_error)});
  const std::string verdict = !stage.agrees         ? paint(Colour::kRed, "DIFFERS")
                              : is_unchanged(stage) ? paint(Colour::kFaint, "no change")
                                                    : paint(Colour::kGreen, "ok");
  fmt::print("{}  {}\n", text, verdict);
  static_cast<void>(std::fflush(stdout));  // The command's last flush tells of a failure.
}

std::string headline(const check::Report& report, const check::Settings& settings) {
  const Stage& stage = report.stages.back();
  const Finding& finding = *report.finding;
  std::string value = "the value " + quote(finding.value);
  if (finding.value.empty())
    value = finding.nodes.empty() ? "an inner value" : "a value in " + quote(finding.nodes.back());
  const std::string device = quote(settings.device);
  if (finding.is_golden) {
    const std::string when = stage.kind == Stage::Kind::kImport ? "before any pass"
                             : stage.kind == Stage::Kind::kPass
                                 ? "after the pass " + quote(stage.name)
                             : stage.kind == Stage::Kind::kGenerate ? "in the tape"
                                                                    : "on " + device;
    return fmt::format("the output {} differs from the golden one {}", quote(finding.value), when);
  }
  switch (stage.kind) {
    case Stage::Kind::kKernels:
      return fmt::format("the kernel {} on {} differs from the reference in {}",
                         quote(finding.operation), device, value);
    case Stage::Kind::kRun:
      return fmt::format("on {}, a whole call and one launch at a time differ in {}", device,
                         value);
    case Stage::Kind::kGenerate: return "generating the tape changes " + value;
    default: return fmt::format("the pass {} changes {}", quote(stage.name), value);
  }
}

void print_verdict(const check::Report& report, const check::Settings& settings) {
  fmt::print("\n");
  for (const auto& [function, why] : report.omitted)
    fmt::print("{} is not checked: {}\n", quote(function), why);
  if (settings.seeded)
    fmt::print("No inputs were given, so these are seeded: {}\n",
               join(settings.inputs, describe_input));
  for (const auto& [output, relative, absolute] : report.allowances)
    fmt::print("The golden {} is held to rtol {:.3g}, atol {:.3g}.\n", quote(output), relative,
               absolute);
  for (const std::string& warning : report.warnings)
    fmt::print("{} {}\n", Paint::for_file(STDOUT_FILENO)(Colour::kRed, "Warning:"), warning);
  if (!report.finding) return fmt::print("Every stage agrees, on {}.\n", quote(settings.device));

  std::string title = headline(report, settings) + ":";
  title[0] = static_cast<char>(std::toupper(title[0]));
  fmt::print("{}\n", Paint::for_file(STDOUT_FILENO)(Colour::kBold, title));
  print_table(details(*report.finding), "  ");
  const Stage& stage = report.stages.back();
  if (stage.kind == Stage::Kind::kPass && is_optional_pass(stage.name))
    fmt::print("To check or compile without it, add --skip-pass {}\n", stage.name);
}

void print_evidence(const check::Evidence& evidence, const std::filesystem::path& folder) {
  fmt::print("\nSaved in {}: {}\n", quote(folder.string()), join(evidence.files, printable));
  const auto has = [&](const char* file) { return std::ranges::count(evidence.files, file) > 0; };
  if (!has(check::kSavedModel)) return;
  const auto path = [&](const char* file) { return printable((folder / file).string()); };
  if (evidence.is_cut) {
    fmt::print(
        "This fails too, with {} of the {} nodes; repeat any options of the device, the "
        "passes and the tolerance:\n",
        evidence.nodes, evidence.all_nodes);
  } else {
    fmt::print("No part fails alone, so that is the whole model; repeat the other options:\n");
  }
  fmt::print("  spool check {} --inputs {}{}\n", path(check::kSavedModel),
             path(check::kSavedInputs),
             has(check::kSavedGolden) ? " --golden " + path(check::kSavedGolden) : "");
}

Json check_json(const check::Report& report, const check::Settings& settings,
                const std::optional<check::Evidence>& evidence) {
  Json json{{"agrees", !report.finding}, {"device", settings.device}, {"stages", Json::array()},
            {"omitted", Json::array()},  {"finding", nullptr},        {"saved", nullptr}};
  json.update({{"seeded", settings.seeded.has_value()},
               {"warnings", report.warnings},
               {"golden_tolerances", Json::array()}});
  for (const auto& [output, relative, absolute] : report.allowances)
    json["golden_tolerances"].push_back(
        {{"output", output}, {"rtol", relative}, {"atol", absolute}});
  for (const Stage& stage : report.stages) {
    json["stages"].push_back({{"function", stage.function},
                              {"stage", stage.name},
                              {"agrees", stage.agrees},
                              {"values", stage.compared},
                              {"error", stage.error},
                              {"drift", or_null(stage.drift)},
                              {"golden_error", or_null(stage.golden_error)}});
  }
  for (const auto& [function, why] : report.omitted)
    json["omitted"].push_back({{"function", function}, {"why", why}});
  if (report.finding) json["finding"] = finding_json(*report.finding, report.stages.back());
  if (evidence) {
    json["saved"] = {
        {"files", evidence->files}, {"nodes", evidence->nodes}, {"is_cut", evidence->is_cut}};
  }
  return json;
}

}  // namespace spool::cli

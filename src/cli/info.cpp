#include <sstream>

#include "cli/bindings.hpp"
#include "cli/model_file.hpp"
#include "cli/report.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "inspect/seeded_inputs.hpp"
#include "inspect/stand_ins.hpp"
#include "inspect/summary.hpp"
#include "train/names.hpp"
#include "train/progress.hpp"
#include "train/run_state.hpp"
#include "vm/handles.hpp"
#include "vm/refusals.hpp"

namespace spool::cli {
namespace {

/// The memory that each function needs for its temporaries, if it can run on seeded inputs.
using Workspaces = std::map<std::string, std::optional<std::size_t>>;

std::optional<std::size_t> measure_workspace(const Tape& tape, const Signature& function,
                                             const Dims& dims) {
  try {
    return workspace_bytes(tape, function.name, seeded_inputs(function, {dims}),
                           {.max_steps = trial_steps()});
  } catch (const Error&) {
    return std::nullopt;
  }
}

Table port_rows(const Signature& signature) {
  Table rows;
  for (const Port& port : signature.inputs) rows.push_back({"input", port.name, to_string(port)});
  for (const Port& port : signature.outputs) rows.push_back({"output", port.name, to_string(port)});
  return rows;
}

void print_metadata(const std::map<std::string, std::string>& metadata) {
  constexpr std::size_t kShown = 72;
  Table rows;
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(train::kTrainingPrefix)) continue;
    rows.push_back({key, value.size() > kShown ? value.substr(0, kShown) + "..." : value});
  }
  if (rows.empty()) return;
  fmt::print("\nmetadata\n");
  print_table(std::move(rows), "  ");
}

/// How far a checkpoint's run has got.
void add_run_rows(const std::string& record, Table& rows) try {
  const auto run = train::RunState::from_json(record);
  const std::vector<Epoch>& epochs = run.history.epochs;
  rows.push_back({"run", fmt::format("{} of {} epochs; {}", epochs.size(), run.epochs,
                                     run.has_ended ? "it has ended" : "it can be resumed")});
  if (!epochs.empty()) {
    const Epoch& last = epochs.back();
    rows.push_back(
        {"last epoch", fmt::format("step {}  loss {:.5g}  {}", last.step, last.loss,
                                   last.validation ? train::describe(*last.validation) : "")});
  }
  if (run.history.best_epoch > 0)
    rows.push_back({"best epoch", std::to_string(run.history.best_epoch)});
} catch (const Error& error) {
  rows.push_back({"run", error.what()});
}

/// Of a training tape: its loss and options, and its run.
void print_training(const std::map<std::string, std::string>& metadata) {
  if (!metadata.contains(train::kLossName)) return;
  Table rows{{"loss", metadata.at(train::kLossName)}};
  const std::string flags = std::string(train::kTrainingPrefix) + "--";
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(flags) && key != flags + "loss")
      rows.push_back({key.substr(flags.size()), value});
  }
  if (metadata.contains(train::kRunState)) add_run_rows(metadata.at(train::kRunState), rows);
  fmt::print("\ntraining\n");
  print_table(std::move(rows), "  ");
}

void print_tape(const TapeSummary& tape, const Workspaces& workspaces) {
  const auto amount = [](std::size_t count, std::size_t bytes) {
    return count == 0 ? "none" : fmt::format("{}, {}", count, format_bytes(bytes));
  };
  print_table({
      {"tape", fmt::format("format {}, {}", tape.format_version, format_bytes(tape.file_bytes))},
      {"constants", amount(tape.constant_count, tape.constant_bytes)},
      {"globals", amount(tape.global_count, tape.global_bytes)},
  });
  for (const auto& [signature, launches] : tape.functions) {
    const auto counted = [](const auto& kind) {
      return fmt::format("{} {}", kind.second, kind.first);
    };
    const std::optional<std::size_t>& workspace = workspaces.at(signature.name);
    Table rows = port_rows(signature);
    rows.push_back({"launches", launches.empty() ? "none" : join(launches, counted)});
    rows.push_back({"workspace", workspace
                                     ? format_bytes(*workspace)
                                     : "unknown: it needs imports, or other sizes; see --dim"});
    fmt::print("\nfunction {}\n", printable(signature.name));
    print_table(std::move(rows), "  ");
  }
  for (const Signature& import : tape.imports) {
    fmt::print("\nimport {}\n", printable(import.name));
    print_table(port_rows(import), "  ");
  }
  print_metadata(tape.metadata);
  print_training(tape.metadata);
}

/// A free size is its name, or null if it has none.
Json ports_json(const std::vector<Port>& ports) {
  Json all = Json::array();
  for (const Port& port : ports) {
    Json shape = port.shape;
    for (std::size_t axis = 0; axis < port.shape.size(); ++axis) {
      const std::string& name = port.size_names[axis];
      if (port.shape[axis] < 0) shape[axis] = name.empty() ? Json() : Json(name);
    }
    all.push_back({{"name", port.name},
                   {"dtype", to_string(port.dtype)},
                   {"shape", shape},
                   {"axes", port.axis_names}});
  }
  return all;
}

Json signature_json(const Signature& signature) {
  return {{"name", signature.name},
          {"inputs", ports_json(signature.inputs)},
          {"outputs", ports_json(signature.outputs)}};
}

Json tape_json(const TapeSummary& tape, const Workspaces& workspaces) {
  Json functions = Json::array();
  for (const auto& [signature, launches] : tape.functions) {
    const std::optional<std::size_t>& workspace = workspaces.at(signature.name);
    Json& function = functions.emplace_back(signature_json(signature));
    function["launches"] = launches;
    function["workspace_bytes"] = or_null(workspace);
  }
  Json imports = Json::array();
  for (const Signature& import : tape.imports) imports.push_back(signature_json(import));
  return {{"format_version", tape.format_version},
          {"file_bytes", tape.file_bytes},
          {"constants", {{"count", tape.constant_count}, {"bytes", tape.constant_bytes}}},
          {"globals", {{"count", tape.global_count}, {"bytes", tape.global_bytes}}},
          {"functions", functions},
          {"imports", imports},
          {"metadata", tape.metadata}};
}

/// A model that runs, but has no tape until a call or the command line tells more.
void print_unbound(const ModelSession& session, const NeedsBinding& needs, bool json) {
  const Signature signature{"predict",
                            {session.inputs().begin(), session.inputs().end()},
                            {session.outputs().begin(), session.outputs().end()}};
  if (json) {
    return print_json({{"functions", Json::array({signature_json(signature)})},
                       {"needs_binding",
                        {{"constants", needs.constants},
                         {"dims", needs.dims},
                         {"inputs", needs.inputs},
                         {"why", needs.what()}}},
                       {"metadata", session.metadata()}});
  }
  fmt::print("needs binding: a session compiles it for each call's values\n");
  std::istringstream why(needs.what());
  for (std::string line; std::getline(why, line);) fmt::print("  {}\n", printable(line));
  fmt::print("  for one tape: spool compile {}\n", flags_for(needs));
  Table rows;
  for (const auto& [kind, ports] :
       {std::pair("input", &session.inputs()), {"output", &session.outputs()}}) {
    for (const ModelPort& port : *ports) {
      rows.push_back({kind, port.name, port.has_rank ? to_string(port) : "of any rank"});
    }
  }
  fmt::print("\nfunction predict\n");
  print_table(std::move(rows), "  ");
  print_metadata(session.metadata());
}

/// The importer gives a lone problem after its context, and each of several an indented line.
Json refusal_json(const std::string& message, const std::string& label) {
  std::istringstream lines(message);
  Json unsupported = Json::array();
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("  ")) unsupported.push_back(line.substr(2));
  }
  const std::size_t context = message.find(label + ": ");
  if (unsupported.empty())
    unsupported.push_back(
        message.substr(context != std::string::npos ? context + label.size() + 2 : 0));
  return {{"error", message}, {"unsupported", unsupported}};
}

struct Info {
  std::string model;
  std::string device;
  Dims dims;
  bool json = false;

  Options options() {
    return {model_option(model),
            {"--dim", "NAME=SIZE", &dims, "A free size to measure the workspace at (default: 1)"},
            {"--device", "NAME", &device, "List what this device refuses; it need not be present"},
            json_option(json)};
  }

  void run() const {
    const ModelFile file(model);
    const onnx::Source& source = file.source();
    if (source.is_tape()) return describe(source.open({}));
    const onnx::Model parsed = source.parse();
    std::optional<Tape> tape;
    try {
      tape = source.compile(parsed, {});
    } catch (const NeedsBinding& needs) {
      if (!device.empty()) ask_to_compile(needs);
      return print_unbound(file.open({}), needs, json);
    } catch (const Error& error) {
      if (json) print_json(refusal_json(error.what(), quote(model)));
      throw;
    }
    describe(*tape);
  }

  void describe(const Tape& tape) const {
    check_dims(tape.functions(), {dims});
    std::vector<std::string> refused;
    if (!device.empty()) refused = vm::refusals(tape.handle()->module->program(), device);
    const TapeSummary summary = summarize(tape);
    Workspaces workspaces;
    for (const FunctionSummary& function : summary.functions) {
      workspaces[function.signature.name] = measure_workspace(tape, function.signature, dims);
    }
    if (json) {
      Json report = tape_json(summary, workspaces);
      if (!device.empty()) report["device"] = {{"name", device}, {"refuses", refused}};
      return print_json(report);
    }
    print_tape(summary, workspaces);
    if (device.empty()) return;
    fmt::print("\ndevice {} refuses{}\n", device, refused.empty() ? " nothing" : "");
    for (const std::string& line : refused) fmt::print("  {}\n", line);
  }
};

}  // namespace

Command info_command() {
  return make_command<Info>("info", "Describe a model's signatures, operations and memory");
}

}  // namespace spool::cli

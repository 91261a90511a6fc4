#include "inspect/check/check.hpp"

#include <spool/data.hpp>

#include <algorithm>
#include <utility>

#include "cli/check_report.hpp"
#include "cli/compiling.hpp"
#include "cli/inputs.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "inspect/seeded_inputs.hpp"
#include "inspect/stand_ins.hpp"

namespace spool::cli {
namespace {

/// With 1, a softmax would give only ones, and no transposition would move anything.
constexpr std::int64_t kSeededSize = 2;

Option& option_named(Options& options, std::string_view name) {
  return *std::ranges::find(options, name, &Option::names);
}

struct Check {
  SeededCall call;
  Compiling compiling;
  std::string golden;
  check::Tolerance tolerance;
  std::string folder;
  bool json = false;

  Check() {
    call.function.clear();
    call.default_size = kSeededSize;
  }

  Options options() {
    Options calling = call.Call::options();
    option_named(calling, "--function").help = "The one function to check (default: all)";
    Options building = compiling.options();
    option_named(building, "--dim").help = fmt::format(
        "Fix a free size, also in the seeded inputs used when none are given (default there: {})",
        kSeededSize);
    return calling +
           Options{{"--golden", "OUT.npz", &golden,
                    "The outputs to expect of the given inputs, by name"},
                   {"--rtol", "SHARE", &tolerance.relative,
                    "The error to allow, as a share of each element (default: by its type)"},
                   {"--atol", "SIZE", &tolerance.absolute,
                    "The further error to allow (default: --rtol times a large element)"},
                   {"--save", "DIR", &folder,
                    "If it fails, save the tensors and a cut-down model that fails too"},
                   json_option(json)} +
           building;
  }

  void run() {
    const ModelFile file(call.model);
    const onnx::Source& source = file.source();
    refuse_to_replace_inputs();
    check::Settings settings{.function = call.function,
                             .device = call.session.device,
                             .threads = call.session.threads,
                             .tolerance = tolerance,
                             .compile = compiling.read()};
    // A tape's sizes cannot be fixed, so there they are only those of the seeded inputs.
    if (source.is_tape()) call.dims = std::exchange(settings.compile.dims, {});
    settings.training = compiling.training(settings.compile);
    if (source.is_tape() &&
        (compiling.train || compiling.unoptimized || !compiling.skip_passes.empty()))
      fail("{} is a tape; --train, --no-optimize and --skip-pass are for ONNX files",
           quote(call.model));
    settings.inputs = inputs_for(file, settings);
    if (!call.has_inputs() && !settings.inputs.empty()) {
      if (!golden.empty())
        fail("--golden needs the inputs that gave those outputs; give --inputs or --input");
      settings.seeded = call.on_seeded_inputs();
    }
    if (!golden.empty()) settings.golden = read_npz(golden);
    if (!golden.empty() && settings.golden.empty()) fail("{} has no arrays", quote(golden));
    StagePrinter printer(!golden.empty());
    if (!json) settings.on_stage = std::ref(printer);

    const check::Report report = check::run(source, settings);
    if (!json) print_verdict(report, settings);
    std::optional<check::Evidence> evidence;
    if (report.finding && !folder.empty())
      evidence = check::save_evidence(source, settings, report, folder);
    if (json) print_json(check_json(report, settings, evidence));
    if (evidence && !json) print_evidence(*evidence, folder);
    if (std::fflush(stdout); report.finding) throw Error(headline(report, settings));
  }

  void refuse_to_replace_inputs() const {
    if (folder.empty()) return;
    for (const char* name :
         {check::kSavedTensors, check::kSavedModel, check::kSavedInputs, check::kSavedGolden}) {
      const std::string file = std::filesystem::path(folder) / name;
      call.refuse_to_replace(file);
      check_differs(file, golden, "the file of golden outputs");
    }
  }

  NamedTensors inputs_for(const ModelFile& file, const check::Settings& settings) const {
    const SessionOptions options{.state = call.session.state};
    ModelSession session = settings.training
                               ? ModelSession(file.compile_training(*settings.training), options)
                               : file.open(options, settings.compile);
    SeededCall predict = call;
    if (predict.function.empty()) predict.function = "predict";
    NamedTensors inputs = [&] {
      if (call.has_inputs()) return predict.inputs_for(session);
      try {
        return seeded_for(session.tape());
      } catch (const NeedsBinding&) {
        return predict.inputs_for(session);  // Which says why there can be no seeded ones.
      }
    }();
    if (call.session.state.empty()) return inputs;
    // The check compiles for itself, so it needs those that the tape has as constants too.
    NamedTensors of_tape = inputs;
    predict.tape_for(session, of_tape);
    for (const NamedTensor& input : of_tape) {
      if (inputs.find(input.name) == nullptr) inputs.push_back(input);
    }
    return inputs;
  }

  /// For all the functions. Of inputs with one name, that of the function asked for counts.
  NamedTensors seeded_for(const Tape& tape) const {
    std::vector<Signature> functions = tape.functions();
    std::ranges::stable_partition(
        functions, [&](const Signature& each) { return each.name == call.function; });
    const std::set<std::string> state = state_inputs(tape, call.session.state);
    check_dims(functions, {.dims = call.dims, .state = state});
    Signature all;
    for (const Signature& function : functions) {
      for (const Port& port : function.inputs) {
        if (std::ranges::count(all.inputs, port.name, &Port::name) == 0) all.inputs.push_back(port);
      }
    }
    return seeded_inputs(all, {compiling.bindings.dims, call.default_size, state});
  }
};

}  // namespace

Command check_command() {
  return make_command<Check>("check", "Find the first pass or kernel that changes the numbers");
}

}  // namespace spool::cli

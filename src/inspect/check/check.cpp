#include "inspect/check/check.hpp"

#include <algorithm>

#include "compiler/pipeline.hpp"
#include "devices/registry.hpp"
#include "graph/lineage.hpp"
#include "inspect/check/golden.hpp"
#include "inspect/check/kernels.hpp"
#include "inspect/check/pass.hpp"
#include "inspect/check/warnings.hpp"
#include "inspect/stand_ins.hpp"
#include "onnx/binder.hpp"
#include "ops/control.hpp"
#include "vm/handles.hpp"
#include "vm/signature.hpp"

namespace spool::check {
namespace {

using Kind = Stage::Kind;

/// As a session would, it fixes whatever the model needs of its inputs.
Tape compile_for_inputs(const onnx::Source& source, const Settings& settings) {
  const onnx::Model model = source.parse();
  for (onnx::Binder binder(model, settings.compile);;) {
    try {
      return source.compile(model, binder.options(binder.bind(settings.inputs)));
    } catch (const NeedsBinding& needs) {
      if (!binder.learn(needs)) throw;
    }
  }
}

Tape make_tape(const onnx::Source& source, const Settings& settings,
               std::vector<Rewriting>& rewritings) {
  if (source.is_tape()) return source.open(settings.compile);
  const PassWatcher watcher([&](const PendingPass& pass, const Graph& before) {
    const Lineage lineage(before);
    Graph after = pass.run(before);
    rewritings.push_back(
        {std::string(pass.function), std::string(pass.name), before, after, lineage.heirs()});
    return after;
  });
  if (!settings.training) return compile_for_inputs(source, settings);
  return source.path() ? compile_training(*source.path(), *settings.training)
                       : compile_training(source.bytes().bytes, *settings.training);
}

class Checker {
 public:
  Checker(const onnx::Source& source, const Settings& settings)
      : settings_(settings),
        module_(make_tape(source, settings, rewritings_).handle()->module),
        call_(settings.inputs, globals_) {
    // A training tape's seed is put in after the passes.
    for (const tape::Stored& global : module_->program().globals) {
      if (global.name == ops::kRandomCalls && !source.is_tape())
        globals_.push_back({global.name, global.tensor()});
    }
    if (source.is_tape() || settings.training) refuse_unknown_inputs(settings.inputs, all_inputs());
  }

  Report run() && {
    const std::vector<std::size_t> functions = choose_functions();
    std::vector<tape::Signature> signatures;
    for (const std::size_t index : functions) signatures.push_back(signature(index));
    golden_.emplace(settings_.golden, signatures, settings_.tolerance);

    if (!check_passes("")) return std::move(report_);
    for (const std::size_t index : functions) {
      if (!check_passes(signature(index).name) || !check_tape(index)) break;
    }
    report_.allowances = golden_->allowances();
    return std::move(report_);
  }

 private:
  const tape::Signature& signature(std::size_t function) const {
    return module_->program().functions[function].signature;
  }

  std::vector<tape::Port> all_inputs() const {
    std::vector<tape::Port> ports;
    for (const tape::Function& function : module_->program().functions)
      std::ranges::copy(function.signature.inputs, std::back_inserter(ports));
    return ports;
  }

  std::vector<Tensor> arguments_of(std::size_t function) const {
    const std::vector<tape::Port>& ports = signature(function).inputs;
    NamedTensors own = settings_.inputs;
    std::erase_if(own, [&](const NamedTensor& input) {
      return std::ranges::count(ports, input.name, &tape::Port::name) == 0;
    });
    std::vector<Tensor> arguments = in_port_order(signature(function), own);
    vm::check_ports(ports, arguments, "input");
    return arguments;
  }

  std::vector<std::size_t> choose_functions() {
    if (!settings_.function.empty()) {
      const std::size_t index = module_->find_function(settings_.function);
      arguments_of(index);
      return {index};
    }
    std::vector<std::size_t> chosen;
    for (std::size_t index = 0; index < module_->program().functions.size(); ++index) {
      if (!module_->program().functions[index].exported) continue;
      try {
        if (!chosen.empty() && module_->calls_imports(index)) fail("it calls the host");
        arguments_of(index);
        chosen.push_back(index);
      } catch (const Error& error) {
        if (chosen.empty()) throw;
        report_.omitted.push_back({signature(index).name, error.what()});
      }
    }
    return chosen;
  }

  /// `body` fills in the stage, sets `results_`, and gives what it finds. True if that is nothing.
  template <class Body>
  bool stage(Stage stage, Body body) {
    std::string where = "at the stage " + quote(stage.name);
    if (!stage.function.empty()) where += " of " + quote(stage.function);
    if (settings_.seeded) where = *settings_.seeded + ": " + where;
    report_.finding = with_context(where, [&] { return body(stage); });
    if (!report_.finding && imported_ && stage.kind != Kind::kImport) {
      stage.drift = 0;
      for (std::size_t i = 0; i < results_.size(); ++i) {
        const Comparison moved = compare(results_[i].tensor, (*imported_)[i].tensor);
        stage.drift = std::max(*stage.drift, moved.relative_error);
      }
    }
    if (!report_.finding) report_.finding = golden_->compare_with(results_, stage);
    stage.agrees = !report_.finding;
    if (settings_.on_stage) settings_.on_stage(stage);
    report_.stages.push_back(stage);
    return stage.agrees;
  }

  bool check_passes(const std::string& function) {
    const Graph* latest = nullptr;
    imported_.reset();
    for (const Rewriting& rewriting : rewritings_) {
      if (rewriting.function != function) continue;
      const bool goes_on = latest != nullptr && is_same(*latest, rewriting.before);
      latest = &rewriting.after;
      if (!goes_on && !begin(function, rewriting.before)) return false;
      const auto body = [&](Stage& stage) -> std::optional<Finding> {
        if (is_same(rewriting.before, rewriting.after)) return {};
        // While this lives, a piece that has given the same bits is not computed twice.
        PassCheck pieces(rewriting, *evaluation_, call_, settings_.tolerance);
        std::optional<Finding> finding = pieces.first_difference(stage);
        if (!finding) evaluate(rewriting.after);
        return finding;
      };
      if (!stage({function, Kind::kPass, rewriting.pass}, body)) return false;
    }
    return true;
  }

  bool begin(const std::string& function, const Graph& graph) {
    return stage({function, Kind::kImport, "import"}, [&](Stage&) -> std::optional<Finding> {
      golden_->allow_for(function, graph);
      evaluate(graph);
      imported_ = results_;
      assigned_.clear();
      for (const NamedValue& each : graph.assignments) assigned_.push_back(each.name);
      return {};
    });
  }

  void evaluate(const Graph& graph) {
    auto next = std::make_unique<Evaluation>(graph, call_);
    results_ = next->results();
    evaluation_ = std::move(next);
  }

  /// The outputs of one call, and then the globals in `assigned_`.
  NamedTensors call(std::size_t function, std::string_view device,
                    std::shared_ptr<vm::Observer> observer = nullptr) const {
    vm::Machine machine(module_, open_device(device, settings_.threads));
    bind_zeros(machine);
    if (observer) machine.observe(std::move(observer));
    NamedTensors results;
    for (Tensor& output : machine.call(function, arguments_of(function)))
      results.push_back({signature(function).outputs[results.size()].name, std::move(output)});
    for (const std::string& name : assigned_) results.push_back({name, machine.global(name)});
    return results;
  }

  /// Compares them with `results_`, whose place they take.
  std::optional<Finding> follow(NamedTensors next, Stage& stage) {
    std::swap(results_, next);
    for (std::size_t i = 0; i < next.size(); ++i) {
      const Tensor& actual = results_[i].tensor;
      const auto& [name, expected] = next[i];
      const Comparison comparison = compare(actual, expected, settings_.tolerance);
      stage.add(comparison);
      if (!comparison.agrees()) return Finding{name, expected, actual, comparison};
    }
    return {};
  }

  void warn(std::optional<std::string> warning) {
    if (warning) report_.warnings.push_back(std::move(*warning));
  }

  bool check_tape(std::size_t function) {
    const std::string& name = signature(function).name;
    const tape::Program& program = module_->program();
    if (!imported_) {
      golden_->allow_for(program, program.functions[function]);
      assigned_.clear();
      for (const tape::Stored& global : program.globals) {
        if (module_->assigns_globals(function)) assigned_.push_back(global.name);
      }
    }
    const auto generate = [&](Stage& stage) { return follow(call(function, "reference"), stage); };
    const auto kernels = [&](Stage& stage) {
      const auto check = std::make_shared<KernelCheck>(settings_.tolerance, stage);
      try {
        results_ = call(function, settings_.device, check);
      } catch (const Error&) {
        if (!check->finding()) throw;  // Otherwise it may be what the wrong result has led to.
      }
      if (!check->finding()) {
        warn(warn_of_unreached(name, check->unreached(program, program.functions[function])));
        warn(warn_of_nans(name, results_));
      }
      return check->finding();
    };
    const auto whole = [&](Stage& stage) {
      return follow(call(function, settings_.device), stage);
    };
    return (!imported_ || stage({name, Kind::kGenerate, "generate"}, generate)) &&
           stage({name, Kind::kKernels, "kernels"}, kernels) &&
           stage({name, Kind::kRun, "run"}, whole);
  }

  const Settings& settings_;
  std::vector<Rewriting> rewritings_;
  std::shared_ptr<const vm::Module> module_;
  NamedTensors globals_;
  Call call_;
  std::optional<Golden> golden_;
  Report report_;

  // Of the function in hand.
  std::unique_ptr<Evaluation> evaluation_;  ///< Of its latest graph.
  std::vector<std::string> assigned_;       ///< The globals whose new values are among its results.
  std::optional<NamedTensors> imported_;    ///< Its results before any pass, if it has a graph.
  NamedTensors results_;                    ///< After the latest stage.
};

}  // namespace

Report run(const onnx::Source& model, const Settings& settings) {
  open_device(settings.device, settings.threads);  // To refuse it before the long work.
  return Checker(model, settings).run();
}

}  // namespace spool::check

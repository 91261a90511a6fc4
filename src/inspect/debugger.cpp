#include "inspect/debugger.hpp"

#include <algorithm>

#include "devices/registry.hpp"
#include "inspect/debugger/commands.hpp"
#include "inspect/stand_ins.hpp"
#include "vm/handles.hpp"
#include "vm/nan_trap.hpp"
#include "vm/refusals.hpp"
#include "vm/signature.hpp"

namespace spool::debugger {
namespace {

/// Watches one run of the call, and decides where it stops. The call never returns.
class Watcher final : public vm::Observer {
 public:
  explicit Watcher(Session& session) : session_(session) {
    for (auto& [number, breakpoint] : session.breakpoints) breakpoint.hits = 0;
  }

  bool keeps_values() const override { return true; }

  void before(const vm::Moment& now) override {
    const std::size_t last_depth = written_.size();
    written_.resize(now.depth(), std::vector<bool>(now.function().integer_registers));
    const Scope scope{now, written_};
    if (session_.phase == Phase::kReady) {
      welcome(scope);
      session_.phase = Phase::kRunning;
    }
    if (nan_catcher() != 0) trap_->before(now);

    const bool has_changed_frame = last_depth != 0 && last_depth != now.depth();
    if (const std::optional<std::string> reason = reason_to_stop(scope, has_changed_frame)) {
      if (now.depth() < last_depth) print(display().returned(scope));
      print(display().instruction(*reason, scope));
      converse(session_, scope);
    }
    if (now.depth() == 1 && now.instruction().opcode == tape::Opcode::kReturn) end(scope);
  }

  void after(const vm::Moment& now) override {
    for (const std::uint32_t index : now.instruction().integer_results)
      written_.back()[index] = true;
    const Scope scope{now, written_};
    const std::string alarm = look_for_nan(now);
    const std::optional<std::string> reason = reason_to_stop(scope, false);
    if (!reason && alarm.empty()) return;
    const bool is_by_instruction = session_.pace->unit() == Pace::Unit::kInstruction;
    print(alarm);
    print(is_by_instruction ? display().instruction(reason.value_or(""), scope)
                            : display().nodes(reason.value_or(""), scope));
    converse(session_, scope);
  }

  void failed(const vm::Moment& now, const Error& error) override {
    const Scope scope{now, written_};
    session_.phase = Phase::kFailed;
    session_.complain(error.what());
    print(display().instruction("The call failed", scope));
    converse(session_, scope);
  }

 private:
  const Display& display() const { return session_.display; }
  void print(std::string_view text) const { session_.console.print(text); }

  void welcome(const Scope& scope) {
    Rows rows;
    for (std::uint32_t index = 0; index < scope.function().signature.inputs.size(); ++index) {
      rows.push_back(Row::of("in", scope.function().signature.inputs[index].name,
                             *scope.now.read({tape::Place::Space::kRegister, index})));
    }
    print(fmt::format("Ready to call {}. `run` or `next` starts it; `help` lists the commands.\n{}",
                      quote(scope.function().signature.name), display().table(rows)));
    converse(session_, scope);
  }

  void end(const Scope& scope) {
    const std::vector<tape::Port>& ports = scope.function().signature.outputs;
    std::vector<Tensor> results;
    for (NamedTensor& result : scope.now.inputs()) results.push_back(std::move(result.tensor));
    try {
      vm::check_ports(ports, results, "result");
    } catch (const Error& error) {
      return failed(scope.now, error);
    }
    const std::vector<std::string>& wanted = session_.target.results;
    Rows rows;
    for (std::size_t i = 0; i < ports.size(); ++i) {
      if (wanted.empty() || std::ranges::count(wanted, ports[i].name) > 0)
        rows.push_back(Row::of("out", ports[i].name, results[i]));
    }
    print("The call has ended\n" + display().table(rows));
    session_.phase = Phase::kEnded;
    converse(session_, scope);
  }

  /// Nothing, to go on. It is empty at the end of a step.
  std::optional<std::string> reason_to_stop(const Scope& scope, bool has_changed_frame) {
    std::vector<std::string> numbers;
    for (auto& [number, breakpoint] : session_.breakpoints) {
      if (is_hit(number, breakpoint, scope)) numbers.push_back(std::to_string(number));
    }
    if (!numbers.empty())
      return (numbers.size() == 1 ? "Breakpoint " : "Breakpoints ") +
             join(numbers, std::identity());
    if (!scope.now.has_run() && session_.console.take_interrupt()) return "Interrupted";
    if (session_.pace->ends_at(scope.now, has_changed_frame, session_.outline)) return "";
    return std::nullopt;
  }

  /// A condition that cannot be decided stops the call, lest a mistake in it go unseen.
  bool is_hit(std::int64_t number, Breakpoint& breakpoint, const Scope& scope) {
    if (!breakpoint.sites.contains(vm::Site::of(scope.now))) return false;
    ++breakpoint.hits;
    try {
      return !breakpoint.condition || breakpoint.condition(scope, breakpoint.hits);
    } catch (const Error& error) {
      session_.complain(fmt::format("the condition of breakpoint {}: {}", number, error.what()));
      return true;
    }
  }

  /// The number of `catch nan`; or 0 if there is none.
  std::int64_t nan_catcher() const {
    for (const auto& [number, breakpoint] : session_.breakpoints) {
      if (breakpoint.catches_nan()) return number;
    }
    return 0;
  }

  /// What the trap has to say, if anything.
  std::string look_for_nan(const vm::Moment& now) {
    const std::int64_t number = nan_catcher();
    try {
      if (number != 0) trap_->after(now);
      return "";
    } catch (const Error& error) {
      ++session_.breakpoints.at(number).hits;
      return fmt::format(
          "{}: {}\n", session_.console.paint()(Colour::kBold, fmt::format("Breakpoint {}", number)),
          error.what());
    }
  }

  Session& session_;
  WrittenIntegers written_;
  std::shared_ptr<vm::Observer> trap_ = vm::make_nan_trap(session_.target.results);
};

}  // namespace

bool debug(const Target& target, Console& console) {
  const std::shared_ptr<const vm::Module>& module = target.tape.handle()->module;
  const tape::Program& program = module->program();
  const std::size_t function = module->find_function(target.function);
  const std::vector<Tensor> inputs =
      in_port_order(program.functions[function].signature, target.inputs);
  vm::check_runs_on(program, target.device);
  vm::Machine machine(module, open_device(target.device, target.threads));
  bind_zeros(machine);
  for (const std::size_t import : module->imports_of(function)) {
    console.complain(fmt::format("note: import {} is not bound, so it gives zeros",
                                 quote(program.imports[import].name)));
  }

  Session session(target, program, console);
  for (;;) {
    try {
      std::vector<DeviceTensor> values;
      for (const Tensor& input : inputs) values.push_back(machine.lend(input));
      Watcher watcher(session);
      machine.call(function, values, &watcher);
    } catch (const Restart&) {
      session.phase = Phase::kRunning;
      session.pace.emplace();
    } catch (const Quit&) {
      return session.is_clean;
    }
  }
}

}  // namespace spool::debugger

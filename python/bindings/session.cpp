#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <spool/model_session.hpp>

#include <atomic>
#include <optional>

#include "arrays.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "stop.hpp"
#include "trace.hpp"

namespace spool::python {
namespace {

using namespace nb::literals;

const std::string kPredict = "predict";

/// ONNX Runtime's, of which only `terminate` is heeded.
struct RunOptions {
  std::atomic<bool> terminate = false;
  std::string logid{};
  int log_severity_level = -1;
  int log_verbosity_level = 0;
};

class TerminationScope final : CancelScope {
 public:
  explicit TerminationScope(const RunOptions& options) : options_(options) {}

 private:
  bool is_cancelled() override { return options_.terminate.load(std::memory_order_relaxed); }

  const RunOptions& options_;
};

/// A session, with the ports of its functions at hand so that no call has to list them.
class BoundSession : public ModelSession {
 public:
  explicit BoundSession(ModelSession session) : ModelSession(std::move(session)) {
    try {
      for (Signature& function : tape().functions()) {
        ports_[function.name] = std::move(function.inputs);
      }
    } catch (const NeedsBinding&) {  // Then it has only "predict".
    }
    // Those that a position can mean come first.
    std::vector<Port>& ports = ports_[kPredict];
    ports.insert(ports.begin(), overridable_initializers().begin(),
                 overridable_initializers().end());
    ports.insert(ports.begin(), inputs().begin(), inputs().end());
  }

  nb::list run_as_onnx_runtime(nb::handle output_names, nb::handle input_feed,
                               nb::handle run_options) {
    std::vector<std::string> outputs;
    if (!output_names.is_none()) {
      if (!nb::isinstance<nb::list>(output_names) && !nb::isinstance<nb::tuple>(output_names)) {
        fail("output_names must be a list of names, or None for all");
      }
      outputs = to_names(output_names);
    }
    NamedTensors given;
    add_inputs(given, input_feed, ports_of(kPredict));
    std::optional<TerminationScope> termination;
    if (!run_options.is_none()) {
      // ONNX Runtime's own can be read only with the GIL, and so only now.
      if (nb::bool_(nb::getattr(run_options, "terminate", nb::none()))) throw Cancelled();
      if (nb::isinstance<RunOptions>(run_options))
        termination.emplace(nb::cast<const RunOptions&>(run_options));
    }
    return to_list(without_gil([&] { return call(kPredict, given, outputs); }));
  }

  nb::list call_by_name(nb::handle name, const nb::args& by_position, const nb::kwargs& by_name) {
    const std::string function = to_name(name);
    const NamedTensors given = to_inputs(by_position, by_name, ports_of(function));
    return to_list(without_gil([&] { return call(function, given); }));
  }

 private:
  /// None for an unknown function, which the call then refuses.
  std::span<const Port> ports_of(const std::string& function) const {
    const auto found = ports_.find(function);
    return found == ports_.end() ? std::span<const Port>() : found->second;
  }

  std::map<std::string, std::vector<Port>> ports_;
};

void construct(BoundSession* self, const std::variant<Tape*, Source>& model, nb::handle device,
               nb::handle threads, const nb::dict& state, nb::handle max_memory,
               nb::handle max_call_depth, nb::handle max_steps, bool trap_nan, bool optimize) {
  SessionOptions options = session_options(device, threads);
  options.max_memory = to_count(max_memory, "max_memory");
  options.max_call_depth = to_count(max_call_depth, "max_call_depth");
  options.max_steps = to_count(max_steps, "max_steps");
  options.trap_nan = trap_nan;
  for (const auto [output, input] : state) options.state[to_name(output)] = to_name(input);
  const auto open = [&](const auto& from) {
    return ModelSession(from, options, {.optimize = optimize});
  };
  Tape* const* tape = std::get_if<Tape*>(&model);
  new (self)
      BoundSession(tape != nullptr ? without_gil([&] { return ModelSession(**tape, options); })
                                   : use_source(std::get<Source>(model), open));
}

void bind_run_options(nb::module_& module) {
  nb::class_<RunOptions>(module, "RunOptions", "As ONNX Runtime's. Only `terminate` is heeded.")
      .def(nb::init<>())
      .def_prop_rw(
          "terminate", [](const RunOptions& self) { return self.terminate.load(); },
          [](RunOptions& self, bool terminate) { self.terminate = terminate; },
          "While it is set, each `run` with these options raises `Cancelled`.")
      .def_rw("logid", &RunOptions::logid)
      .def_rw("log_severity_level", &RunOptions::log_severity_level)
      .def_rw("log_verbosity_level", &RunOptions::log_verbosity_level)
      .def(
          "add_run_config_entry", [](const RunOptions&, const nb::str&, const nb::str&) {}, "key"_a,
          "value"_a, "Ignored.");
}

}  // namespace

std::uint64_t to_count(nb::handle given, std::string_view name) {
  std::uint64_t count = 0;
  if (PyBool_Check(given.ptr()) || PyIndex_Check(given.ptr()) == 0 || !nb::try_cast(given, count))
    fail("{} must be a count, not {}", name, printable(nb::repr(given).c_str()));
  return count;
}

SessionOptions session_options(nb::handle device, nb::handle threads) {
  return {.device = with_context("the device", [&] { return to_name(device); }),
          .threads = to_count(threads, "threads")};
}

void bind_session(nb::module_& module) {
  constexpr auto kCopy = nb::rv_policy::copy;

  bind_stop(module);
  bind_run_options(module);
  nb::class_<BoundSession>(module, "Session")
      .def("__init__", &construct, "model"_a, "device"_a.none(), "threads"_a.none(), "state"_a,
           "max_memory"_a.none(), "max_call_depth"_a.none(), "max_steps"_a.none(), "trap_nan"_a,
           "optimize"_a)
      .def("run", &BoundSession::run_as_onnx_runtime, "output_names"_a.none(),
           "input_feed"_a.none(), "run_options"_a = nb::none(),
           "Calls 'predict', and gives the named outputs or inner values, or for None all the "
           "outputs that are not fed back.")
      .def("call", &BoundSession::call_by_name,
           "Calls a function of the tape, and gives its outputs in order.")
      .def("_bind",
           [](BoundSession& self, const std::string& name, nb::handle function) {
             const Tape tape = without_gil([&] { return self.tape(); });
             const Session::Import import = to_session_import(function, tape, name);
             without_gil([&] { self.bind(name, import); });
           })
      .def("_break_at",
           [](BoundSession& self, nb::handle where, nb::handle callbacks, std::int64_t key) {
             const std::string text = to_name(where);
             without_gil([&] { self.break_at(text, to_breakpoint(callbacks, key)); });
           })
      .def("_unbreak",
           [](BoundSession& self, nb::handle where) {
             const std::string text = to_name(where);
             without_gil([&] { self.unbreak(text); });
           })
      .def(
          "get_global",
          [](const BoundSession& self, nb::handle name) {
            const std::string text = to_name(name);
            return to_array(without_gil([&] { return self.get_global(text); }));
          },
          "name"_a, "A copy of one of the tape's globals.")
      .def(
          "set_global",
          [](BoundSession& self, nb::handle name, nb::handle value) {
            NamedTensors given;
            add_input(given, to_name(name), value,
                      without_gil([&] { return self.tape().globals(); }));
            without_gil([&] { self.set_global(given.at(0).name, given.at(0).tensor); });
          },
          "name"_a, "value"_a, "Copies an array of the global's type and shape into it.")
      .def(
          "cancel", [](BoundSession& self) { self.cancel(); },
          "The calls that are under way raise `Cancelled`, and later ones are spared. For another "
          "thread or a signal's handler. It does not wait.")
      .def(
          "reset", [](BoundSession& self) { without_gil([&] { self.reset(); }); },
          "Forgets the outputs that were to be fed back.")
      .def("get_inputs", &BoundSession::inputs, kCopy)
      .def("get_outputs", &BoundSession::outputs, kCopy)
      .def("get_overridable_initializers", &BoundSession::overridable_initializers, kCopy)
      .def(
          "save",
          [](const BoundSession& self, const std::filesystem::path& path) {
            without_gil([&] { self.save(path); });
          },
          "path"_a, "Writes the tape with this session's globals, whole or not at all.")
      .def_prop_ro("metadata", [](const BoundSession& self) { return to_dict(self.metadata()); })
      .def_prop_ro(
          "tape", [](const BoundSession& self) { return without_gil([&] { return self.tape(); }); },
          "The tape of the last call, or else the one compiled at the start.");
}

}  // namespace spool::python

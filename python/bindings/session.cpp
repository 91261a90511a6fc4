#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <spool/model_session.hpp>

#include "arrays.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "stop.hpp"
#include "trace.hpp"

namespace spool::python {
namespace {

using namespace nb::literals;

const std::string kPredict = "predict";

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
                               nb::handle /*run_options*/) {
    std::vector<std::string> outputs;
    if (!output_names.is_none()) {
      if (!nb::isinstance<nb::list>(output_names) && !nb::isinstance<nb::tuple>(output_names)) {
        fail("output_names must be a list of names, or None for all");
      }
      for (const nb::handle name : output_names) outputs.push_back(to_name(name));
    }
    NamedTensors given;
    add_inputs(given, input_feed, ports_of(kPredict));
    return to_list(call_with_imports([&] { return call(kPredict, given, outputs); }));
  }

  nb::list call_by_name(nb::handle name, const nb::args& by_position, const nb::kwargs& by_name) {
    const std::string function = to_name(name);
    const NamedTensors given = to_inputs(by_position, by_name, ports_of(function));
    return to_list(call_with_imports([&] { return call(function, given); }));
  }

 private:
  /// None for an unknown function, which the call then refuses.
  std::span<const Port> ports_of(const std::string& function) const {
    const auto found = ports_.find(function);
    return found == ports_.end() ? std::span<const Port>() : found->second;
  }

  std::map<std::string, std::vector<Port>> ports_;
};

void construct(BoundSession* self, const std::variant<Tape*, Source>& model,
               const std::string& device, std::int64_t threads, const nb::dict& state,
               std::size_t max_memory, std::uint64_t max_steps, bool trap_nan, bool optimize) {
  SessionOptions options = session_options(device, threads);
  options.max_memory = max_memory;
  options.max_steps = max_steps;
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

}  // namespace

SessionOptions session_options(const std::string& device, std::int64_t threads) {
  if (threads < 0) fail("threads must be positive, or 0 for one on each core; it is {}", threads);
  return {.device = device, .threads = static_cast<std::size_t>(threads)};
}

void bind_session(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> no_gil;
  constexpr auto kCopy = nb::rv_policy::copy;

  bind_stop(module);
  nb::class_<BoundSession>(module, "Session")
      .def("__init__", &construct)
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
            return to_array(without_gil([&] { return self.global(text); }));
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
      .def("reset", &BoundSession::reset, no_gil, "Forgets the outputs that were to be fed back.")
      .def("get_inputs", &BoundSession::inputs, kCopy)
      .def("get_outputs", &BoundSession::outputs, kCopy)
      .def("get_overridable_initializers", &BoundSession::overridable_initializers, kCopy)
      .def(
          "save",
          [](const BoundSession& self, const std::filesystem::path& path) { self.save(path); },
          "path"_a, no_gil, "Writes the tape with this session's globals, whole or not at all.")
      .def_prop_ro("metadata", [](const BoundSession& self) { return to_dict(self.metadata()); })
      .def_prop_ro(
          "tape", [](const BoundSession& self) { return without_gil([&] { return self.tape(); }); },
          "The tape of the last call, or else the one compiled at the start.");
}

}  // namespace spool::python

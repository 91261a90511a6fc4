#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace spool::python {
namespace {

using namespace nb::literals;

/// A session, with its signatures at hand so that no call has to list them.
class BoundSession : public Session {
 public:
  BoundSession(const Tape& tape, const std::string& device, std::int64_t threads)
      : Session(tape, session_options(device, threads)), functions_(tape.functions()) {}

  nb::list run_as_onnx_runtime(nb::handle output_names, nb::handle input_feed) {
    static const std::string kPredict = "predict";
    NamedTensors inputs;
    add_inputs(inputs, input_feed, input_ports(kPredict));
    const NamedTensors results = without_gil([&] { return call(kPredict, inputs); });
    if (output_names.is_none()) return to_list(results);

    if (!nb::isinstance<nb::list>(output_names) && !nb::isinstance<nb::tuple>(output_names)) {
      fail("output_names must be a list of names, or None for all");
    }
    nb::list chosen;
    for (const nb::handle name : output_names) chosen.append(to_array(results.get(to_name(name))));
    return chosen.empty() ? to_list(results) : chosen;
  }

  nb::list call_by_name(nb::handle name, const nb::args& by_position, const nb::kwargs& by_name) {
    const std::string function = to_name(name);
    const std::span<const Port> ports = input_ports(function);
    NamedTensors inputs;
    for (const nb::handle value : by_position) add_input(inputs, "", value, ports);
    add_inputs(inputs, by_name, ports);
    return to_list(without_gil([&] { return call(function, inputs); }));
  }

 private:
  /// None for an unknown function, which the call then refuses.
  std::span<const Port> input_ports(const std::string& function) const {
    const auto found = std::ranges::find(functions_, function, &Signature::name);
    return found == functions_.end() ? std::span<const Port>() : found->inputs;
  }

  std::vector<Signature> functions_;
};

}  // namespace

SessionOptions session_options(const std::string& device, std::int64_t threads) {
  if (threads < 0) fail("threads must be positive, or 0 for one on each core; it is {}", threads);
  return {.device = device, .threads = static_cast<std::size_t>(threads)};
}

void bind_session(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> no_gil;

  nb::class_<BoundSession>(module, "Session")
      .def(nb::init<const Tape&, const std::string&, std::int64_t>(), no_gil)
      .def("run", &BoundSession::run_as_onnx_runtime, "output_names"_a.none(),
           "input_feed"_a.none(), "Calls 'predict', and gives the named outputs, or all for None.")
      .def("call", &BoundSession::call_by_name,
           "Calls a function of the tape, and gives its outputs in order.")
      .def("get_inputs", [](const BoundSession& self) { return self.tape().function().inputs; })
      .def("get_outputs", [](const BoundSession& self) { return self.tape().function().outputs; })
      .def("save", &BoundSession::save, "path"_a, no_gil,
           "Writes the tape with this session's globals, whole or not at all.")
      .def_prop_ro("tape", &BoundSession::tape, nb::rv_policy::copy);
}

}  // namespace spool::python

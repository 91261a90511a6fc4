#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "cli/cli.hpp"
#include "devices/gpu/context.hpp"
#include "devices/registry.hpp"

namespace spool::python {
namespace {

/// The arguments are bytes, since a file's name need not be UTF-8.
int run_command(const std::vector<nb::bytes>& arguments) {
  std::vector<char*> argv;
  argv.reserve(arguments.size());
  for (const nb::bytes& argument : arguments) argv.push_back(const_cast<char*>(argument.c_str()));
  const nb::gil_scoped_release released;  // The commands handle signals themselves.
  return cli::main(static_cast<int>(argv.size()), argv.data());
}

nb::dict gpu_counters() {
  const gpu::Counters& counters = gpu::counters();
  nb::dict all;
  all["shaders_compiled"] = counters.shaders_compiled.load();
  all["submissions"] = counters.submissions.load();
  all["reads"] = counters.reads.load();
  all["bytes_read"] = counters.bytes_read.load();
  all["bytes_written"] = counters.bytes_written.load();
  return all;
}

void set_named_limit(nb::handle name, nb::handle value) {
  const std::string text = to_name(name);
  set_limit(text, to_count(value, "a limit"));
}

}  // namespace

NB_MODULE(_core, module) {
  using namespace nb::literals;
  // Tensors that another library still holds when Python ends are no fault of the user's.
  nb::set_leak_warnings(false);
  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  error.attr("__module__") = "spool";
  error.attr("__doc__") = "Every refusal. The message names the cause.";
  const nb::exception<LimitExceeded> exceeded(module, "LimitExceeded", error);
  exceeded.attr("__module__") = "spool";
  exceeded.attr("__doc__") = "The refusal of what asks for more than one of the limits allows.";
  const nb::exception<Cancelled> cancelled(module, "Cancelled", PyExc_RuntimeError);
  cancelled.attr("__module__") = "spool";
  cancelled.attr("__doc__") =
      "How a call ends that was cancelled. Nothing was wrong, so it is no `Error`.";

  module.attr("__version__") = spool_version();
  module.def("devices", &devices, "The devices that work on this machine.");
  module.def("limits", &limits, "The process's limits, by name: 'max_nodes' and the rest.");
  module.def("set_limit", &set_named_limit, "name"_a.none(), "value"_a.none(),
             "0 restores the default. What is loaded or compiled already is not affected.");
  module.def("check_device", [](const std::string& name) { open_device(name, 1); });
  module.def("gpu_counters", &gpu_counters, "What the GPUs have done in this process so far.");
  module.def("run_command", &run_command);
  bind_size(module);
  bind_tensor(module);
  bind_operations(module);
  bind_nn(module);
  bind_tape(module);
  bind_text_form();
  bind_trace(module);
  bind_jit(module);
  bind_session(module);
  bind_training_options(module);
  bind_dataset(module);
  bind_trainer(module);
}

}  // namespace spool::python

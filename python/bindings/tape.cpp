#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <spool/compile.hpp>

#include "bindings.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace spool::python {
namespace {

using namespace nb::literals;

/// As ONNX Runtime writes it: "tensor(float)".
std::string onnx_type(const Port& port) {
  constexpr std::array<std::string_view, kDTypes.size()> kNames{
      "bool",  "int8",   "uint8",   "int16",    "uint16", "int32", "uint32",
      "int64", "uint64", "float16", "bfloat16", "float",  "double"};
  return fmt::format("tensor({})", kNames[static_cast<std::size_t>(port.dtype)]);
}

nb::object name_or_none(const std::string& name) {
  return name.empty() ? nb::none() : nb::cast(name);
}

nb::list sizes(const Port& port) {
  nb::list all;
  for (std::size_t axis = 0; axis < port.shape.size(); ++axis) {
    const std::int64_t size = port.shape[axis];
    all.append(size >= 0 ? nb::cast(size) : name_or_none(port.size_names[axis]));
  }
  return all;
}

nb::tuple axes(const Port& port) {
  nb::list all;
  for (const std::string& name : port.axis_names) all.append(name_or_none(name));
  return nb::tuple(all);
}

std::string show_port(const Port& port) { return printable(port.name + ": " + to_string(port)); }

std::string show_signature(const Signature& signature) {
  return fmt::format("{}({}) -> ({})", printable(signature.name), join(signature.inputs, show_port),
                     join(signature.outputs, show_port));
}

}  // namespace

void bind_tape(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> no_gil;

  nb::class_<Port>(module, "Port", "What a function takes or returns, or what a global holds.")
      .def_ro("name", &Port::name)
      .def_prop_ro("type", &onnx_type, "As ONNX Runtime writes it: 'tensor(float)'.")
      .def_prop_ro("shape", &sizes, "A free size is its name, or None if it has none.")
      .def_prop_ro("axes", &axes, "The name of each axis, or None.")
      .def("__repr__", &show_port);

  nb::class_<Signature>(module, "Signature", "The name, inputs and outputs of a function.")
      .def_ro("name", &Signature::name)
      .def_ro("inputs", &Signature::inputs)
      .def_ro("outputs", &Signature::outputs)
      .def("__repr__", &show_signature);

  nb::class_<Tape>(module, "Tape", "A verified program with its weights. Immutable.")
      .def_static("load", &Tape::load, "path"_a, no_gil, "Maps a tape file.")
      .def("save", &Tape::save, "path"_a, no_gil, "Writes the file, whole or not at all.")
      .def("verify", &Tape::verify, no_gil, "Checks the weights' checksum, which loading does not.")
      .def("function", &Tape::function, "name"_a = "predict")
      .def("functions", &Tape::functions)
      .def("globals", &Tape::globals)
      .def("__repr__", [](const Tape& tape) {
        return fmt::format("<Tape of {}>", quote_names(tape.functions()));
      });

  module.def("open_model",
             [](const Source& source, const decltype(CompileOptions::dims)& dims, bool optimize) {
               return use_source(source, [&](const auto& model) {
                 return open_model(model, {dims, optimize});
               });
             });
}

}  // namespace spool::python

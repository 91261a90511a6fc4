#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <spool/model_session.hpp>

#include "arrays.hpp"
#include "core/error.hpp"
#include "core/markup.hpp"
#include "core/text.hpp"

namespace spool::python {
namespace {

using namespace nb::literals;

/// As ONNX Runtime writes it: "tensor(float)".
std::string onnx_type(const Port& port) {
  constexpr std::array<std::string_view, kDTypes.size()> kNames{
      "bool",       "int8",         "uint8",          "int16",      "uint16",         "int32",
      "uint32",     "int64",        "uint64",         "float16",    "bfloat16",       "float",
      "double",     "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "float8e8m0",
      "float4e2m1", "int4",         "uint4",          "int2",       "uint2"};
  return fmt::format("tensor({})", kNames[static_cast<std::size_t>(port.dtype)]);
}

nb::object name_or_none(const std::string& name) {
  return name.empty() ? nb::none() : nb::object(to_text(name));
}

nb::list sizes_of_port(const Port& port) {
  nb::list all;
  for (std::size_t axis = 0; axis < port.shape.size(); ++axis) {
    const std::int64_t size = port.shape[axis];
    all.append(size >= 0 ? nb::cast(size) : name_or_none(port.size_names[axis]));
  }
  return all;
}

nb::tuple axes_of_port(const Port& port) {
  nb::list all;
  for (const std::string& name : port.axis_names) all.append(name_or_none(name));
  return nb::tuple(all);
}

std::string show_port(const Port& port) { return printable(port.name + ": " + to_string(port)); }

std::string show_signature(const Signature& signature) {
  return fmt::format("{}({}) -> ({})", printable(signature.name), join(signature.inputs, show_port),
                     join(signature.outputs, show_port));
}

/// For a notebook: a row for each function, and for each import.
std::string show_as_html(const Tape& tape) {
  const auto port = [](const Port& each) {
    return fmt::format("<b>{}</b>: <code>{}</code>", escape_markup(each.name),
                       escape_markup(to_string(each)));
  };
  // A training tape gives each of its weights, which would fill the page.
  const auto ports = [&](const std::vector<Port>& all) {
    constexpr std::size_t kListed = 8;
    const std::string lines = join(all, port, "<br>");
    if (all.size() <= kListed) return lines;
    return fmt::format("<details><summary>{} tensors</summary>{}</details>", all.size(), lines);
  };
  const auto row = [](std::string_view tag, const std::array<std::string, 3>& cells) {
    const auto cell = [&](const std::string& text) {
      return fmt::format(R"(<{0} style="text-align: left; vertical-align: top">{1}</{0}>)", tag,
                         text);
    };
    return fmt::format("<tr>{}</tr>", join(cells, cell, ""));
  };
  const auto section = [&](const char* heading, const std::vector<Signature>& all) {
    std::string rows = all.empty() ? "" : row("th", {heading, "Inputs", "Outputs"});
    for (const Signature& each : all)
      rows += row("td", {escape_markup(each.name), ports(each.inputs), ports(each.outputs)});
    return rows;
  };
  return fmt::format(R"(<table class="tex2jax_ignore mathjax_ignore">{}{}</table>)",
                     section("Function", tape.functions()), section("Import", tape.imports()));
}

Tape load_tape(const std::filesystem::path& path) {
  return without_gil([&] { return Tape::load(path); });
}

Tape tape_from_bytes(nb::handle data) {
  Py_buffer view;
  if (PyObject_GetBuffer(data.ptr(), &view, PyBUF_SIMPLE) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> held(&view, PyBuffer_Release);
  const std::span bytes(static_cast<const std::byte*>(view.buf),
                        static_cast<std::size_t>(view.len));
  return without_gil([&] { return Tape::from_bytes(bytes); });
}

void save_tape(const Tape& tape, const std::filesystem::path& path) {
  without_gil([&] { tape.save(path); });
}

void verify_tape(const Tape& tape) {
  without_gil([&] { tape.verify(); });
}

Tape open_source(const Source& source, const nb::dict& dims, bool optimize,
                 const nb::dict& constants, const nb::dict& inputs, const nb::list& keep,
                 const nb::list& skipped, const std::string& weights) {
  CompileOptions options = to_compile_options(dims, optimize, constants, inputs);
  options.keep = to_names(keep);
  options.skip_passes = to_names(skipped);
  options.weights = weights;
  return use_source(source, [&](const auto& model) { return open_model(model, options); });
}

}  // namespace

CompileOptions to_compile_options(const nb::dict& dims, bool optimize, const nb::dict& constants,
                                  const nb::dict& inputs) {
  CompileOptions options{.optimize = optimize};
  for (const auto [name, size] : dims) {
    if (nb::try_cast(size, options.dims[to_name(name)])) continue;
    fail("the size {} must be a whole number, not {}", quote(to_name(name)),
         printable(nb::repr(size).c_str()));
  }
  add_inputs(options.constants, constants, {});
  for (const auto [name, type] : inputs) {
    options.inputs[to_name(name)] = with_context("input " + quote(to_name(name)), [text = type] {
      if (!nb::isinstance<nb::str>(text)) fail("its type must be a text such as 'f32[batch, 3]'");
      return Type::parse(to_name(text));
    });
  }
  return options;
}

void bind_tape(nb::module_& module) {
  nb::class_<Port>(module, "Port", "What a function takes or returns, or what a global holds.")
      .def_prop_ro("name", [](const Port& port) { return to_text(port.name); })
      .def_prop_ro("type", &onnx_type, "As ONNX Runtime writes it: 'tensor(float)'.")
      .def_prop_ro("shape", &sizes_of_port, "A free size is its name, or None if it has none.")
      .def_prop_ro("axes", &axes_of_port, "The name of each axis, or None.")
      .def("__repr__", &show_port);

  nb::class_<ModelPort, Port>(module, "ModelPort", "A port as its model declares it.")
      .def_prop_ro("type",
                   [](const ModelPort& port) {
                     return port.is_optional ? fmt::format("optional({})", onnx_type(port))
                                             : onnx_type(port);
                   })
      .def_ro("has_rank", &ModelPort::has_rank, "If not, the shape is empty and means nothing.");

  nb::class_<Signature>(module, "Signature", "The name, inputs and outputs of a function.")
      .def_prop_ro("name", [](const Signature& signature) { return to_text(signature.name); })
      .def_ro("inputs", &Signature::inputs)
      .def_ro("outputs", &Signature::outputs)
      .def("__repr__", &show_signature);

  nb::class_<Tape>(module, "Tape", "A verified program with its weights. Immutable.")
      .def_static("load", &load_tape, "path"_a, "Maps a tape file.")
      .def_static("from_bytes", &tape_from_bytes, "data"_a, "Copies the bytes of a tape file.")
      .def("save", &save_tape, "path"_a, "Writes the file, whole or not at all.")
      .def("verify", &verify_tape, "Checks the weights' checksum, which loading does not.")
      .def("function", &Tape::function, "name"_a = "predict")
      .def("functions", &Tape::functions)
      .def("imports", &Tape::imports, "The functions that a session must bind.")
      .def("globals", &Tape::globals)
      .def_prop_ro(
          "metadata", [](const Tape& tape) { return to_dict(tape.metadata()); },
          "Free text, such as the ONNX model's metadata.")
      .def("_repr_html_", &show_as_html)
      .def("__repr__", [](const Tape& tape) {
        return fmt::format("<Tape of {}>", quote_names(tape.functions()));
      });

  module.def("open_model", &open_source);
}

}  // namespace spool::python

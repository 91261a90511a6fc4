#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bindings.hpp"
#include "inspect/assemble.hpp"
#include "inspect/disassemble.hpp"

namespace spool::python {

void bind_text_form() {
  using namespace nb::literals;
  const nb::call_guard<nb::gil_scoped_release> no_gil;

  nb::borrow<nb::class_<Tape>>(nb::type<Tape>())
      .def(
          "disassemble",
          [](const Tape& tape, bool full) { return disassemble(tape, {.full = full}); },
          "full"_a = false, no_gil, "The text form. Only `full` gives the large tensors too.")
      .def_static(
          "assemble", [](std::string_view text) { return assemble(text, "<text>"); }, "text"_a,
          no_gil, "The tape that a text form describes. A refusal gives the line and the column.");
}

}  // namespace spool::python

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bindings.hpp"
#include "inspect/assemble.hpp"
#include "inspect/disassemble.hpp"

namespace spool::python {

void bind_text_form() {
  using namespace nb::literals;

  nb::borrow<nb::class_<Tape>>(nb::type<Tape>())
      .def(
          "disassemble",
          [](const Tape& tape, bool full) {
            return without_gil([&] { return disassemble(tape, {.full = full}); });
          },
          nb::kw_only(), "full"_a = false,
          "The text form. Only `full` gives the large tensors too.")
      .def_static(
          "assemble",
          [](std::string_view text) {
            return without_gil([&] { return assemble(text, "<text>"); });
          },
          "text"_a,
          "The tape that a text form describes. A refusal gives the line and the column.");
}

}  // namespace spool::python

#include "stop.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "core/text.hpp"
#include "primitives/primitive.hpp"

namespace spool::python {
namespace {

using namespace nb::literals;

/// A stop that Python may keep. Its methods hold the GIL throughout, so the call cannot go on while
/// another thread reads it.
struct BoundStop : Location {
  explicit BoundStop(const Stop& waiting)
      : Location(waiting.location()), backtrace(waiting.backtrace()), stop(&waiting) {}

  const Stop& get() const {
    if (stop == nullptr) fail("the call has gone on; read a stop's tensors inside its callback");
    return *stop;
  }

  std::vector<Location> backtrace;
  const Stop* stop;  ///< Null once the callback has returned.
};

/// Not a dict, since two may have one name, or none.
nb::list to_pairs(const NamedTensors& tensors) {
  nb::list pairs;
  for (const auto& [name, tensor] : tensors)
    pairs.append(nb::make_tuple(to_text(name), to_array(tensor)));
  return pairs;
}

std::string show_place(std::string_view kind, const Location& at) {
  return fmt::format("<{} {}:{} {}>", kind, printable(at.function), at.offset,
                     describe(at.operation, at.node));
}

}  // namespace

Session::Breakpoint to_breakpoint(nb::handle callbacks, std::int64_t key) {
  return [callbacks, key](const Stop& stop) {
    const nb::gil_scoped_acquire acquired;
    const nb::object bound = nb::cast(BoundStop(stop));
    const Stop*& waiting = nb::cast<BoundStop&>(bound).stop;
    try {
      callbacks(key, bound);
      waiting = nullptr;
    } catch (...) {
      waiting = nullptr;
      keep_exception();
    }
  };
}

void bind_stop(nb::module_& module) {
  nb::class_<Location>(module, "Location", "An instruction of a tape.")
      .def_prop_ro("function", [](const Location& self) { return to_text(self.function); })
      .def_ro("offset", &Location::offset, "As `spool dis` numbers them.")
      .def_ro("operation", &Location::operation,
              "The primitive of a launch, or else the instruction's name.")
      .def_prop_ro(
          "node", [](const Location& self) { return to_text(self.node); },
          "The node of the model that it came from; may be empty.")
      .def("__repr__", [](const Location& self) { return show_place("Location", self); });

  nb::class_<BoundStop, Location>(module, "Stop",
                                  "A call that waits at a breakpoint. It gives copies of its "
                                  "tensors, but only until the callback returns.")
      .def_prop_ro(
          "backtrace", [](const BoundStop& self) { return self.backtrace; },
          "Where it has stopped, and then each caller.")
      .def(
          "inputs", [](const BoundStop& self) { return to_pairs(self.get().inputs()); },
          "The name and the elements of each tensor that the instruction reads.")
      .def(
          "results", [](const BoundStop& self) { return to_pairs(self.get().results()); },
          "Likewise, what it has written; none if it has yet to run.")
      .def(
          "value",
          [](const BoundStop& self, nb::handle name) {
            return to_array(self.get().value(to_name(name)));
          },
          "name"_a, "An input, a weight, a global or a value that has been computed.")
      .def("__repr__", [](const BoundStop& self) { return show_place("Stop", self); });
}

}  // namespace spool::python

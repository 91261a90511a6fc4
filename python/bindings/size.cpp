// spool.Size: arithmetic with integers stays symbolic. Any other use asks for its value.
#include "core/size.hpp"

#include <nanobind/stl/string.h>

#include "arguments.hpp"

namespace spool::python {
namespace {

using Arithmetic = Size (*)(const Size&, const Size&);

Size truth(const Size& size) { return 1 - is_equal(size, 0); }

nb::object value_of(const Size& size) { return nb::int_(specialize(size)); }

struct Method {
  const char* name;  ///< As the module `operator` has it.
  Arithmetic symbolic;
  bool is_comparison = false;
};

// clang-format off
constexpr Method kMethods[] = {
    {"add", [](const Size& a, const Size& b) { return a + b; }},
    {"sub", [](const Size& a, const Size& b) { return a - b; }},
    {"mul", [](const Size& a, const Size& b) { return a * b; }},
    {"floordiv", [](const Size& a, const Size& b) { return a / b; }},
    {"mod", [](const Size& a, const Size& b) { return a - a / b * b; }},
    {"truediv", nullptr}, {"pow", nullptr}, {"lshift", nullptr}, {"rshift", nullptr},
    {"and", nullptr}, {"or", nullptr}, {"xor", nullptr},
    {"eq", is_equal, true},
    {"ne", [](const Size& a, const Size& b) { return 1 - is_equal(a, b); }, true},
    {"lt", is_less, true},
    {"le", [](const Size& a, const Size& b) { return 1 - is_less(b, a); }, true},
    {"gt", [](const Size& a, const Size& b) { return is_less(b, a); }, true},
    {"ge", [](const Size& a, const Size& b) { return 1 - is_less(a, b); }, true},
};
// clang-format on

bool is_truth(const Size& size) { return surely_at_most(0, size) && surely_at_most(size, 1); }

/// One of the two is a `Size`.
nb::object apply(const Method& method, nb::handle a, nb::handle b) {
  const auto is_size = [](nb::handle x) { return nb::isinstance<Size>(x); };
  const auto is_whole = [&](nb::handle x) { return is_size(x) || PyLong_Check(x.ptr()); };
  const std::string_view name = method.name;
  if (is_whole(a) && is_whole(b)) {
    const auto left = from_python<Size>(a);
    const auto right = from_python<Size>(b);
    if ((name == "and" || name == "or") && is_truth(left) && is_truth(right))
      return to_python(name == "and" ? min(left, right) : max(left, right));
    if (method.symbolic != nullptr) {
      const Size result = method.symbolic(left, right);
      return method.is_comparison && result.is_constant() ? nb::bool_(result != 0)
                                                          : to_python(result);
    }
  }
  const nb::handle other = is_size(a) ? b : a;
  if (nb::isinstance<Held>(other) || PyNumber_Check(other.ptr()) == 0)
    return nb::borrow(Py_NotImplemented);
  const auto plain = [&](nb::handle x) {
    return is_size(x) ? value_of(nb::cast<Size>(x)) : nb::borrow(x);
  };
  return nb::module_::import_("operator")
      .attr(fmt::format("__{}__", name).c_str())(plain(a), plain(b));
}

}  // namespace

void bind_size(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Size> size(module, "Size", "A size that is free: known only when the tape runs.");
  size.attr("__module__") = "spool";
  for (const Method& method : kMethods) {
    size.def(
        fmt::format("__{}__", method.name).c_str(),
        [&method](nb::handle self, nb::handle other) { return apply(method, self, other); },
        "other"_a.none());
    if (method.is_comparison) continue;
    size.def(fmt::format("__r{}__", method.name).c_str(),
             [&method](nb::handle self, nb::handle other) { return apply(method, other, self); });
  }
  size.def("__neg__", [](const Size& self) { return to_python(0 - self); })
      .def("__pos__", [](const Size& self) { return self; })
      .def("__abs__", [](const Size& self) { return to_python(max(self, 0 - self)); })
      .def(
          "min",
          [](const Size& self, nb::handle other) {
            return to_python(min(self, from_python<Size>(other)));
          },
          "The smaller, still symbolic.")
      .def(
          "max",
          [](const Size& self, nb::handle other) {
            return to_python(max(self, from_python<Size>(other)));
          },
          "The larger, still symbolic.")
      .def("__bool__", [](const Size& self) { return specialize(truth(self)) != 0; })
      .def("__index__", specialize)
      .def("__hash__", specialize)
      .def("__array__",
           [](const Size& self, const nb::args&, const nb::kwargs&) {
             return nb::module_::import_("numpy").attr("array")(value_of(self));
           })
      .def("__repr__", [](const Size& self) { return to_string(self); });
}

}  // namespace spool::python

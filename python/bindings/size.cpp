// spool.Size: arithmetic with integers stays symbolic. Any other use asks for its value.
#include "core/size.hpp"

#include <nanobind/stl/string.h>

#include "arguments.hpp"

namespace spool::python {
namespace {

using Arithmetic = Size (*)(const Size&, const Size&);

Size truth(const Size& size) { return 1 - is_equal(size, 0); }

bool is_bool(nb::handle x) { return PyBool_Check(x.ptr()) || nb::isinstance<Truth>(x); }

nb::object to_truth(const Size& size) {
  return size.is_constant() ? nb::bool_(size != 0) : nb::cast(Truth{size});
}

nb::object value_of(nb::handle size) {
  const std::int64_t value = specialize(nb::cast<Size>(size));
  return is_bool(size) ? to_truth(value) : nb::int_(value);
}

/// The value, since the text may decide something; or the expression, if only the run can tell.
nb::object shown(nb::handle size) {
  try {
    return value_of(size);
  } catch (const Error&) {
    return nb::repr(size);
  }
}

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

bool is_truth(nb::handle x) {
  const auto size = from_python<Size>(x);
  return is_bool(x) || (surely_at_most(0, size) && surely_at_most(size, 1));
}

/// One of the two is a `Size`.
nb::object apply(const Method& method, nb::handle a, nb::handle b) {
  const auto is_size = [](nb::handle x) { return nb::isinstance<Size>(x); };
  const auto is_whole = [&](nb::handle x) { return is_size(x) || PyLong_Check(x.ptr()); };
  const std::string_view name = method.name;
  if (is_whole(a) && is_whole(b)) {
    const auto left = from_python<Size>(a);
    const auto right = from_python<Size>(b);
    if ((name == "and" || name == "or") && is_truth(a) && is_truth(b)) {
      const Size result = name == "and" ? min(left, right) : max(left, right);
      return is_bool(a) && is_bool(b) ? to_truth(result) : to_python(result);
    }
    if (method.symbolic != nullptr) {
      const Size result = method.symbolic(left, right);
      return method.is_comparison ? to_truth(result) : to_python(result);
    }
  }
  const nb::handle other = is_size(a) ? b : a;
  if (nb::isinstance<Held>(other) || PyNumber_Check(other.ptr()) == 0)
    return nb::borrow(Py_NotImplemented);
  const auto plain = [&](nb::handle x) { return is_size(x) ? value_of(x) : nb::borrow(x); };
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
           [](nb::handle self, const nb::args&, const nb::kwargs&) {
             return nb::module_::import_("numpy").attr("array")(value_of(self));
           })
      .def("__str__", [](nb::handle self) { return nb::str(shown(self)); })
      .def("__format__",
           [](nb::handle self, nb::handle spec) { return shown(self).attr("__format__")(spec); })
      .def("__repr__", [](const Size& self) { return to_string(self); });
  const nb::class_<Truth, Size> of_bool(module, "Truth", "What comparing a free size gives.");
}

}  // namespace spool::python

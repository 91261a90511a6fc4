#include "arguments.hpp"

#include <nanobind/stl/string.h>

#include "arrays.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "ops/axes.hpp"

namespace spool::python {
namespace {

template <class T>
using As = std::type_identity<T>;

[[noreturn]] void refuse(nb::handle given, std::string_view wanted) {
  const bool is_short = given.is_none() || nb::isinstance<nb::str>(given) ||
                        nb::isinstance<nb::float_>(given) || nb::isinstance<nb::int_>(given);
  const std::string found =
      is_short ? nb::repr(given).c_str() : fmt::format("a {}", nb::type_name(given.type()).c_str());
  fail("it must be {}, not {}", wanted, printable(found));
}

bool is_a(nb::handle given, const char* numpy_class) {
  static const nb::handle kNumpy = nb::module_::import_("numpy").release();
  return nb::isinstance(given, kNumpy.attr(numpy_class));
}

bool is_sequence(nb::handle given) {
  return PyList_Check(given.ptr()) || PyTuple_Check(given.ptr()) || PyRange_Check(given.ptr());
}

bool is_own(nb::handle given) { return nb::isinstance<Held>(given) || nb::isinstance<Size>(given); }

bool is_typed(nb::handle given) {
  return !is_plain_python(given) && !PyBool_Check(given.ptr()) && !nb::isinstance<Deferred>(given);
}

/// Whether anything inside nested sequences passes the test.
bool has_leaf(nb::handle given, bool (*test)(nb::handle), std::size_t depth = 0) {
  if (!is_sequence(given)) return test(given);
  check_limit(Limit::kRank, depth + 1, "a nested list");
  for (const nb::handle item : given) {
    if (has_leaf(item, test, depth + 1)) return true;
  }
  return false;
}

/// The items of a sequence; anything else is one item, and None is none.
template <class T>
std::vector<T> items_of(nb::handle given) {
  if (given.is_none()) return {};
  const bool is_vector = is_a(given, "ndarray") && nb::cast<int>(given.attr("ndim")) == 1;
  if (!is_sequence(given) && !is_vector) return {from_python<T>(given)};
  std::vector<T> items;
  for (const nb::handle item : given) items.push_back(from_python<T>(item));
  return items;
}

template <class T>
ByName<T> read(nb::handle given, As<ByName<T>>) {
  if (!is_mapping(given)) refuse(given, "a mapping from the names of axes");
  ByName<T> entries;
  for (const nb::handle name : given)
    entries.emplace_back(to_name(name), from_python<T>(given[name]));
  return entries;
}

template <class T>
std::vector<T> read(nb::handle given, As<std::vector<T>>) {
  return items_of<T>(given);
}

bool read(nb::handle given, As<bool>) {
  if (!PyLong_Check(given.ptr()) && !is_a(given, "bool_")) refuse(given, "True or False");
  return PyObject_IsTrue(given.ptr()) == 1;
}

/// `convert(given)`, where Python's TypeError or OverflowError means that it is not what is wanted.
template <class Convert>
auto converted(nb::handle given, std::string_view wanted, Convert convert) {
  const auto number = convert(given.ptr());
  if (PyErr_Occurred() == nullptr) return number;
  if (PyErr_ExceptionMatches(PyExc_TypeError) + PyErr_ExceptionMatches(PyExc_OverflowError) == 0)
    throw nb::python_error();
  PyErr_Clear();
  refuse(given, wanted);
}

std::int64_t read(nb::handle given, As<std::int64_t>) {
  return converted(given, "an integer of 64 bits", PyLong_AsLongLong);
}

double read(nb::handle given, As<double>) { return converted(given, "a number", PyFloat_AsDouble); }

std::string read(nb::handle given, As<std::string>) {
  return given.is_none() ? "" : to_name(given);
}

DType read(nb::handle given, As<DType>) {
  if (given.is(reinterpret_cast<PyObject*>(&PyFloat_Type))) return DType::kF32;
  std::optional<DType> found;
  bool is_numpy = !given.is_none();
  if (nb::isinstance<nb::str>(given)) {
    const std::string name = to_name(given);
    found = name == "e4m3" ? DType::kF8E4M3FN : find_dtype(name == "e5m2" ? "f8e5m2" : name);
    is_numpy = name.size() > 3 || name == "int";  // Its codes count bytes, where "i8" counts bits.
  }
  if (!found && is_numpy) found = find_numpy_dtype(given);
  if (!found) refuse(given, "an element type: one of " + join(kDTypes, &DTypeInfo::name));
  return *found;
}

Type read(nb::handle given, As<Type>) {
  if (nb::isinstance<nb::str>(given)) return Type::parse(to_name(given));
  return from_python<Value>(given).type();
}

Value read(nb::handle given, As<Value>) {
  if (given.is_none()) return {};
  if (nb::isinstance<Held>(given)) return nb::cast<const Held&>(given).value();
  if (nb::isinstance<Truth>(given)) return cast(to_value(nb::cast<Size>(given)), DType::kBool);
  if (nb::isinstance<Size>(given)) return to_value(nb::cast<Size>(given));
  if (nb::isinstance<Deferred>(given)) return from_python<Value>(given.attr("_as_tensor")());
  // NumPy would stack these by position, and lose their gradients.
  if (is_sequence(given) && has_leaf(given, is_own)) return stack(items_of<Value>(given));
  Tensor elements = to_tensor(given, nullptr);
  if (elements.dtype() == DType::kF64 && !has_leaf(given, is_typed))
    elements = convert(elements, DType::kF32);
  // A trace outlives the call that made it, and the caller may change the array meanwhile.
  return constant(is_tracing() ? elements.clone() : elements);
}

Size read(nb::handle given, As<Size>) {
  if (nb::isinstance<Size>(given)) return nb::cast<Size>(given);
  if (nb::isinstance<Held>(given)) return to_size(from_python<Value>(given));
  return from_python<std::int64_t>(given);
}

Operand read(nb::handle given, As<Operand>) {
  if (nb::isinstance<Held>(given)) return from_python<Value>(given);
  if (nb::isinstance<Size>(given)) return nb::cast<Size>(given);
  if (PyBool_Check(given.ptr())) return given.is(Py_True);
  if (PyFloat_Check(given.ptr())) return from_python<double>(given);
  if (PyLong_Check(given.ptr())) {
    if (std::int64_t number = 0; nb::try_cast(given, number)) return number;
    if (std::uint64_t number = 0; nb::try_cast(given, number)) return number;
    return from_python<double>(given);
  }
  if (given.is_none()) refuse(given, "a tensor or a number");
  if (is_a(given, "generic")) return from_python<Operand>(given.attr("item")());
  return from_python<Value>(given);
}

AxisRef read(nb::handle given, As<AxisRef>) {
  if (nb::isinstance<nb::str>(given)) return to_name(given);
  return converted(given, "the name or the position of an axis", PyLong_AsLongLong);
}

AxisRefs read(nb::handle given, As<AxisRefs>) {
  if (nb::isinstance<Held>(given) && from_python<Value>(given).rank() > 0)
    return ops::names_of(from_python<Value>(given));
  return given.is_none() ? AxisRefs() : items_of<AxisRef>(given);
}

AxisPairs read(nb::handle given, As<AxisPairs>) {
  if (!is_sequence(given)) return from_python<std::int64_t>(given);
  if (nb::len(given) != 2) refuse(given, "a number, or the axes of each of two tensors");
  return {from_python<AxisRefs>(given[0]), from_python<AxisRefs>(given[1])};
}

Dims read(nb::handle given, As<Dims>) {
  if (given.is_none()) refuse(given, "a sequence of sizes, or a mapping from names to them");
  if (!is_mapping(given)) return items_of<Size>(given);
  Dims dims;
  for (auto& [name, size] : from_python<ByName<Size>>(given)) dims.push_back({size, name});
  return dims;
}

Subscript read(nb::handle given, As<Subscript>) {
  if (given.is_none()) return {NewAxis()};
  if (given.is(Py_Ellipsis)) return {Ellipsis()};
  if (PySlice_Check(given.ptr())) {
    const auto bound = [&](const char* name) {
      const nb::object held = given.attr(name);
      return held.is_none() ? std::nullopt : std::optional(from_python<Size>(held));
    };
    const nb::object step = given.attr("step");
    return {
        Slice{bound("start"), bound("stop"), step.is_none() ? 1 : from_python<std::int64_t>(step)}};
  }
  const bool is_integer = PyLong_CheckExact(given.ptr()) || is_a(given, "integer");
  if (is_integer || nb::isinstance<Size>(given)) return {from_python<Size>(given)};
  if (nb::isinstance<nb::str>(given)) refuse(given, "a position; to index by name, pass a mapping");
  const Value indices = from_python<Value>(given);
  const bool is_empty_list = is_sequence(given) && indices.type().count() == 0;
  return {is_empty_list ? cast(indices, DType::kI64) : indices};
}

Subscripts read(nb::handle given, As<Subscripts>) {
  if (PyTuple_Check(given.ptr())) return items_of<Subscript>(given);
  if (!is_mapping(given)) return {from_python<Subscript>(given)};
  Subscripts key;
  for (auto& [name, item] : from_python<ByName<Subscript>>(given)) key.push_back({item.pick, name});
  return key;
}

/// `f(a, b)` and `f([a, b])` mean the same, and one tensor is a list of one.
Values read(nb::handle given, As<Values>) {
  if (!is_sequence(given)) return {from_python<Value>(given)};
  const nb::object only = nb::len(given) == 1 ? nb::object(given[0]) : nb::none();
  const bool is_wrapped = is_sequence(only) && nb::len(only) > 0 && nb::hasattr(only[0], "shape");
  return items_of<Value>(is_wrapped ? nb::handle(only) : given);
}

}  // namespace

bool is_list_of_numbers(nb::handle given) {
  return is_sequence(given) && !has_leaf(given, is_typed);
}

template <class T>
T from_python(nb::handle given) {
  return read(given, As<T>());
}

template bool from_python(nb::handle);
template std::int64_t from_python(nb::handle);
template double from_python(nb::handle);
template std::string from_python(nb::handle);
template DType from_python(nb::handle);
template Type from_python(nb::handle);
template Size from_python(nb::handle);
template Value from_python(nb::handle);
template Operand from_python(nb::handle);
template AxisRef from_python(nb::handle);
template AxisRefs from_python(nb::handle);
template AxisPairs from_python(nb::handle);
template Dims from_python(nb::handle);
template Ints from_python(nb::handle);
template Sizes from_python(nb::handle);
template Names from_python(nb::handle);
template Values from_python(nb::handle);
template Subscripts from_python(nb::handle);
template ByName<std::string> from_python(nb::handle);
template ByName<Value> from_python(nb::handle);

nb::object to_python(const Size& size) {
  return size.is_constant() ? nb::int_(size.value()) : nb::cast(size);
}

nb::object to_python(DType dtype) {
  return to_array(Tensor(dtype, {0}, Tensor::scalar(0).storage())).attr("dtype");
}

}  // namespace spool::python

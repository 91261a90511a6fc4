#include "arrays.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <spool/compile.hpp>
#include <spool/ops/layout.hpp>

#include <algorithm>

#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"
#include "tensor.hpp"

namespace spool::python {
namespace {

using Dense = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using Code = nb::dlpack::dtype_code;

/// What the package ml_dtypes calls a type that NumPy lacks; null for any other.
const char* ml_dtypes_name(DType dtype) {
  switch (dtype) {
    case DType::kBF16: return "bfloat16";
    case DType::kF8E4M3FN: return "float8_e4m3fn";
    case DType::kF8E4M3FNUZ: return "float8_e4m3fnuz";
    case DType::kF8E5M2: return "float8_e5m2";
    case DType::kF8E5M2FNUZ: return "float8_e5m2fnuz";
    case DType::kF8E8M0: return "float8_e8m0fnu";
    case DType::kF4E2M1: return "float4_e2m1fn";
    case DType::kI4: return "int4";
    case DType::kU4: return "uint4";
    case DType::kI2: return "int2";
    case DType::kU2: return "uint2";
    default: return nullptr;
  }
}

DType bits_of(DType dtype) { return byte_size(dtype) == 1 ? DType::kU8 : DType::kU16; }

/// Only of the types up to f64.
nb::dlpack::dtype to_dlpack(DType dtype) {
  constexpr std::array kCodeOfKind{Code::Bool, Code::Int, Code::UInt, Code::Float};
  const Code code = dtype == DType::kBF16 ? Code::Bfloat
                                          : kCodeOfKind[static_cast<std::size_t>(info(dtype).kind)];
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * byte_size(dtype)), 1};
}

/// Nothing if the value offers no buffer or DLPack tensor of a type that Spool has.
std::optional<Tensor> share(nb::handle value) {
  const auto array = std::make_shared<Dense>();
  if (!nb::try_cast(value, *array)) return std::nullopt;
  check_limit(Limit::kRank, array->ndim(), "an array");
  for (std::size_t index = 0; index <= SPOOL_F64; ++index) {
    const auto dtype = static_cast<DType>(index);
    if (to_dlpack(dtype) != array->dtype()) continue;
    const Tensor tensor(dtype, Shape({array->shape_ptr(), array->ndim()}), {array, array->data()});
    const bool aligned = reinterpret_cast<std::uintptr_t>(array->data()) % byte_size(dtype) == 0;
    return aligned ? tensor : tensor.clone();
  }
  return std::nullopt;
}

std::string text_of(nb::handle value) { return nb::str(value).c_str(); }

/// For what `share` cannot take: lists, scalars, other byte orders, bfloat16 and the like.
Tensor copy_through_numpy(nb::handle value) {
  using namespace nb::literals;
  try {
    const nb::module_ numpy = nb::module_::import_("numpy");
    const bool only_dlpack = nb::hasattr(value, "__dlpack__") && !nb::hasattr(value, "__array__");
    nb::object array = numpy.attr(only_dlpack ? "from_dlpack" : "asarray")(value);
    const nb::object dtype = array.attr("dtype");
    array = array.attr("astype")(dtype.attr("newbyteorder")("="), "order"_a = "C");
    const std::string name = text_of(dtype);
    for (std::size_t index = 0; index < kDTypes.size(); ++index) {
      const auto narrow = static_cast<DType>(index);
      if (ml_dtypes_name(narrow) == nullptr || ml_dtypes_name(narrow) != name) continue;
      array = array.attr("view")(byte_size(narrow) == 1 ? "uint8" : "uint16");
      const Tensor bits = share(array).value();
      return {narrow, bits.shape(), bits.storage()};
    }
    if (const std::optional<Tensor> tensor = share(array)) return *tensor;
    fail("elements of type {} are not supported: only bool, integers and floats are", quote(name));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    fail("cannot be read as an array: {}", printable(text_of(error.value())));
  }
}

std::string quote_type(nb::handle value) { return quote(text_of(value.type().attr("__name__"))); }

/// An axis goes where the port has its name. The others keep their order.
Tensor in_order_of(const Port& port, const Held& held) {
  Tensor elements = held.elements("the input of a call");
  const Names& names = held.names();
  const Names& wanted = port.axis_names;
  if (names.size() != wanted.size() || names == wanted) return elements;
  const auto find = [](const Names& all, const std::string& name) {
    return name.empty() ? std::ssize(all) : std::ranges::find(all, name) - all.begin();
  };
  const std::int64_t rank = std::ssize(names);
  const auto name_at = [&](std::int64_t axis) { return names[static_cast<std::size_t>(axis)]; };
  Ints order;
  std::int64_t spare = 0;
  for (const std::string& name : wanted) {
    if (order.emplace_back(find(names, name)) < rank) continue;
    while (find(wanted, name_at(spare)) < rank) ++spare;
    if (!name.empty() && !name_at(spare).empty())
      fail("it must be {}, but {} has no axis {}", to_string(port), held.value().type(),
           quote(name));
    order.back() = spare++;
  }
  if (std::ranges::is_sorted(order)) return elements;
  const Values turned{transpose(constant(elements), order)};
  return without_gil([&] { return evaluate(turned); })[0];
}

}  // namespace

Tensor to_tensor(nb::handle value, const Port* port) {
  if (const Held* held = nullptr; nb::try_cast(value, held) && held != nullptr)
    return port != nullptr ? in_order_of(*port, *held) : held->elements("an array");
  if (std::optional<Tensor> shared = share(value)) return *std::move(shared);
  const Tensor tensor = copy_through_numpy(value);
  const bool adapts = port != nullptr && is_float(port->dtype) && is_plain_python(value);
  return adapts ? convert(tensor, port->dtype) : tensor;
}

void add_input(NamedTensors& inputs, std::string name, nb::handle value,
               std::span<const Port> ports) {
  const std::size_t index =
      name.empty() ? inputs.size() : std::ranges::find(ports, name, &Port::name) - ports.begin();
  const Port* port = index < ports.size() ? &ports[index] : nullptr;
  Tensor tensor = with_context([&] { return "input " + quote(port ? port->name : name); },
                               [&] { return to_tensor(value, port); });
  inputs.push_back({std::move(name), std::move(tensor)});
}

void add_inputs(NamedTensors& inputs, nb::handle mapping, std::span<const Port> ports) {
  if (!is_mapping(mapping)) {
    fail("the inputs must map names to arrays, but their type is {}", quote_type(mapping));
  }
  const auto entries = PyDict_Check(mapping.ptr())
                           ? nb::borrow<nb::dict>(mapping)
                           : nb::borrow<nb::dict>(nb::builtins()["dict"](mapping));
  inputs.reserve(inputs.size() + entries.size() + 1);  // Training adds a target.
  for (const auto [name, value] : entries) {
    if (!value.is_none()) add_input(inputs, to_name(name), value, ports);
  }
}

NamedTensors to_inputs(const nb::args& by_position, const nb::kwargs& by_name,
                       std::span<const Port> ports) {
  NamedTensors inputs;
  for (const nb::handle value : by_position) add_input(inputs, "", value, ports);
  add_inputs(inputs, by_name, ports);
  return inputs;
}

bool is_plain_python(nb::handle value) {
  PyObject* object = value.ptr();
  return PyList_Check(object) || PyTuple_Check(object) || PyLong_CheckExact(object) ||
         PyFloat_CheckExact(object);
}

std::optional<DType> find_numpy_dtype(nb::handle dtype) {
  try {
    // It teaches NumPy the names of its types, but takes a second to import.
    if (nb::isinstance<nb::str>(dtype)) nb::module_::import_("ml_dtypes");
    return to_tensor(nb::module_::import_("numpy").attr("empty")(0, dtype), nullptr).dtype();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
  } catch (const Error&) {
  }
  return std::nullopt;
}

bool is_mapping(nb::handle value) {
  return PyDict_Check(value.ptr()) || nb::hasattr(value, "keys");
}

std::string to_name(nb::handle value) {
  std::string name;
  if (!nb::try_cast(value, name) || name.find('\0') != std::string::npos) {
    fail("{} is not a name", printable(nb::repr(value).c_str()));
  }
  return name;
}

std::vector<std::string> to_names(nb::handle items) {
  std::vector<std::string> names;
  for (const nb::handle item : items) names.push_back(to_name(item));
  return names;
}

nb::str to_text(const std::string& text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

nb::object to_array(const Tensor& tensor) {
  if (const char* name = ml_dtypes_name(tensor.dtype())) {
    const nb::object bits = to_array({bits_of(tensor.dtype()), tensor.shape(), tensor.storage()});
    return bits.attr("view")(nb::module_::import_("ml_dtypes").attr(name));
  }
  using Storage = std::shared_ptr<const void>;
  const nb::capsule owner(new Storage(tensor.storage()),
                          [](void* storage) noexcept { delete static_cast<Storage*>(storage); });
  std::array<std::size_t, kMaxRank> sizes{};
  std::ranges::copy(tensor.shape(), sizes.begin());
  return nb::ndarray<nb::numpy>(const_cast<std::byte*>(tensor.bytes()), tensor.rank(), sizes.data(),
                                owner, nullptr, to_dlpack(tensor.dtype()))
      .cast();
}

nb::list to_list(const NamedTensors& tensors) {
  nb::list arrays;
  for (const NamedTensor& entry : tensors) arrays.append(to_array(entry.tensor));
  return arrays;
}

nb::dict to_dict(const NamedTensors& tensors) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) arrays[to_text(name)] = to_array(tensor);
  return arrays;
}

nb::dict to_dict(const std::map<std::string, std::string>& metadata) {
  nb::dict entries;
  for (const auto& [key, value] : metadata) entries[to_text(key)] = to_text(value);
  return entries;
}

}  // namespace spool::python

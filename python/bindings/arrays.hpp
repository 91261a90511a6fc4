// Tensors to and from Python. Everything here needs the GIL.
#pragma once

#include "bindings.hpp"

namespace spool::python {

/// Anything that NumPy or DLPack reads. Dense, aligned, native elements are shared and kept alive;
/// others are copied. If `port` is of a float type, Python's own numbers and lists take that type.
/// The named axes of a spool.Tensor go where the port has those names. `port` may be null.
Tensor to_tensor(nb::handle value, const Port* port);

/// Appends the input called `name` or, if that is empty, the next by position. Whether it suits
/// `ports` is for the runtime to say.
void add_input(NamedTensors& inputs, std::string name, nb::handle value,
               std::span<const Port> ports);

/// Appends each input of a mapping from names to arrays. `None` stands for one that is left out.
void add_inputs(NamedTensors& inputs, nb::handle mapping, std::span<const Port> ports);

/// The inputs of a call that has some by position and then some by name.
NamedTensors to_inputs(const nb::args& by_position, const nb::kwargs& by_name,
                       std::span<const Port> ports);

/// Whether it is a number, a list or a tuple, which has no element type of its own.
bool is_plain_python(nb::handle value);
/// Of anything that `numpy.dtype` takes.
std::optional<DType> find_numpy_dtype(nb::handle dtype);

bool is_mapping(nb::handle value);

/// Refuses anything but a `str` with no null character, at which the C API would cut it.
std::string to_name(nb::handle value);
std::vector<std::string> to_names(nb::handle items);
/// Bytes that are not UTF-8 become U+FFFD.
nb::str to_text(const std::string& text);

/// A writable NumPy array that shares the tensor's elements and keeps them alive.
nb::object to_array(const Tensor& tensor);
nb::list to_list(const NamedTensors& tensors);
nb::dict to_dict(const NamedTensors& tensors);
nb::dict to_dict(const std::map<std::string, std::string>& metadata);

}  // namespace spool::python

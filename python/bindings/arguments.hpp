// From Python's objects to what operations take, and back. Whatever does not fit is an `Error`.
#pragma once

#include <spool/ops/index.hpp>

#include "tensor.hpp"

namespace spool::python {

/// Defined for numbers, texts, `DType`, `Type`, `Size`, `Value` (a spool.Tensor, anything that
/// NumPy reads, or None for no value), `Values`, `Subscripts` and the types of spool/arguments.hpp.
template <class T>
T from_python(nb::handle given);

/// Whether it is a sequence of Python's own numbers, which has no element type.
bool is_list_of_numbers(nb::handle given);

/// An int if the size is constant, and otherwise a spool.Size.
nb::object to_python(const Size& size);
/// NumPy's.
nb::object to_python(DType dtype);

}  // namespace spool::python

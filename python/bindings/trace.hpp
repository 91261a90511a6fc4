// Python's functions as graphs, and as imports. Everything here needs the GIL.
#pragma once

#include <map>
#include <set>

#include "tensor.hpp"
#include "vm/state.hpp"

namespace spool::python {

/// What each free size is in one call.
using SizeValues = std::map<std::string, Size>;

Ints values_of(const Sizes& sizes, const SizeValues& values);

/// What a trace has taken for granted: expressions of its free sizes, each with its value.
struct Guards : std::vector<std::pair<Size, Size>> {
  bool admit(const SizeValues& values) const;
};

/// Watches one call of a Python function.
struct Tracer {
  SizeValues values;
  Values added{};  ///< The inputs that it turned out to need.
  Guards guards{};
  Sizes watched{};                 ///< Those that the host is to compute with, at each call.
  std::set<std::string> needed{};  ///< The free sizes that an operation could not do without.
};

/// From (dtype, shape, axes). A size that is a text is free.
Type to_type(nb::handle spec);

/// Whether it is a spool.Tensor, or an array of NumPy's or another library's.
bool is_tensor(nb::handle value);

/// Calls `function`, which must outlive the import, on copies in NumPy. It gives an array, a tuple
/// of them or None. Python's own numbers take the float types of `results`, where there are any.
vm::Import to_import(nb::handle function, std::vector<Port> results = {});

/// Binds `to_import` of `function` in a `Session` or a `ModelSession` of this tape. What the
/// function raises is kept for `without_gil`.
Session::Import to_session_import(nb::handle function, const Tape& tape, const std::string& name);

}  // namespace spool::python

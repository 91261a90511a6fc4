// Python's functions as breakpoints.
#pragma once

#include "bindings.hpp"

namespace spool::python {

/// Calls `callbacks(key, stop)`, which must outlive the breakpoint. This needs no GIL. What that
/// raises is kept for `without_gil`.
Session::Breakpoint to_breakpoint(nb::handle callbacks, std::int64_t key);

void bind_stop(nb::module_& module);

}  // namespace spool::python

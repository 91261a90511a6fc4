// The parts of the module spool._core, whose types are in ../spool/_core.pyi.
#pragma once

#include <nanobind/nanobind.h>
#include <spool/compile.hpp>

#include <filesystem>
#include <variant>

#include "core/error.hpp"
#include "gil.hpp"

namespace spool::python {

/// A model's bytes, or its path.
using Source = std::variant<nb::bytes, std::filesystem::path>;

/// `use` of a span of the bytes, or of the path, without the GIL.
template <class Use>
auto use_source(const Source& source, const Use& use) {
  if (const auto* bytes = std::get_if<nb::bytes>(&source)) {
    const std::span span(static_cast<const std::byte*>(bytes->data()), bytes->size());
    return without_gil([&] { return use(span); });
  }
  return without_gil([&] { return use(std::get<std::filesystem::path>(source)); });
}

/// Refuses what is not a whole number of 64 bits, or is negative. `name` is the argument's.
std::uint64_t to_count(nb::handle given, std::string_view name);

/// 0 threads means one for each core.
SessionOptions session_options(nb::handle device, nb::handle threads);

CompileOptions to_compile_options(const nb::dict& dims, bool optimize, const nb::dict& constants,
                                  const nb::dict& inputs);

/// Sets `member` to an object's attribute. `wanted` says what that must be.
template <class T>
void read_attribute(nb::handle from, const char* name, T& member, std::string_view wanted) {
  if (!nb::try_cast(from.attr(name), member))
    fail("{} must be {}, not {}", name, wanted, nb::repr(from.attr(name)).c_str());
}

void bind_tensor(nb::module_& module);
void bind_size(nb::module_& module);
void bind_operations(nb::module_& module);
void bind_nn(nb::module_& module);
void bind_tape(nb::module_& module);
/// Adds to the class that `bind_tape` makes.
void bind_text_form();
void bind_trace(nb::module_& module);
void bind_jit(nb::module_& module);
void bind_session(nb::module_& module);
void bind_training_options(nb::module_& module);
void bind_dataset(nb::module_& module);
void bind_trainer(nb::module_& module);

}  // namespace spool::python

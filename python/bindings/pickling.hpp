#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/tuple.h>

namespace spool::python {

/// Lets `pickle` and `copy` take a plain struct, as these members.
template <class T, class... Members>
nanobind::class_<T> picklable(nanobind::class_<T> bound, Members T::*... members) {
  bound.def("__getstate__", [=](const T& self) { return std::tuple(self.*members...); });
  bound.def("__setstate__", [=](T* self, const std::tuple<Members...>& state) {
    new (self) T{};
    std::tie(self->*members...) = state;
  });
  return bound;
}

}  // namespace spool::python

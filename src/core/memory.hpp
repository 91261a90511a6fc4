#pragma once

#include <spool/tensor.hpp>

#include <cstddef>
#include <memory>

namespace spool {

/// Uninitialised memory, aligned to `kAlignment`; in huge pages if it is large and they are had.
std::shared_ptr<std::byte> allocate(std::size_t bytes);

template <class T>
constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace spool

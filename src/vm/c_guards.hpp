// What stands between a C caller and the rest: no exception gets out, and no bad pointer in.
#pragma once

#include <spool/spool.h>
#include <spool/tensor.hpp>

#include <span>

#include "core/error.hpp"

namespace spool::vm {

/// This thread's, for `spool_error`.
std::string& last_error();

/// Runs `body`, and turns what it throws into a status and a message.
template <class Body>
spool_status guarded(Body body) noexcept {
  try {
    try {
      body();
      return SPOOL_OK;
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const Cancelled& cancelled) {
      last_error() = cancelled.what();
      return SPOOL_CANCELLED;
    } catch (const LimitExceeded& error) {
      last_error() = error.what();
      return SPOOL_LIMIT_EXCEEDED;
    } catch (const std::exception& error) {
      last_error() = error.what();
    } catch (...) {
      last_error() = "an import or a breakpoint threw something that is not a std::exception";
    }
    return SPOOL_ERROR;
  } catch (const std::bad_alloc&) {
    last_error() = "out of memory";  // Short enough not to allocate.
    return SPOOL_OUT_OF_MEMORY;
  }
}

template <class T>
T* required(T* pointer, std::string_view what) {
  if (pointer == nullptr) fail("{} is NULL", what);
  return pointer;
}

template <class T>
std::span<T> required(T* pointer, std::size_t count, std::string_view what) {
  return {count > 0 ? required(pointer, what) : pointer, count};
}

/// Refuses a description that no tensor has. The result refers to the caller's memory.
Tensor borrow_checked(const spool_tensor& described);

}  // namespace spool::vm

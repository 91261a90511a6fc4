#include "vm/c_guards.hpp"

#include <spool/runtime.hpp>

namespace spool::vm {

std::string& last_error() {
  thread_local std::string message;
  return message;
}

Tensor borrow_checked(const spool_tensor& described) {
  if (described.dtype < 0 || static_cast<std::size_t>(described.dtype) >= kDTypes.size()) {
    fail("{} is not an element type", described.dtype);
  }
  required(described.shape, described.rank, "its shape");
  Tensor tensor = detail::borrow(described);
  if (tensor.count() > 0) required(described.data, "its data");
  if (reinterpret_cast<std::uintptr_t>(described.data) % byte_size(tensor.dtype()) != 0) {
    fail("its data is not aligned for {}", tensor.dtype());
  }
  return tensor;
}

}  // namespace spool::vm

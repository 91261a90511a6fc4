#include "vm/signature.hpp"

#include "core/text.hpp"

namespace spool::vm {
namespace {

/// The first port and axis that have this size.
std::pair<std::size_t, std::size_t> first_use(std::span<const tape::Port> ports, const Size& size) {
  for (std::size_t port = 0;; ++port) {
    for (std::size_t axis = 0; axis < ports[port].type.rank(); ++axis) {
      if (ports[port].type.axes[axis].size == size) return {port, axis};
    }
  }
}

DType dtype_of(const Tensor& tensor) { return tensor.dtype(); }
DType dtype_of(const DeviceTensor& tensor) { return tensor.dtype; }
const Shape& shape_of(const Tensor& tensor) { return tensor.shape(); }
const Shape& shape_of(const DeviceTensor& tensor) { return tensor.shape; }

template <class T>
void check(std::span<const tape::Port> ports, std::span<const T> tensors, std::string_view kind) {
  if (tensors.size() != ports.size()) {
    fail("there must be {} {}s, not {}", ports.size(), kind, tensors.size());
  }
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const Type& type = ports[i].type;
    const DType dtype = dtype_of(tensors[i]);
    const Shape& shape = shape_of(tensors[i]);
    const auto refuse = [&](const std::string& why) {
      fail("{} {} must be {}, not {}{}: {}", kind, quote(ports[i].name), type, dtype, shape, why);
    };
    if (dtype != type.dtype) refuse("the element type differs");
    if (shape.size() != type.rank()) refuse("the number of axes differs");
    for (std::size_t axis = 0; axis < type.rank(); ++axis) {
      const Size& expected = type.axes[axis].size;
      const std::int64_t size = shape[axis];
      if (expected.is_constant()) {
        if (expected != size) refuse(fmt::format("axis {} is {}, not {}", axis, size, expected));
        continue;
      }
      const auto [port, other] = first_use(ports, expected);
      if (shape_of(tensors[port])[other] != size) {
        refuse(fmt::format("axis {} is {}, but axis {} of {} has set {} to {}", axis, size, other,
                           quote(ports[port].name), expected, shape_of(tensors[port])[other]));
      }
    }
  }
}

}  // namespace

void check_ports(std::span<const tape::Port> ports, std::span<const Tensor> tensors,
                 std::string_view kind) {
  check(ports, tensors, kind);
}

void check_ports(std::span<const tape::Port> ports, std::span<const DeviceTensor> tensors,
                 std::string_view kind) {
  check(ports, tensors, kind);
}

}  // namespace spool::vm

#include "vm/signature.hpp"

#include <algorithm>

#include "core/size.hpp"
#include "core/text.hpp"

namespace spool::vm {
namespace {

/// An axis whose size is free.
struct FreeAxis {
  std::uint64_t symbol;
  std::size_t port;
  std::size_t axis;

  auto operator<=>(const FreeAxis&) const = default;
};

DType dtype_of(const Tensor& tensor) { return tensor.dtype(); }
DType dtype_of(const DeviceTensor& tensor) { return tensor.dtype; }
const Shape& shape_of(const Tensor& tensor) { return tensor.shape(); }
const Shape& shape_of(const DeviceTensor& tensor) { return tensor.shape; }

template <class T>
void check(std::span<const tape::Port> ports, std::span<const T> tensors, std::string_view kind) {
  if (tensors.size() != ports.size()) {
    fail("there must be {} {}s, not {}", ports.size(), kind, tensors.size());
  }
  const auto refuse = [&](std::size_t i, const std::string& why) {
    fail("{} {} must be {}, not {}{}: {}", kind, quote(ports[i].name), ports[i].type,
         dtype_of(tensors[i]), shape_of(tensors[i]), why);
  };
  static const std::uint64_t kNameless = hash(Size::symbol(""));
  thread_local std::vector<FreeAxis> free;  // For its capacity.
  free.clear();
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const Type& type = ports[i].type;
    const Shape& shape = shape_of(tensors[i]);
    if (dtype_of(tensors[i]) != type.dtype) refuse(i, "the element type differs");
    if (shape.size() != type.rank()) refuse(i, "the number of axes differs");
    for (std::size_t axis = 0; axis < type.rank(); ++axis) {
      const Size& expected = type.axes[axis].size;
      if (!expected.is_constant()) {
        if (hash(expected) != kNameless) free.push_back({hash(expected), i, axis});
      } else if (expected.value() != shape[axis]) {
        refuse(i, fmt::format("axis {} is {}, not {}", axis, shape[axis], expected));
      }
    }
  }

  std::ranges::sort(free);
  const auto size = [&](const FreeAxis& of) { return shape_of(tensors[of.port])[of.axis]; };
  const FreeAxis* first = free.data();
  for (const FreeAxis& each : free) {
    if (each.symbol != first->symbol) first = &each;
    if (size(each) == size(*first)) continue;
    refuse(each.port, fmt::format("axis {} is {}, but axis {} of {} has set {} to {}", each.axis,
                                  size(each), first->axis, quote(ports[first->port].name),
                                  ports[each.port].type.axes[each.axis].size, size(*first)));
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

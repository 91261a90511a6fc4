#include "train/examples.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"

namespace spool::train {
namespace {

Tensor take_along(const Tensor& all, std::size_t axis, std::span<const std::int64_t> which) {
  Shape shape = all.shape();
  const std::int64_t count = std::exchange(shape[axis], std::ssize(which));
  std::int64_t blocks = 1;
  for (std::size_t outer = 0; outer < axis; ++outer) blocks *= shape[outer];
  Tensor taken = Tensor::uninitialized(all.dtype(), shape);
  std::byte* end = taken.mutable_bytes();
  for (std::int64_t block = 0; block < blocks; ++block) {
    const std::int64_t row_bytes = static_cast<std::int64_t>(all.byte_size()) / (blocks * count);
    for (const std::int64_t row : which)
      end = std::copy_n(all.bytes() + (block * count + row) * row_bytes, row_bytes, end);
  }
  return taken;
}

std::size_t batch_axis(std::span<const Port> ports, std::size_t port) {
  if (port >= ports.size()) return 0;
  const std::vector<std::string>& names = ports[port].axis_names;
  const auto found = std::ranges::find(names, "batch");
  return found != names.end() ? static_cast<std::size_t>(found - names.begin()) : 0;
}

}  // namespace

Examples::Examples(NamedTensors all_inputs, Tensor all_targets, std::span<const Port> ports)
    : inputs(std::move(all_inputs)), target(std::move(all_targets)) {
  for (const NamedTensor& input : inputs) {
    const auto named = std::ranges::find(ports, input.name, &Port::name) - ports.begin();
    axes.push_back(
        batch_axis(ports, input.name.empty() ? axes.size() : static_cast<std::size_t>(named)));
  }
  axes.push_back(batch_axis(ports, ports.size() - 1));
  if (target.rank() <= axes.back() || count() == 0) fail("the target, {}, has no examples", target);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, tensor] = inputs[i];
    if (tensor.rank() > axes[i] && tensor.shape()[axes[i]] == count()) continue;
    fail("the target has {} examples, but input {} is {}", count(), quote(name), tensor);
  }
}

std::vector<std::int64_t> Examples::in_sequence() const {
  std::vector<std::int64_t> order(static_cast<std::size_t>(count()));
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Examples Examples::take(std::span<const std::int64_t> which) const {
  Examples taken = *this;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    taken.inputs[i].tensor = take_along(inputs[i].tensor, axes[i], which);
  taken.target = take_along(target, axes.back(), which);
  return taken;
}

}  // namespace spool::train

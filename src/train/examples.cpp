#include "train/examples.hpp"

#include <algorithm>
#include <numeric>

#include "core/error.hpp"
#include "core/text.hpp"

namespace spool::train {
namespace {

Tensor take_rows(const Tensor& all, std::span<const std::int64_t> which) {
  Shape shape = all.shape();
  const std::int64_t row_bytes = static_cast<std::int64_t>(all.byte_size()) / shape[0];
  shape[0] = std::ssize(which);
  Tensor taken = Tensor::uninitialized(all.dtype(), shape);
  std::byte* end = taken.mutable_bytes();
  for (const std::int64_t row : which)
    end = std::copy_n(all.bytes() + row * row_bytes, row_bytes, end);
  return taken;
}

}  // namespace

Examples::Examples(NamedTensors all_inputs, Tensor all_targets)
    : inputs(std::move(all_inputs)), target(std::move(all_targets)) {
  if (target.rank() == 0 || count() == 0)
    fail("the target, {}, has no examples along its first axis", target);
  for (const auto& [name, tensor] : inputs) {
    if (tensor.rank() > 0 && tensor.shape()[0] == count()) continue;
    fail("the target has {} examples, but input {} is {}", count(), quote(name), tensor);
  }
}

std::vector<std::int64_t> Examples::in_sequence() const {
  std::vector<std::int64_t> order(static_cast<std::size_t>(count()));
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Examples Examples::take(std::span<const std::int64_t> which) const {
  NamedTensors taken;
  for (const auto& [name, tensor] : inputs) taken.push_back({name, take_rows(tensor, which)});
  return {std::move(taken), take_rows(target, which)};
}

}  // namespace spool::train

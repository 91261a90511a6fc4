#include "inspect/debugger/subscript.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/view.hpp"

namespace spool::debugger {

std::int64_t checked_index(std::int64_t index, std::int64_t size, std::string_view among) {
  if (index < -size || index >= size)
    fail("index {} is out of range for {}, whose size is {}", index, among, size);
  return index < 0 ? index + size : index;
}

Subscript::Item Subscript::parse_item(Scanner& in) {
  Item item{in.integer()};
  item.is_index = !in.take(":");
  if (item.is_index) {
    if (!item.start) in.refuse("an index or a slice");
    return item;
  }
  item.stop = in.integer();
  if (in.take(":")) item.step = in.integer().value_or(1);
  if (item.step == 0) fail("the step of a slice cannot be 0");
  return item;
}

std::optional<Subscript> Subscript::parse(Scanner& in) {
  if (!in.take("[")) return std::nullopt;
  Subscript subscript;
  do {
    if (!in.take("...")) {
      subscript.items_.push_back(parse_item(in));
    } else if (std::exchange(subscript.ellipsis_, subscript.items_.size())) {
      fail("there can be only one '...' between brackets");
    }
  } while (in.take(",") && !in.rest().starts_with(']'));
  in.expect("]");
  return subscript;
}

std::optional<std::int64_t> Subscript::lone_index() const {
  return items_.size() == 1 && items_[0].is_index && !ellipsis_ ? items_[0].start : std::nullopt;
}

std::size_t Subscript::rank_after(std::size_t rank) const {
  if (items_.size() > rank)
    fail("there are too many indices: {} for a rank of {}", items_.size(), rank);
  return rank - static_cast<std::size_t>(std::ranges::count_if(items_, &Item::is_index));
}

Tensor Subscript::operator()(const Tensor& tensor) const {
  rank_after(tensor.rank());
  std::vector<Item> items = items_;
  items.insert(items.begin() + static_cast<std::ptrdiff_t>(ellipsis_.value_or(items.size())),
               tensor.rank() - items.size(), Item());

  const View whole = View::dense(tensor.shape());
  View part;
  for (std::size_t axis = 0; axis < items.size(); ++axis) {
    const auto& [start, stop, step, is_index] = items[axis];
    const std::int64_t size = whole.sizes[axis];
    const std::int64_t stride = whole.strides[axis];
    if (is_index) {
      part.offset += stride * checked_index(*start, size, fmt::format("axis {}", axis));
      continue;
    }
    const std::int64_t low = step > 0 ? 0 : -1;
    const std::int64_t high = low + size;
    const auto settle = [&](std::optional<std::int64_t> end, std::int64_t otherwise) {
      return end ? std::clamp(*end < 0 ? *end + size : *end, low, high) : otherwise;
    };
    const std::int64_t first = settle(start, step > 0 ? low : high);
    const std::int64_t span = settle(stop, step > 0 ? high : low) - first;
    const bool is_empty = step > 0 ? span <= 0 : span >= 0;
    const std::int64_t count = is_empty ? 0 : (span + (step > 0 ? -1 : 1)) / step + 1;
    part.offset += stride * first;
    part.sizes.push_back(count);
    part.strides.push_back(count > 1 ? stride * step : 0);  // A huge step would overflow.
  }

  Tensor picked = Tensor::uninitialized(tensor.dtype(), part.sizes);
  const std::size_t width = byte_size(tensor.dtype());
  std::byte* next = picked.mutable_bytes();
  for_each_position(part.sizes, [&](const Shape& position) {
    next = std::copy_n(tensor.bytes() + part.at(position) * width, width, next);
  });
  return picked;
}

}  // namespace spool::debugger

#include "data/stored_array.hpp"

#include <algorithm>

#include "core/cancel.hpp"
#include "core/checked.hpp"
#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace spool::data {

Tensor take_along(const Tensor& all, std::size_t axis, std::span<const std::int64_t> positions) {
  Shape shape = all.shape();
  const std::int64_t count = std::exchange(shape[axis], std::ssize(positions));
  check_limit(Limit::kMemory, byte_size(all.dtype(), shape), "the batch");
  Tensor taken = Tensor::uninitialized(all.dtype(), shape);
  if (taken.count() == 0) return taken;
  const std::int64_t blocks = element_count(Shape({shape.data(), axis}));
  const std::int64_t row_bytes = static_cast<std::int64_t>(all.byte_size()) / (blocks * count);
  std::byte* end = taken.mutable_bytes();
  for (std::int64_t block = 0; block < blocks; ++block) {
    for (const std::int64_t row : positions)
      end = std::copy_n(all.bytes() + (block * count + row) * row_bytes, row_bytes, end);
  }
  return taken;
}

StoredArray::StoredArray(DType dtype, const Shape& shape, const SharedBytes& elements,
                         std::endian order)
    : raw_(dtype, shape, {elements.owner, elements.bytes.data()}), order_(order) {
  if (const std::size_t size = elements.bytes.size(); size != raw_.byte_size()) {
    fail("the data is {}: {} needs {} bytes, and there are {}",
         size < raw_.byte_size() ? "cut short" : "too long", raw_, raw_.byte_size(), size);
  }
}

Tensor StoredArray::load() const {
  if (is_text) fail("text is not supported: only bool, integers and floats are");
  check_limit(Limit::kMemory, raw_.byte_size(), "the array");
  return decoded(raw_.clone());
}

Tensor StoredArray::take(std::size_t axis, std::span<const std::int64_t> positions) const {
  return decoded(take_along(raw_, axis, positions));
}

StoredArray StoredArray::reshaped(const Shape& shape) const {
  StoredArray result = *this;
  result.raw_ = raw_.reshaped(shape);
  return result;
}

Tensor StoredArray::decoded(Tensor copy) const {
  std::byte* const begin = copy.mutable_bytes();
  std::byte* const end = begin + copy.byte_size();
  const std::size_t width = byte_size(dtype());
  if (order_ != std::endian::native && width > 1) {
    for (std::byte* at = begin; at != end; at += width) std::reverse(at, at + width);
  }
  if (dtype() == DType::kBool) {
    std::transform(begin, end, begin, [](std::byte b) { return std::min(b, std::byte{1}); });
  }
  return copy;
}

ListedArray list_member(const std::filesystem::path& archive, const std::string& name,
                        std::function<StoredArray()> read) {
  const std::string place = fmt::format("{}, array {}", quote(archive.string()), quote(name));
  return {name, place, [place, read = std::move(read)] { return with_context(place, read); }};
}

NamedTensors load_all(std::span<const ListedArray> arrays) {
  NamedTensors tensors;
  std::uint64_t total = 0;
  for (const ListedArray& array : arrays) {
    poll_cancel();
    const StoredArray stored = array.open();
    total = saturating_add(total, byte_size(stored.dtype(), stored.shape()));
    with_context(array.place, [&] {
      check_limit(Limit::kMemory, total, "the arrays so far");
      tensors.push_back({array.name, stored.load()});
    });
  }
  return tensors;
}

}  // namespace spool::data

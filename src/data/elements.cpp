#include "data/elements.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace spool {

Tensor decode_elements(DType dtype, const Shape& shape, std::span<const std::byte> bytes,
                       std::endian order) {
  if (const std::size_t needed = byte_size(dtype, shape); bytes.size() != needed) {
    fail("the data is {}: {}{} needs {} bytes, and there are {}",
         bytes.size() < needed ? "cut short" : "too long", dtype, shape, needed, bytes.size());
  }
  Tensor tensor = Tensor::borrow(dtype, shape, bytes.data()).clone();
  std::byte* const begin = tensor.mutable_bytes();
  std::byte* const end = begin + bytes.size();
  const std::size_t width = byte_size(dtype);
  if (order != std::endian::native && width > 1) {
    for (std::byte* at = begin; at != end; at += width) std::reverse(at, at + width);
  }
  if (dtype == DType::kBool) {
    std::transform(begin, end, begin, [](std::byte b) { return std::min(b, std::byte{1}); });
  }
  return tensor;
}

}  // namespace spool

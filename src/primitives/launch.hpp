// What a reference loop sees: tensors in host memory, read and written an element at a time.
#pragma once

#include <span>

#include "core/attributes.hpp"
#include "core/scalar.hpp"
#include "core/view.hpp"

namespace spool {

struct TensorRef {
  DType dtype;
  View view;
  const void* data;  ///< Writable if this is a result.

  std::size_t rank() const { return view.rank(); }
  const Shape& shape() const { return view.sizes; }
  std::int64_t size(std::size_t axis) const { return view.sizes[axis]; }

  Scalar get(const Shape& position) const { return load(dtype, data, view.at(position)); }
  double real(const Shape& position) const { return get(position).real(); }

  void set(const Shape& position, Scalar value) const {
    store(dtype, const_cast<void*>(data), view.at(position), value);
  }
  void set_real(const Shape& position, double value) const {
    set(position, Scalar::of(dtype, value));
  }

  TensorRef broadcast_to(const Shape& shape) const {
    return {dtype, view.broadcast_to(shape), data};
  }
};

/// A launch that has passed its primitive's shape rule.
struct Launch {
  const Attributes& attributes;
  std::span<const TensorRef> inputs;
  std::span<const std::int64_t> arguments;
  std::span<const TensorRef> results;
};

/// `shape` with one number changed.
inline Shape with(Shape shape, std::size_t axis, std::int64_t value) {
  shape[axis] = value;
  return shape;
}

inline Shape with_last(const Shape& shape, std::int64_t value) {
  return with(shape, shape.size() - 1, value);
}

inline Shape append(Shape shape, std::span<const std::int64_t> more) {
  for (const std::int64_t value : more) shape.push_back(value);
  return shape;
}

/// The numbers from `begin` up to `end`.
inline Shape part(const Shape& shape, std::size_t begin, std::size_t end) {
  return Shape({shape.begin() + begin, end - begin});
}

}  // namespace spool

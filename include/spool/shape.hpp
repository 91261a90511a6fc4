#pragma once

#include <spool/dtype.hpp>
#include <spool/error.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

namespace spool {

inline constexpr std::size_t kMaxRank = SPOOL_MAX_RANK;

/// One integer for each axis of a tensor: sizes, strides or a position. Never allocates.
class Shape {
 public:
  using value_type = std::int64_t;

  Shape() = default;
  Shape(std::initializer_list<std::int64_t> sizes) {
    for (const std::int64_t size : sizes) push_back(size);
  }
  explicit Shape(std::span<const std::int64_t> sizes) {
    for (const std::int64_t size : sizes) push_back(size);
  }
  static Shape filled(std::size_t rank, std::int64_t value) {
    Shape shape;
    while (shape.size() < rank) shape.push_back(value);
    return shape;
  }

  void push_back(std::int64_t size) {
    if (rank_ == kMaxRank) {
      throw LimitExceeded("a tensor may have at most " + std::to_string(kMaxRank) +
                          " axes (max_rank)");
    }
    sizes_[rank_++] = size;
  }
  void pop_back() { --rank_; }

  std::size_t size() const { return rank_; }
  bool empty() const { return rank_ == 0; }
  std::int64_t& operator[](std::size_t axis) { return sizes_[axis]; }
  std::int64_t operator[](std::size_t axis) const { return sizes_[axis]; }
  std::int64_t& back() { return sizes_[rank_ - 1]; }
  std::int64_t back() const { return sizes_[rank_ - 1]; }
  std::int64_t* data() { return sizes_.data(); }
  const std::int64_t* data() const { return sizes_.data(); }
  std::int64_t* begin() { return sizes_.data(); }
  std::int64_t* end() { return begin() + rank_; }
  const std::int64_t* begin() const { return sizes_.data(); }
  const std::int64_t* end() const { return begin() + rank_; }

  friend bool operator==(const Shape& a, const Shape& b) {
    return a.rank_ == b.rank_ && std::equal(a.begin(), a.end(), b.begin());
  }

 private:
  std::array<std::int64_t, kMaxRank> sizes_{};
  std::size_t rank_ = 0;
};

/// "[2, 3]".
inline std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t size : shape) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(size);
  }
  return text + "]";
}

/// The product of the sizes. Refuses a negative size, and sizes whose product (empty axes aside)
/// passes 2^56. So no product of a checked shape's sizes overflows, even in bytes.
inline std::int64_t element_count(const Shape& shape) {
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t size : shape) {
    if (size < 0) throw Error("shape " + to_string(shape) + " has a negative size");
    if (size == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(count, size, &count) || count > std::int64_t{1} << 56) {
      throw Error("shape " + to_string(shape) + " has too many elements");
    }
  }
  return empty ? 0 : count;
}

inline std::size_t byte_size(DType dtype, const Shape& shape) {
  return static_cast<std::size_t>(element_count(shape)) * byte_size(dtype);
}

}  // namespace spool

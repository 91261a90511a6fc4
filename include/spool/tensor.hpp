#pragma once

#include <spool/dtype.hpp>
#include <spool/error.hpp>
#include <spool/shape.hpp>

#include <cstring>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace spool {

/// Of the memory that Spool allocates, and of the weights in a tape: a cache line.
inline constexpr std::size_t kAlignment = 64;

/// Dense, row-major elements in host memory. Copies share the elements; `clone` does not.
class Tensor {
 public:
  /// f32[0].
  Tensor() = default;

  /// Over existing memory, which lives as long as `data` keeps it.
  Tensor(DType dtype, const Shape& shape, std::shared_ptr<const void> data)
      : dtype_(dtype), shape_(shape), count_(element_count(shape)), data_(std::move(data)) {}

  static Tensor uninitialized(DType dtype, const Shape& shape) {
    constexpr std::align_val_t kAligned{kAlignment};
    return {
        dtype, shape, {::operator new(spool::byte_size(dtype, shape), kAligned), [](void* data) {
                         ::operator delete(data, kAligned);
                       }}};
  }

  static Tensor zeros(DType dtype, const Shape& shape) {
    Tensor tensor = uninitialized(dtype, shape);
    std::memset(tensor.mutable_bytes(), 0, tensor.byte_size());
    return tensor;
  }

  /// Over memory that the caller keeps alive.
  static Tensor borrow(DType dtype, const Shape& shape, const void* data) {
    return {dtype, shape, std::shared_ptr<const void>(std::shared_ptr<void>(), data)};
  }

  template <class T>
  static Tensor scalar(T value) {
    return borrow(kDTypeOf<T>, {}, &value).clone();
  }

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  std::size_t rank() const { return shape_.size(); }
  std::int64_t count() const { return count_; }
  std::size_t byte_size() const {
    return static_cast<std::size_t>(count_) * spool::byte_size(dtype_);
  }

  const std::shared_ptr<const void>& storage() const { return data_; }
  const std::byte* bytes() const { return static_cast<const std::byte*>(data_.get()); }
  /// Only for memory that is writable: what Spool allocated or returned, or the caller's own.
  std::byte* mutable_bytes() { return const_cast<std::byte*>(bytes()); }

  /// The elements. Refuses a `T` that is not the tensor's type.
  template <class T>
  std::span<const T> values() const {
    if (kDTypeOf<T> != dtype_) {
      throw Error("the tensor holds " + std::string(to_string(dtype_)) + ", not " +
                  std::string(to_string(kDTypeOf<T>)));
    }
    return {static_cast<const T*>(data_.get()), static_cast<std::size_t>(count_)};
  }

  template <class T>
  std::span<T> mutable_values() {
    const std::span<const T> all = values<T>();
    return {const_cast<T*>(all.data()), all.size()};
  }

  /// The only element.
  template <class T>
  T item() const {
    if (count_ != 1) throw Error("a tensor of shape " + to_string(shape_) + " is not one number");
    return values<T>()[0];
  }

  Tensor clone() const {
    Tensor copy = uninitialized(dtype_, shape_);
    if (count_ > 0) std::memcpy(copy.mutable_bytes(), bytes(), byte_size());
    return copy;
  }

  /// The same elements under another shape.
  Tensor reshaped(const Shape& shape) const {
    if (element_count(shape) != count_) {
      throw Error(std::to_string(count_) + " elements do not fill shape " + to_string(shape));
    }
    return {dtype_, shape, data_};
  }

 private:
  DType dtype_ = DType::kF32;
  Shape shape_{0};
  std::int64_t count_ = 0;
  std::shared_ptr<const void> data_;
};

/// "f32[2, 3]".
inline std::string to_string(const Tensor& tensor) {
  return std::string(to_string(tensor.dtype())) + to_string(tensor.shape());
}

/// A tensor over a vector, array or span, which must outlive it. Nothing is copied.
template <class Range>
Tensor view(const Range& values, const Shape& shape) {
  using T = std::remove_cvref_t<decltype(*std::data(values))>;
  const auto count = static_cast<std::int64_t>(std::size(values));
  return Tensor::borrow(kDTypeOf<T>, {count}, std::data(values)).reshaped(shape);
}

// Between a `Tensor` and the C API's description of one. Neither direction copies or owns.
namespace detail {

inline spool_tensor describe(const char* name, const Tensor& tensor) {
  return {name, static_cast<spool_dtype>(tensor.dtype()), tensor.rank(), tensor.shape().data(),
          tensor.bytes()};
}

inline Tensor borrow(const spool_tensor& tensor) {
  return Tensor::borrow(static_cast<DType>(tensor.dtype), Shape({tensor.shape, tensor.rank}),
                        tensor.data);
}

}  // namespace detail

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// The inputs or results of a call, in order.
class NamedTensors : public std::vector<NamedTensor> {
 public:
  using std::vector<NamedTensor>::vector;

  const Tensor* find(std::string_view name) const {
    for (const NamedTensor& entry : *this) {
      if (entry.name == name) return &entry.tensor;
    }
    return nullptr;
  }

  /// Refuses an unknown name, and lists those there are.
  const Tensor& get(std::string_view name) const {
    if (const Tensor* tensor = find(name)) return *tensor;
    std::string names;
    for (const NamedTensor& entry : *this)
      names += (names.empty() ? "'" : ", '") + entry.name + "'";
    throw Error("there is no tensor '" + std::string(name) + "' among " + names);
  }
};

}  // namespace spool

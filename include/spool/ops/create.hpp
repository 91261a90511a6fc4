// Tensors from nothing.
//
// The result has the names that its shape gives.
#pragma once

#include <spool/arguments.hpp>

namespace spool {

/// Every element is `value`. By default the type is f32 for a float, i64 for an integer, or the
/// value's own.
SPOOL_API Value full(const Dims& shape, const Operand& value = 0.0,
                     const std::optional<DType>& dtype = {});
inline Value full(const Type& type, const Operand& value) {
  return full(type.axes, value, type.dtype);
}
/// Every element is 0.
SPOOL_API Value zeros(const Dims& shape, DType dtype = DType::kF32);
/// Every element is 1.
SPOOL_API Value ones(const Dims& shape, DType dtype = DType::kF32);
/// `full`, with the axes of x and by default its type.
SPOOL_API Value full_like(const Value& x, const Operand& value,
                          const std::optional<DType>& dtype = {});
/// `zeros`, with the axes of x and by default its type.
SPOOL_API Value zeros_like(const Value& x, const std::optional<DType>& dtype = {});
/// `ones`, with the axes of x and by default its type.
SPOOL_API Value ones_like(const Value& x, const std::optional<DType>& dtype = {});

/// Each element's position along `axis`.
SPOOL_API Value iota(const Dims& shape, const AxisRef& axis = 0, DType dtype = DType::kI64);
inline Value iota(const Type& type, const AxisRef& axis) {
  return iota(type.axes, axis, type.dtype);
}

struct RangeOptions {
  std::optional<Size> count{};   ///< How many elements, in the place of `stop`.
  Size offset = 0;               ///< How many to skip, so that a tile can continue the sequence.
  std::optional<DType> dtype{};  ///< By default i64, or f32 if any of the numbers is a float.
  std::string axis{};            ///< The name of the result's axis.
};

/// Element i is start + (offset + i) × step, and there are ⌈(stop - start) / step⌉. Alone, `start`
/// is the stop, as in NumPy. Floats are computed in f64 and rounded once.
SPOOL_API Value arange(const Operand& start = 0, const std::optional<Operand>& stop = {},
                       const Operand& step = 1, const RangeOptions& options = {});
/// `num` evenly spaced numbers from `start` to `stop`, on an axis called `axis`. They are computed
/// in f64.
SPOOL_API Value linspace(double start, double stop, const Size& num = 50, DType dtype = DType::kF32,
                         const std::string& axis = "");
/// A matrix of n rows and m columns, by default n, with ones on diagonal k.
SPOOL_API Value eye(const Size& n, const std::optional<Size>& m = {}, const Size& k = 0,
                    DType dtype = DType::kF32);
/// Appends an axis called `axis`, which is 1 at idx and 0 elsewhere. An index must be from 0 up to
/// `num_classes`.
SPOOL_API Value one_hot(const Value& idx, const Size& num_classes, DType dtype = DType::kI64,
                        const std::string& axis = "");

enum class GridOrder : std::uint8_t {
  kXy,  ///< The first vector runs along axis 1, and the second along axis 0.
  kIj,  ///< Vector i runs along axis i.
};

/// Each vector, stretched over a grid to which each gives one axis and that axis's name.
SPOOL_API Values meshgrid(const Values& operands, GridOrder indexing = GridOrder::kXy);

/// A size as a tensor of rank 0.
SPOOL_API Value to_value(const Size& size, DType dtype = DType::kI64);
/// The one element of an integer or bool tensor as a size, which is read at run time.
SPOOL_API Size to_size(const Value& x);

}  // namespace spool

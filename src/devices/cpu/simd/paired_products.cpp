#include "devices/cpu/simd/paired_products.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/paired_products.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

using Operands = std::array<Stack, 4>;

/// `load(stack)` gives a vector of each operand.
template <class Load>
HWY_INLINE void store_sum(float* y, const Operands& x, Load load) {
  Whole::store(hn::Add(hn::Mul(load(x[0]), load(x[1])), hn::Mul(load(x[2]), load(x[3]))), y);
}

/// Does the whole vectors of a matrix's rows, if those are contiguous, and says how many columns
/// that was.
HWY_INLINE std::int64_t along_rows(float* y, const Operands& x, std::int64_t rows,
                                   std::int64_t columns) {
  if (std::ranges::count(x, 1, &Stack::column) != std::ssize(x)) return 0;
  const std::int64_t whole = columns - columns % kLanes;
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t i = 0; i < whole; i += kLanes) {
      store_sum(y + row * columns + i, x,
                [&](const Stack& of) HWY_ATTR { return Whole::load(of.data + row * of.row + i); });
    }
  }
  return whole;
}

/// Does whole vectors of rows of two, if those of each operand follow one another, as they are, or
/// swapped, or as one number for both. Says how many rows that was.
HWY_INLINE std::int64_t across_pairs([[maybe_unused]] float* y, [[maybe_unused]] const Operands& x,
                                     [[maybe_unused]] std::int64_t rows) {
  std::int64_t row = 0;
#if HWY_TARGET != HWY_SCALAR
  const auto follows = [](const Stack& of) {
    return std::abs(of.column) <= 1 && of.row == (of.column == 0 ? 1 : 2);
  };
  if (!std::ranges::all_of(x, follows)) return 0;
  const hn::RebindToSigned<Floats> integers;
  const auto each_twice = hn::IndicesFromVec(kFloats, hn::ShiftRight<1>(hn::Iota(integers, 0)));
  for (; row + kLanes / 2 <= rows; row += kLanes / 2) {
    store_sum(y + 2 * row, x, [&](const Stack& of) HWY_ATTR {
      const float* first = of.data + row * of.row;
      if (of.column > 0) return Whole::load(first);
      if (of.column < 0) return hn::Reverse2(kFloats, Whole::load(first - 1));
      const Vec once = hn::ZeroExtendVector(kFloats, hn::LoadU(hn::Half<Floats>(), first));
      return hn::TableLookupLanes(once, each_twice);
    });
  }
#endif
  return row;
}

void add_products(float* y, const Operands& given, std::int64_t matrices, std::int64_t rows,
                  std::int64_t columns) {
  Operands x = given;
  for (std::int64_t matrix = 0; matrix < matrices; ++matrix, y += rows * columns) {
    for (std::size_t i = 0; i < x.size(); ++i) x[i].data = given[i].data + matrix * x[i].matrix;
    const std::int64_t columns_done = along_rows(y, x, rows, columns);
    if (columns_done == columns) continue;
    const std::int64_t rows_done = columns == 2 ? across_pairs(y, x, rows) : 0;
    for (std::int64_t row = rows_done; row < rows; ++row) {
      for (std::int64_t i = columns_done; i < columns; ++i) {
        const auto at = [&](const Stack& of) { return of.data[row * of.row + i * of.column]; };
        y[row * columns + i] = at(x[0]) * at(x[1]) + at(x[2]) * at(x[3]);
      }
    }
  }
}

}  // namespace

AddProducts add_products_of_target() { return add_products; }

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu::simd {

HWY_EXPORT(add_products_of_target);
AddProducts add_products_kernel() { return HWY_DYNAMIC_DISPATCH(add_products_of_target)(); }

}  // namespace spool::cpu::simd
#endif

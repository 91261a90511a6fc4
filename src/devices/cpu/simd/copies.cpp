// Strided copies. They move bits, whatever the elements are.
#include "devices/cpu/simd/copies.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/copies.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

template <class T>
void copy_elements(Strided<T> to, Strided<const T> from, std::int64_t rows, std::int64_t columns) {
  if (columns < 4 && rows > columns) {  // The longer loop goes inside.
    return copy_elements<T>({to.data, to.column, to.row}, {from.data, from.column, from.row},
                            columns, rows);
  }
  for (std::int64_t row = 0; row < rows; ++row) {
    T* HWY_RESTRICT out = to.data + row * to.row;
    const T* HWY_RESTRICT in = from.data + row * from.row;
    if (to.column == 1 && from.column == 1) {
      // Rows are often one or two vectors long, too short to pay for a call of memcpy.
      const hn::ScalableTag<T> tag;
      constexpr auto kCount = static_cast<std::int64_t>(hn::MaxLanes(hn::ScalableTag<T>()));
      std::int64_t i = 0;
      for (; i + kCount <= columns; i += kCount) hn::StoreU(hn::LoadU(tag, in + i), tag, out + i);
      for (; i < columns; ++i) out[i] = in[i];
    } else if (to.column == 1 && from.column == 0) {
      std::fill_n(out, columns, *in);
    } else {
      for (std::int64_t i = 0; i < columns; ++i) out[i * to.column] = in[i * from.column];
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
/// Where `to` has contiguous rows and `from` contiguous columns: in squares of four by four.
void transpose(Strided<std::uint32_t> to, Strided<const std::uint32_t> from, std::int64_t rows,
               std::int64_t columns) {
  const hn::FixedTag<std::uint32_t, 4> four;
  const std::int64_t whole_rows = rows - rows % 4;
  const std::int64_t whole_columns = columns - columns % 4;
  // Runs are interleaved: two in a shuffle, and three in a colour image.
  if ((columns == 2 || columns == 3) && to.row == columns && rows >= 4) {
    for (std::int64_t next = 0; next < rows; next += 4) {
      const std::int64_t row = std::min(next, rows - 4);
      const auto in = [&](std::int64_t i)
                          HWY_ATTR { return hn::LoadU(four, from.data + row + i * from.column); };
      if (columns == 2) {
        hn::StoreInterleaved2(in(0), in(1), four, to.data + 2 * row);
      } else {
        hn::StoreInterleaved3(in(0), in(1), in(2), four, to.data + 3 * row);
      }
    }
    return;
  }
  for (std::int64_t row = 0; row < whole_rows; row += 4) {
    for (std::int64_t column = 0; column < whole_columns; column += 4) {
      const auto in = [&](std::int64_t i) HWY_ATTR {
        return hn::LoadU(four, from.data + row + (column + i) * from.column);
      };
      const auto low02 = hn::InterleaveLower(four, in(0), in(2));
      const auto low13 = hn::InterleaveLower(four, in(1), in(3));
      const auto high02 = hn::InterleaveUpper(four, in(0), in(2));
      const auto high13 = hn::InterleaveUpper(four, in(1), in(3));
      std::uint32_t* out = to.data + row * to.row + column;
      hn::StoreU(hn::InterleaveLower(four, low02, low13), four, out);
      hn::StoreU(hn::InterleaveUpper(four, low02, low13), four, out + to.row);
      hn::StoreU(hn::InterleaveLower(four, high02, high13), four, out + 2 * to.row);
      hn::StoreU(hn::InterleaveUpper(four, high02, high13), four, out + 3 * to.row);
    }
  }
  const auto rest = [&](std::int64_t row, std::int64_t column, std::int64_t row_count) HWY_ATTR {
    if (row_count == 0 || column == columns) return;
    copy_elements<std::uint32_t>({to.data + row * to.row + column, to.row, 1},
                                 {from.data + row + column * from.column, 1, from.column},
                                 row_count, columns - column);
  };
  rest(0, whole_columns, whole_rows);
  rest(whole_rows, 0, rows - whole_rows);
}
#endif

template <class T>
void copy_as(Strided<void> to, Strided<const void> from, std::int64_t rows, std::int64_t columns) {
  const Strided<T> typed_to{static_cast<T*>(to.data), to.row, to.column};
  const Strided<const T> typed_from{static_cast<const T*>(from.data), from.row, from.column};
#if HWY_TARGET != HWY_SCALAR
  if constexpr (sizeof(T) == 4) {
    if (to.column == 1 && from.row == 1 && from.column > 1)
      return transpose(typed_to, typed_from, rows, columns);
  }
#endif
  copy_elements(typed_to, typed_from, rows, columns);
}

void copy(Strided<void> to, Strided<const void> from, std::int64_t rows, std::int64_t columns,
          std::size_t element_bytes) {
  if (element_bytes == 4) return copy_as<std::uint32_t>(to, from, rows, columns);
  if (element_bytes == 8) return copy_as<std::uint64_t>(to, from, rows, columns);
  if (element_bytes == 2) return copy_as<std::uint16_t>(to, from, rows, columns);
  copy_as<std::uint8_t>(to, from, rows, columns);
}

}  // namespace

const CopyKernels& copy_table() {
  static constexpr CopyKernels kTable{copy};
  return kTable;
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu::simd {

HWY_EXPORT(copy_table);
const CopyKernels& copy_kernels() { return HWY_DYNAMIC_DISPATCH(copy_table)(); }

}  // namespace spool::cpu::simd
#endif

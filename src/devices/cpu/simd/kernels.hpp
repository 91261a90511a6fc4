// The inner loops. Each file of this folder is compiled once for each SIMD target, and knows
// nothing of tensors, threads or plans. Sizes and strides count elements.
//
// No result depends on where an element falls within a vector, a tile or a task.
#pragma once

#include <cstdint>
#include <limits>

#include "core/expression.hpp"
#include "primitives/map.hpp"
#include "primitives/philox.hpp"

namespace spool::cpu::simd {

/// A strided matrix.
template <class T>
struct Strided {
  T* data;
  std::int64_t row;
  std::int64_t column;
};

struct CopyKernels {
  /// Copies elements of 1, 2, 4 or 8 bytes.
  void (*copy)(Strided<void> to, Strided<const void> from, std::int64_t rows, std::int64_t columns,
               std::size_t element_bytes);
};

/// Asks for the positions of a row's first elements in sorted order. The row has under 2³² of them.
struct SortedRow {
  const void* x;
  std::int64_t width;
  bool descending;
  std::int64_t* positions;
  std::int64_t wanted;
  void* scratch;  ///< For four elements, `room` times.

  /// How many candidates are held at a time.
  static std::int64_t room(std::int64_t width, std::int64_t wanted) {
    return width < 2 * wanted + 16 ? width : 2 * wanted + 16;
  }
};

struct IndexKernels {
  using Sort = void (*)(const SortedRow& row);
  /// For elements of 32 or 64 bits.
  Sort (*find_sort)(DType dtype);
  /// Whether all are from 0 up to `size`.
  bool (*are_positions)(const std::int64_t* indices, std::int64_t count, std::int64_t size);
};

struct RandomKernels {
  /// The first `count` words of a stream.
  void (*philox)(const primitives::Philox& stream, std::uint32_t* words, std::int64_t count);
};

/// The type in which steps on this one are computed.
constexpr DType working_dtype(DType dtype) {
  if (is_float(dtype)) return byte_size(dtype) < 4 ? DType::kF32 : dtype;
  return info(dtype).bits < 8 ? DType::kI8 : dtype;
}

struct FoldLoops {
  /// Folds the rows of a dense matrix into `totals`, which has one for each column.
  void (*columns)(void* totals, const void* x, std::int64_t rows, std::int64_t columns);
  void (*row)(void* total, const void* x, std::int64_t count);
};

/// One step of a chain: x becomes op(x, operand), or op(operand, x). An operator of one operand
/// ignores it.
struct Link {
  ScalarOp op;
  bool is_reversed;
  const float* operand;

  static constexpr bool takes(ScalarOp op) {
    using enum ScalarOp;
    return op == kAdd || op == kSub || op == kMul || op == kDiv || op == kMax || op == kMin ||
           op == kNeg || op == kAbs || op == kRelu;
  }
};

/// On f32.
struct ElementKernels {
  /// One step of an expression on `count` elements. The result may be one of the operands.
  using Step = void (*)(void* result, const void* a, const void* b, const void* c,
                        std::int64_t count);

  Step (*find_step)(ScalarOp op);
  /// Gives what the steps would, one by one, but keeps x in registers between them.
  void (*chain)(float* result, const float* x, std::span<const Link> links, std::int64_t count);
  FoldLoops (*find_fold)(primitives::Fold fold);

  struct Adam {
    float beta1, rest1, beta2, rest2, epsilon, keep, rate, correction;
  };
  /// (weight, mean, square) from (weight, mean, square, gradient).
  void (*adam)(const Adam& factors, float* const* results, const float* const* inputs,
               std::int64_t count);
};

struct ScalarKernels {
  ElementKernels::Step (*find_step)(ScalarOp op, DType operand);
  /// For i32, i64 or f64.
  FoldLoops (*find_fold)(primitives::Fold fold, DType dtype);
};

struct CastKernels {
  /// A narrow type has loops only from f32, and to and from its `working_dtype`.
  ElementKernels::Step (*find_cast)(DType from, DType to);
};

/// The part of an epilogue that is applied in registers: clamp(x + bias + residual).
struct Finish {
  const float* bias = nullptr;      ///< One for each column.
  const float* residual = nullptr;  ///< Laid out like the result.
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  /// For the part of the result that starts at this column, `offset` elements in.
  Finish at(std::int64_t column, std::int64_t offset) const {
    return {bias != nullptr ? bias + column : nullptr,
            residual != nullptr ? residual + offset : nullptr, low, high};
  }
};

/// C = A B, where B is in panels and element (row, segment * run + k) of A is
/// a[rows[row] + segments[segment] + k * step]. That one form reads a matrix, its transpose, the
/// patches of an image, and their transpose, all in place.
struct Block {
  const float* a;
  std::span<const std::int64_t> rows;
  std::span<const std::int64_t> segments;
  std::int64_t run;
  std::int64_t step;
  const float* panels;
  std::int64_t panel_stride;
  std::int64_t columns;
  float* c;
  std::int64_t c_stride;
  bool accumulate = false;  ///< Continue the sums that are in C.
  Finish finish{};
};

inline constexpr std::array<std::int64_t, 1> kOneSegment{0};

struct ProductKernels {
  /// Multiples of these are the sizes at which `multiply` is fastest.
  std::int64_t tile_rows;
  std::int64_t tile_columns;
  void (*multiply)(const Block& block);
  /// y = M x and y = x M, for a matrix whose rows are dense and `stride` apart. They read it in
  /// place, and once.
  void (*dot_rows)(float* y, const float* x, const float* matrix, std::int64_t stride,
                   std::int64_t rows, std::int64_t columns);
  void (*blend_rows)(float* y, const float* x, const float* matrix, std::int64_t stride,
                     std::int64_t rows, std::int64_t columns);
};

/// C = A B, where A is dense, its depth is even, and B is the panels of a `matmul_integer`.
struct IntegerBlock {
  const std::int16_t* a;
  std::int64_t rows;
  std::int64_t depth;
  const std::uint8_t* panels;
  bool is_signed;
  std::int64_t columns;
  std::int32_t* c;
  std::int64_t c_stride;
};

/// One panel of the weights of a `matmul_blocks`.
struct BlockPanel {
  const std::uint8_t* numbers;
  const float* scales;
  const float* zeros;  ///< Laid out like the scales, unless there is only one.
  bool has_one_zero;
  std::int64_t words;  ///< Of one column in one block.
};

struct BlockKernels {
  /// Writes the weights of the words from `first` up to `last` as a panel of f32.
  void (*unpack)(const BlockPanel& from, std::int64_t first, std::int64_t last, float* to);
  /// Gives 16 results for one row of A, of which `block_sums` has the sum over each block.
  void (*multiply_row)(const BlockPanel& panel, const float* a, const float* block_sums,
                       std::int64_t blocks, float* c);
};

struct QuantizedKernels {
  void (*multiply_integers)(const IntegerBlock& block);
  std::array<BlockKernels, 3> blocks;  ///< For 2, 4 and 8 bits.
};

/// One row of the result of a window that keeps channels apart: a pool or a depthwise convolution.
struct WindowRow {
  /// A row of the window that is inside the image.
  struct Line {
    std::int64_t image;    ///< The offset of that row of the image.
    std::int64_t weights;  ///< The offset of that row of the kernel.
  };

  std::span<const Line> lines;
  std::int64_t channels;
  std::int64_t width;  ///< Of the image; the rest are along the same axis.
  std::int64_t result_width;
  std::int64_t kernel;
  std::int64_t stride;
  std::int64_t dilation;
  std::int64_t before;
};

struct WindowKernels {
  void (*depthwise)(const WindowRow& row, const float* x, const float* weights, float* y,
                    const Finish& finish);
  void (*max_pool)(const WindowRow& row, const float* x, float* y);
  /// Without a `divisor`, each window is divided by its number of elements inside the image.
  void (*average_pool)(const WindowRow& row, float divisor, const float* x, float* y);
  /// These add to `dw` or `dx`.
  void (*depthwise_weight_grad)(const WindowRow& row, const float* x, const float* dy, float* dw);
  void (*max_pool_grad)(const WindowRow& row, const float* x, const float* dy, float* dx);
  void (*average_pool_grad)(const WindowRow& row, float divisor, const float* dy, float* dx);
};

/// Each works on one row, whose result may be its input.
struct RowKernels {
  /// Of x * scale + bias, where the bias may be null. Returns whether that was all -inf.
  bool (*softmax)(float* y, const float* x, std::int64_t count, float scale, const float* bias);
  /// log(softmax(x)) is (x - largest) - log_total.
  struct LogSum {
    float largest;
    float log_total;
  };
  LogSum (*log_sum)(const float* x, std::int64_t count);
  void (*log_softmax)(float* y, const float* x, std::int64_t count);
  void (*normalize)(float* y, const float* x, std::int64_t count, const float* scale,
                    const float* bias, float epsilon);
};

/// Winograd's transforms for a 3 x 3 kernel and a square of `side` by `side` results. Each position
/// of the transformed square, which is two wider, is `position_stride` from the next.
struct WinogradTransforms {
  std::int64_t side;
  /// From nine taps of `count` elements each.
  void (*weights)(const float* taps, std::int64_t count, float* to, std::int64_t position_stride);
  /// From the channels of each pixel of the wider square.
  void (*input)(const float* const* pixels, std::int64_t channels, float* to,
                std::int64_t position_stride);
  /// To the `rows` and `columns` of the square that are inside the result.
  void (*output)(const float* from, std::int64_t position_stride, Strided<float> to,
                 std::int64_t rows, std::int64_t columns, const Finish& finish);
};

struct WinogradKernels {
  WinogradTransforms small;
  WinogradTransforms large;
};

/// Each is for the best target that the processor has and Highway is allowed.
CopyKernels copy_kernels();
IndexKernels index_kernels();
RandomKernels random_kernels();
ElementKernels element_kernels();
ScalarKernels scalar_kernels();
CastKernels cast_kernels();
ProductKernels product_kernels();
QuantizedKernels quantized_kernels();
WindowKernels window_kernels();
RowKernels row_kernels();
WinogradKernels winograd_kernels();

struct Kernels {
  CopyKernels copies = copy_kernels();
  IndexKernels indices = index_kernels();
  RandomKernels random = random_kernels();
  ElementKernels elements = element_kernels();
  ScalarKernels scalars = scalar_kernels();
  CastKernels casts = cast_kernels();
  ProductKernels products = product_kernels();
  QuantizedKernels quantized = quantized_kernels();
  WindowKernels windows = window_kernels();
  RowKernels rows = row_kernels();
  WinogradKernels winograd = winograd_kernels();

  /// Null if the operator has no fast loop on these types.
  ElementKernels::Step find_step(ScalarOp op, DType operand, DType result) const {
    if (op == ScalarOp::kCast) return casts.find_cast(operand, result);
    const ElementKernels::Step tuned = operand == DType::kF32 ? elements.find_step(op) : nullptr;
    return tuned != nullptr ? tuned : scalars.find_step(op, operand);
  }
};

}  // namespace spool::cpu::simd

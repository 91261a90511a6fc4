// Sums of products. A primitive says how the elements of its two factors are found, and `multiply`
// chooses a kernel and cuts up the work.
//
// A factor is a batch of matrices whose axes are its depth, over which the sums run, and its outer
// axis: the rows of "a", and the columns of "b". For each, the text has
//
//     fn NAME_element(batch: i32, outer: i32, k: i32) -> Sum
//     fn NAME_four(batch: i32, outer: i32, k: i32) -> array<Sum, 4>
//
// which give zeros past the end of either axis. The four lie as the factor's `Order` says, from a
// multiple of 4 on. The sizes `batches`, `a_outer`, `b_outer` and `depth` are known to the text.
#pragma once

#include "core/memory.hpp"
#include "devices/gpu/codegen/folding.hpp"
#include "devices/gpu/codegen/planning.hpp"

namespace spool::gpu {

/// Work is cut for a GPU that has this many processors.
inline constexpr std::int64_t kProcessors = 132;
/// Keeps a thread within `kMostIterations`.
inline constexpr std::int64_t kDeepestPart = 4096;

/// How a factor is best read.
enum class Order : std::uint8_t {
  kOuter,        ///< A thread's four, and its neighbour's, follow one another on the outer axis.
  kDepth,        ///< They do so in depth.
  kInterleaved,  ///< A thread's four follow in depth, and its neighbour's are next on the other.
};

struct Product {
  DType dtype;
  std::size_t operands;  ///< How many of the launch's inputs are not the epilogue's.
  std::int64_t batches, rows, columns, depth;
  /// Whether the result is [row, batch, column], as a convolution's groups are.
  bool is_grouped = false;

  Shader shader{};  ///< With the functions of the factors.
  Order a{}, b{};
  std::string a_shift{};  ///< Text to follow each element of "a", which takes its zero point away.
  std::optional<PlainProduct> plain{};  ///< If a library could do it.
  std::optional<Array> into{};          ///< A dense array to take the place of the launch's result.

  DType sum_dtype() const { return accumulator(dtype); }
  std::int64_t count() const { return batches * rows * columns; }
  /// The depth of a part, if there are to be about so many, and each is whole steps.
  std::int64_t part_depth(std::int64_t parts, std::int64_t step) const {
    return std::clamp(round_up(ceil_div(depth, parts), step), step, kDeepestPart);
  }
  /// A library sums the whole depth, so a shader that it may stand in for has one part.
  std::int64_t part_count(std::int64_t each) const {
    return shader.product ? 1 : std::max<std::int64_t>(ceil_div(depth, each), 1);
  }
};

/// A factor whose place is the sum of those in three views, each taken in row-major order.
struct Matrices {
  Array array;
  View batch, outer, depth;
  std::int64_t outer_per_batch = 0;  ///< If each batch has its own run of `outer`.

  /// From weights [..., N] or panels [ceil(N / 16), ..., 16], in which the rest is depth.
  static Matrices of_weights(const Array& weights, bool is_packed);
};

// Each defines a factor, "a" or "b".

Order define_matrices(Product& product, const std::string& name, const Matrices& matrices);
/// From `NAME_place(batch, outer, k) -> i32`, which is negative for a zero. `has_vectors` promises
/// that each four are an aligned vector or all zeros, and that none is cut short by the depth.
void define_factor(Product& product, const std::string& name, const Array& array, Order order,
                   bool has_vectors);

/// Whether each four of `run` are an aligned vector, from any place in the other views.
bool lies_in_vectors(const View& run, std::initializer_list<View> others);

/// Adds the shaders that store the product, which is not empty, through the epilogue.
void multiply(Planning& p, Product product);
/// In matmul.cpp. A step of a larger launch: a b, in new scratch memory of this shape, which is
/// not empty. The sums are in f32 at least.
Array product_of(Planning& p, const Matrices& a, const Matrices& b, const Shape& shape);

// For its kernels.

/// `NAME_outer_of(quad)` and `NAME_k_of(quad)`: where the fours of a tile start, in the order in
/// which they are best read; and `NAME_deep`, which is 1 if their lanes follow in depth, or else 0.
void define_quads(Shader& shader, const std::string& name, Order order, std::int64_t outer,
                  std::int64_t depth);
/// In tiles.cpp. Defines `main`, and returns the depth of a part.
std::int64_t define_tiled(Product& product, const Abilities& abilities);

}  // namespace spool::gpu

// A kernel, before it is printed for a device.
//
// Kernels are written once, in what WGSL and CUDA C++ have in common, so that a dialect prints
// little more than declarations:
//
//   - `fn name(a: T, b: U) -> R {` on one line, and in any order.
//   - `let` and `var` with a value and no type; `if`, `while` and `for` with brackets and braces.
//     `unroll for` asks that a loop of a fixed length be unrolled, so that its arrays are
//     registers.
//   - `bool`, `i32`, `u32`, `f32`, and `array<T, N>()` of them, which starts as zeros.
//   - Literals with their suffixes, as in `1u` and `0.5f`. Nothing converts unless told: `f32(i)`.
//   - `select(if_false, if_true, condition)`, `bitcast<T>(x)`, `min`, `max`, `abs`, `fma` and
//     `barrier()`.
//   - The functions of scalars.hpp, through which alone `i64`, `u64` and `f64` are used, and
//     anything that must treat NaN or an infinity properly.
//
// Each has `fn main(group: i32, thread: i32)`. No thread may make more than `kMostIterations` in
// all its loops together, at which Mesa's software rasteriser silently stops them.
#pragma once

#include <functional>

#include "core/view.hpp"
#include "primitives/primitive.hpp"

namespace spool::gpu {

inline constexpr std::int64_t kThreads = 256;
inline constexpr std::int64_t kMostIterations = 65535;

/// Refuses a size or a place that a kernel cannot hold.
std::int32_t narrowed(std::int64_t value);

/// Elements in the device's memory. `memory` is a slot of the run, or what `Planning` makes up.
struct Array {
  std::size_t memory;
  DType dtype;
  View view;

  const Shape& shape() const { return view.sizes; }
  std::int64_t count() const { return view.count(); }
  Array viewed(const View& other) const { return {memory, dtype, other}; }
  /// As unsigned integers of the same width, for moving elements without changing a bit.
  Array bits() const;
};

/// For each, a dialect defines those of these functions that the text calls. `Raw` is `u64` for
/// elements of 8 bytes, and otherwise `u32` with the element in its low bits.
///
///     fn NAME_load(i: i32) -> Raw                     fn NAME_store(i: i32, bits: Raw)
///     fn NAME_load4(i: i32) -> array<Raw, 4>          fn NAME_store4(i: i32, bits: array<Raw, 4>)
///     fn NAME_exchange(i: i32, bits: u32) -> u32      atomically, of 4 bytes
///
/// For four at once, i is a multiple of 4. A load may then reach past the last element, since
/// memory is padded. Threads may store neighbouring elements of any width at the same time.
struct Access {
  std::string name;
  std::size_t memory;  ///< For a dialect, its position in `Shader::memories`.
  std::size_t element_bytes;
  bool is_written = false;

  std::string_view raw_type() const { return element_bytes == 8 ? "u64" : "u32"; }
};

/// An `i32` that the text knows by name.
struct Number {
  std::string name;
  std::int32_t value;
  bool is_argument = false;  ///< Otherwise it is printed into the source.
};

struct SharedArray {
  std::string name;
  std::string type;
  std::int64_t count;

  std::size_t bytes() const {
    return static_cast<std::size_t>(count) * (type.ends_with("64") ? 8 : 4);
  }
};

/// c = a b for each of a batch, in f32: a kernel that a device may leave to its maker's library.
struct PlainProduct {
  View a, b, c;  ///< Each [batch, row, column], of the accesses with these names.
};

struct Shader {
  std::int64_t threads = kThreads;  ///< In a group.
  std::int64_t groups = 0;          ///< Never printed, so it may be anything.
  std::string text;
  std::vector<Access> accesses;
  std::vector<Number> numbers;
  std::vector<std::pair<std::string, std::int64_t>> constants;
  std::vector<std::pair<std::string, std::string>> aliases;
  std::vector<SharedArray> shared;
  /// The bytes of each distinct piece of memory that it reaches. The plan fills this in.
  std::vector<std::size_t> memories;

  /// Throws the error for what the text gave to `report`.
  std::function<void(std::int64_t position, std::int64_t value)> refuse;
  /// Whether it only copies its first access to its second, which is needless if they are one.
  bool is_needless_in_place = false;
  std::optional<PlainProduct> product;

  // What the text may use. Each gives it the name, and some give it more that begin with the name.

  /// A number that is printed into the source until it is seen to change. Refuses one beyond i32.
  void size(const std::string& name, std::int64_t value);
  /// A number that is never printed: an offset, or one that changes seldom, at a threshold of
  /// sizes.
  void argument(const std::string& name, std::int64_t value);
  /// A number that can be the length of an array. Each value is another kernel.
  void constant(const std::string& name, std::int64_t value) {
    constants.emplace_back(name, value);
  }
  /// The type in which elements are computed.
  void type(const std::string& name, DType dtype);
  /// Memory that the threads of a group share, of `register_type(dtype)`. It starts as anything.
  void share(const std::string& name, DType dtype, std::int64_t count);
  /// `NAME(i: i32) -> i32`: where the view has the element that is i-th in row-major order.
  void places(const std::string& name, const View& view);

  /// `NAME(place: i32) -> T`, where the place counts from the start of the memory.
  void read(const std::string& name, const Array& array);
  /// `set_NAME(place: i32, value: T)`, which rounds to the element type; and `NAME(place)`.
  void write(const std::string& name, const Array& array);
  /// Those, and `NAME_at(i)` or `set_NAME_at(i, value)` by row-major position in the view.
  void read_in_order(const std::string& name, const Array& array);
  void write_in_order(const std::string& name, const Array& array);
  /// Those, and `NAME_quad(i) -> array<T, 4>` or `set_NAME_quad(i, values)` for the four from a
  /// multiple of 4 on. Past the end of the view, the first reads anything and the second nothing.
  void read_quads(const std::string& name, const Array& array);
  void write_quads(const std::string& name, const Array& array);

  /// `claim_fault() -> bool`, which is true for one caller in the whole run; that one must then
  /// `report(position: i32, value: i64)`. The run goes on, so it must still stay in its buffers.
  void may_refuse(decltype(refuse) refusal);
  /// Makes it do nothing once an earlier kernel of the run has claimed a fault.
  void stop_after_fault();

  /// Whether the text calls one of the access's functions, such as "load4".
  bool calls(const Access& access, std::string_view verb) const;
  /// Whether any access writes to it.
  bool writes(std::size_t memory) const;
  /// Appends functions.
  void define(std::string_view functions);
  /// A `main` that runs the statements once for each `i` from 0 up to `count`.
  void for_each(std::int64_t count, std::string_view statements);
};

/// The memory where faults are recorded: five u32, which are the number of the dispatch from 1, the
/// position, the halves of the value, and whether one has been claimed.
inline constexpr std::size_t kFaultMemory = SIZE_MAX;
/// The argument that holds that number.
inline constexpr std::string_view kDispatchNumber = "dispatch_number";

}  // namespace spool::gpu

// Gathering and scattering.
//
// Indices are integers. A negative one counts from the end, except in a paged cache, and one that
// is out of range is an error that names it. Updates apply in the row-major order of their indices,
// so among equal ones the last write wins. An operation that writes gives a new tensor with the
// axes of the old one; where the old one was computed in the same traced function and nothing reads
// it again, it is written in place, but a caller's argument never is.
#pragma once

#include <spool/arguments.hpp>

namespace spool {

/// Whole slices: the axes of idx replace `axis`, or all the axes if none is given. A name that idx
/// shares with another axis of x is a batch axis, on which the two go together.
SPOOL_API Value take(const Value& x, const Value& idx, const std::optional<AxisRef>& axis = {});
/// `take` along several named axes at once. The indices meet each other by name, and their axes
/// replace the first that is indexed.
SPOOL_API Value gather(const Value& x, const ByName<Value>& indices);
/// Single elements: out[p, j, r] = x[p, idx[p, j, r], r]. The result has the shape of idx, which
/// may be shorter than x on the other axes and does not broadcast.
SPOOL_API Value take_along_axis(const Value& x, const Value& idx, const AxisRef& axis = -1);

/// How an update meets the element that is there.
enum class Combine : std::uint8_t { kReplace, kAdd, kMultiply, kMax, kMin };

/// Updates out[p, idx[p, j, r], r] with src[p, j, r], or with one number. idx is no larger than
/// src.
SPOOL_API Value scatter(const Value& x, const Value& idx, const Operand& src,
                        const AxisRef& axis = 0, Combine reduce = Combine::kReplace);
/// Replaces or increases x[i0[t], i1[t], ...] by values[t], where the indices address the first
/// axes.
SPOOL_API Value index_put(const Value& x, const Values& indices, const Operand& values,
                          bool accumulate = false);
/// Adds alpha × slice t of src to slice idx[t] of x.
SPOOL_API Value index_add(const Value& x, const Value& idx, const Value& src,
                          const AxisRef& axis = 0, const Operand& alpha = 1);

/// For each token t, row block_table[t / block_size] × block_size + t % block_size of the cache,
/// which is its first axis. The last axis of the tokens replaces that one. `tokens` and
/// `block_table` are of one sequence, [k] or [1, k], or have a row for each of a batch.
SPOOL_API Value paged_gather(const Value& cache, const Value& tokens, const Value& block_table,
                             const Size& block_size);

enum class CacheLayout : std::uint8_t {
  kFlat,     ///< The cache is [rows, ...], and src has a row for each slot.
  kBlocked,  ///< The cache is [blocks, block size, heads, D], and src [b, s, heads, D].
  kPaNz,     ///< As `blocked` or [blocks, block size, D], but a block holds strips of 32 bytes.
};

/// Writes rows into a cache, at the physical rows `slots`. A negative slot is skipped. By default
/// the layout is `blocked` for a cache of four axes, and otherwise `flat`.
SPOOL_API Value paged_update(const Value& cache, const Value& slots, const Value& src,
                             const std::optional<CacheLayout>& layout = {});

/// The positions of the elements that are not zero: a vector for each axis.
SPOOL_API Values nonzero(const Value& x);

/// How often each of 0, 1, ..., amax(x) occurs in a vector, or the sum of its `weights`. The result
/// has no name, and at least `minlength` elements. A negative element is an error.
SPOOL_API Value bincount(const Value& x, const Value& weights = {}, const Size& minlength = 0);

/// `start:stop:step`.
struct Slice {
  std::optional<Size> start{};
  std::optional<Size> stop{};
  std::int64_t step = 1;
};
struct NewAxis {};
struct Ellipsis {};

/// One item of what Python writes in square brackets.
struct Subscript {
  std::variant<Size, Slice, Value, NewAxis, Ellipsis> pick;
  std::string axis{};  ///< If not empty, the axis that it applies to, wherever that is.
};
using Subscripts = std::vector<Subscript>;

/// `x[key]`, by NumPy's rules for integers, slices, new axes, index tensors and masks; or by name,
/// as in `x[{"row": 2, "column": slice(1, 4)}]`.
SPOOL_API Value get_item(const Value& x, const Subscripts& key);
/// x after `x[key] = value`.
SPOOL_API Value set_item(const Value& x, const Subscripts& key, const Operand& value);

}  // namespace spool

// Sorting and searching.
//
// Equal elements keep their order in both directions, -0 equals 0, and NaN is the greatest. The
// axis keeps its name.
//
// The staged operations pass records: an f32 key and then the bits of a 32-bit index, seen as an
// f32 axis twice as long. Records are in order of descending key, and then of ascending index. For
// an ascending sort the keys are negated, so NaN comes first where `sort` puts it last.
#pragma once

#include <spool/ops/reduce.hpp>

namespace spool {

/// The elements in order, and where each came from.
SPOOL_API Found sort(const Value& x, const AxisRef& axis = -1, bool descending = false);
/// The positions that `sort` gives.
SPOOL_API Value argsort(const Value& x, const AxisRef& axis = -1, bool descending = false);
/// The first k of `sort`, descending if `largest`. k is from 1 to the size of the axis.
SPOOL_API Found topk(const Value& x, const Size& k, const AxisRef& axis = -1, bool largest = true);

enum class Side : std::uint8_t { kLeft, kRight };

/// For each element of v, where it would go in the ascending vector a: on this side of any that
/// equal it. The result has the axes of v.
SPOOL_API Value searchsorted(const Value& a, const Operand& v, Side side = Side::kLeft);
/// The different elements in ascending order, with at most one NaN, as a vector without a name; or
/// the different slices along an axis.
SPOOL_API Value unique(const Value& x, const std::optional<AxisRef>& axis = {});

/// What differs, where each first occurs, which of them each of the original is, and how often each
/// occurs.
struct Distinct {
  Value values;
  Value indices;
  Value inverse_indices;
  Value counts;
};

/// As `unique`, but every NaN differs. `inverse_indices` has the axes of x, or the one that is
/// given.
SPOOL_API Distinct unique_all(const Value& x, const std::optional<AxisRef>& axis = {});

/// Makes a record of each element, with the index `index_base` + its position; pads to a multiple
/// of 32 with the key -∞; and sorts each 32 on its own. The indices of the padding run on, into
/// those of the next tile.
SPOOL_API Value sort_blocks(const Value& x, const AxisRef& axis = -1, bool descending = false,
                            const Size& index_base = 0);
/// Joins sorted runs of records into one, and keeps the first k; by default all. A shortfall is
/// padded with the key -∞.
SPOOL_API Value merge_pairs(const Values& inputs, const std::optional<Size>& k = {},
                            const AxisRef& axis = -1);

enum class Field : std::uint8_t { kKeys, kIndices };

/// The keys or the indices, as i64, of the first k records on the last axis. `negate` undoes the
/// negation of an ascending sort's keys.
SPOOL_API Value unpack_pairs(const Value& p, const Size& k, Field field, bool negate = false);

}  // namespace spool

// Moving elements.
//
// An axis keeps its name for as long as it lasts. Reshaping, transposing, slicing, reversing and
// broadcasting cost nothing where their reader can use strides.
#pragma once

#include <spool/arguments.hpp>

namespace spool {

/// The same elements in the same order, with just the names that `shape` gives. One size may be -1,
/// for the rest.
SPOOL_API Value reshape(const Value& x, const Dims& shape);
/// Merges the axes from `start` on into one, without a name. Also called `ravel`.
SPOOL_API Value flatten(const Value& x, const AxisRef& start = 0);
/// Lists all the axes in their new order. By default it reverses them.
SPOOL_API Value transpose(const Value& x, const AxisRefs& axes = {});
/// Axis i of the result is axis `perm[i]` of x.
SPOOL_API Value permute(const Value& x, const AxisRefs& perm);
/// Exchanges two axes.
SPOOL_API Value swapaxes(const Value& x, const AxisRef& a, const AxisRef& b);
/// Moves an axis to the position that `destination` has now.
SPOOL_API Value moveaxis(const Value& x, const AxisRef& source, const AxisRef& destination);
/// Adds axes of size 1: at these positions of the result, or in front and with these names.
SPOOL_API Value expand_dims(const Value& x, const AxisRefs& axis);
/// Drops axes of size 1; by default all that have that size, for which the sizes must be known.
SPOOL_API Value squeeze(const Value& x, const AxisRefs& axis = {});
/// Stretches axes of size 1, and adds those that x lacks. Named axes are matched by name, and put
/// in the order of `shape`, unless that has no names.
SPOOL_API Value broadcast_to(const Value& x, const Dims& shape);
/// Reverses the order of the elements along these axes; by default along all. Also called `flip`.
SPOOL_API Value reverse(const Value& x, const AxisRefs& axis = {});
/// Python's `start:stop:step` along one axis: a negative bound counts from the end, and one that is
/// out of range is moved in.
SPOOL_API Value slice(const Value& x, const AxisRef& axis, const std::optional<Size>& start = {},
                      const std::optional<Size>& stop = {}, std::int64_t step = 1);

/// The valid part of a window whose capacity is `shape`, at offsets that may be known only at run
/// time. On an axis of size v, a window of n at offset o has clamp(v - o, 0, n) valid elements,
/// unless `valid_shape` says how many, which must then exist. With a `dtype`, the result is
/// `bitcast`.
SPOOL_API Value view(const Value& x, const PerAxis& offsets, const PerAxis& shape,
                     const std::optional<PerAxis>& valid_shape = {},
                     const std::optional<DType>& dtype = {});
/// x with `tile` written into it at these offsets. It must fit.
SPOOL_API Value assemble(const Value& x, const Value& tile, const PerAxis& offsets);
/// Keeps the first `valid_shape` elements along each axis, and sets the rest to `value`.
SPOOL_API Value fill_pad(const Value& x, const PerAxis& valid_shape, const Operand& value = 0);
/// Adds a border of `value`, by an amount that is not negative before and after each axis.
SPOOL_API Value pad(const Value& x, const PerAxis& before, const PerAxis& after,
                    const Operand& value = 0);

/// Joins tensors along an axis that they have. The others meet by name, and must be equal in size.
/// Also called `concat`.
SPOOL_API Value concatenate(const Values& parts, const AxisRef& axis = 0);
/// Joins tensors of one shape along a new axis: at this position, or in front and with this name.
SPOOL_API Value stack(const Values& parts, const AxisRef& axis = 0);
/// `concatenate` along axis 0, where a vector is a row.
SPOOL_API Value vstack(const Values& parts);
/// `concatenate` along axis 1, or of vectors along their only one.
SPOOL_API Value hstack(const Values& parts);
/// The slices of x along an axis, without that axis.
SPOOL_API Values unstack(const Value& x, const AxisRef& axis = 0);
/// Cuts an axis into this many parts. If it does not divide, the first ones are longer by 1.
SPOOL_API Values array_split(const Value& x, std::int64_t sections, const AxisRef& axis = 0);
/// Repeats the whole of x, `reps` times along each axis.
SPOOL_API Value tile(const Value& x, const PerAxis& reps);
/// Repeats each element along an axis; without one, those of x flattened.
SPOOL_API Value repeat(const Value& x, const Size& repeats,
                       const std::optional<AxisRef>& axis = {});
/// Moves the elements along an axis, and those that fall off its end to its start; without an axis,
/// in row-major order.
SPOOL_API Value roll(const Value& x, const Size& shift, const std::optional<AxisRef>& axis = {});

/// Of the last two axes, keeps row i and column j where j - i ≥ `diagonal` if `upper`, and where j
/// - i ≤ `diagonal` if not. The other elements become 0.
SPOOL_API Value trilu(const Value& x, const Size& diagonal = 0, bool upper = true);
/// The upper triangle, from diagonal k up.
SPOOL_API Value triu(const Value& x, const Size& k = 0);
/// The lower triangle, from diagonal k down.
SPOOL_API Value tril(const Value& x, const Size& k = 0);
/// A diagonal of two axes, as a last axis without a name.
SPOOL_API Value diagonal(const Value& x, const Size& offset = 0, const AxisRef& axis1 = 0,
                         const AxisRef& axis2 = 1);
/// Diagonal k of a matrix, or the square matrix that has a vector there and is 0 elsewhere. The
/// result has no names.
SPOOL_API Value diag(const Value& x, const Size& k = 0);
/// The sum of `diagonal`, which is NumPy's `trace`. The other axes keep their names.
SPOOL_API Value matrix_trace(const Value& x, const Size& offset = 0, const AxisRef& axis1 = 0,
                             const AxisRef& axis2 = 1);

}  // namespace spool

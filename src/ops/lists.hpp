// Lists of tensors, which share an element type and a rank. A negative position counts from the
// end, and one that is out of range is an error of the call. What is known of a list when compiling
// is worked out then, so one that only passes tensors along costs nothing.
#pragma once

#include "ops/axes.hpp"

namespace spool::ops {

/// In a list's type, the size of an axis on which its tensors may differ.
Size ragged();

/// One tensor at least.
Value list_of(const Values& tensors);
/// It takes the type of whatever is first put into it.
Value empty_list(DType dtype);
/// A list of this type with nothing in it.
Value empty_list(Type type);
/// The tensors, if they are known when compiling.
const Values* known_items(const Value& list);

Size length(const Value& list);
Value item(const Value& list, const Size& position);
Value insert(const Value& list, const Value& tensor, const Size& position);
Value append(const Value& list, const Value& tensor);
Value erase(const Value& list, const Size& position);

/// Concatenates along an axis, or stacks along a new one. A tensor with nothing along that axis
/// need not fit the others. `sizes` are the result's, where the caller knows them.
Value join(const Value& list, std::int64_t axis, bool is_new_axis,
           const std::optional<Sizes>& sizes = std::nullopt);

/// `item`, whose argument is the position. The gradient of a list is a list, to one tensor of which
/// this adds.
extern const Op kItem;
Value add_to_item(const Value& list, const Size& position, const Value& tensor);
/// Of two lists whose tensors have the same sizes.
Value add_lists(const Value& a, const Value& b);
Value zeros_like_list(const Value& list, DType dtype);

/// The rows that a loop has collected, as one tensor. Its gradient serves as the list's.
extern const Op kCollect;
Value collect(const Value& rows, const Size& count);

}  // namespace spool::ops

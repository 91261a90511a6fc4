// NumPy's square brackets, and the operations that are special cases of them.
#include <algorithm>

#include "core/text.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/selection.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

using ops::Key;

const Value* mask_of(const Subscript& item) {
  const auto* value = std::get_if<Value>(&item.pick);
  return value != nullptr && value->dtype() == DType::kBool ? value : nullptr;
}

/// The mask, bare, if it fits the axes of x from `first` on.
Value fitted_mask(const Value& mask, const Value& x, std::int64_t first) {
  const Value placed = ops::aligned(
      mask, std::span(x.type().axes).subspan(static_cast<std::size_t>(first), mask.rank()));
  Value fitted = ops::bare(placed);
  for (const std::int64_t axis : ops::all_axes(mask.rank())) {
    ops::expect_equal(placed, axis, x, first + axis);
    fitted = ops::require(fitted, {placed.size(axis), x.size(first + axis),
                                   fmt::format("the mask does not fit axis {}", first + axis)});
  }
  return fitted;
}

/// How many axes of x an item applies to. An ellipsis takes those that are left.
std::size_t width_of(const Subscript& item) {
  if (const Value* mask = mask_of(item)) return mask->rank();
  return holds_alternative<NewAxis>(item.pick) || holds_alternative<Ellipsis>(item.pick) ? 0 : 1;
}

/// Enters an item that applies to the axes from `axis` on, and returns the axis after them.
std::int64_t enter(Key& key, std::int64_t axis, const Subscript& item) {
  const Value* mask = mask_of(item);
  if (width_of(item) == 0) {
    Names names = ops::names_of(key.x);
    names.emplace(names.begin() + axis);
    key.x = named_after(ops::named(expand_dims(ops::bare(key.x), axis), names), key.x,
                        form::kRearranged);
    key.picks.emplace(key.picks.begin() + axis);
    if (mask != nullptr) key[axis] = ops::true_positions(*mask);
  } else if (mask != nullptr) {
    for (const Value& positions : nonzero(fitted_mask(*mask, key.x, axis))) key[axis++] = positions;
    return axis;
  } else if (const auto* number = std::get_if<Size>(&item.pick)) {
    key[axis] = *number;
  } else if (const auto* range = std::get_if<Slice>(&item.pick)) {
    key[axis] = *range;
  } else {
    key[axis] = std::get<Value>(item.pick);
  }
  return axis + 1;
}

Key by_name(const Value& x, const Subscripts& items) {
  Names names;
  for (const Subscript& item : items) {
    if (item.axis.empty()) fail("it is ambiguous to give some subscripts by name, and some not");
    if (width_of(item) != 1) fail("the subscript for {} must apply to one axis", quote(item.axis));
    names.push_back(item.axis);
  }
  Key key(x);
  const Ints axes = ops::positions(x, names);
  for (std::size_t i = 0; i < axes.size(); ++i) enter(key, axes[i], items[i]);
  return key;
}

Key key_of(const Value& x, const Subscripts& items) {
  if (std::ranges::any_of(items, [](const Subscript& item) { return !item.axis.empty(); }))
    return by_name(x, items);
  const auto is_ellipsis = [](const Subscript& item) {
    return holds_alternative<Ellipsis>(item.pick);
  };
  if (std::ranges::count_if(items, is_ellipsis) > 1) fail("there may be only one ellipsis");
  std::size_t width = 0;
  for (const Subscript& item : items) width += width_of(item);
  if (width > x.rank())
    fail("{} has {} axes, and {} are indexed", ops::mention(x), x.rank(), width);

  Key key(x);
  std::int64_t axis = 0;
  std::int64_t groups = 0;  // Of neighbours that are tensors or numbers.
  bool is_in_group = false;
  for (const Subscript& item : items) {
    const bool joins = holds_alternative<Value>(item.pick) || holds_alternative<Size>(item.pick);
    if (!std::exchange(is_in_group, joins) && joins) ++groups;
    axis = is_ellipsis(item) ? axis + static_cast<std::int64_t>(x.rank() - width)
                             : enter(key, axis, item);
  }
  key.in_front = groups > 1;
  return key;
}

}  // namespace

Value take(const Value& x, const Value& idx, const std::optional<AxisRef>& axis) {
  return ops::written("take", {x, idx}, [&] {
    Key key(axis ? x : flatten(ops::bare(x)));
    const std::int64_t along = axis ? ops::position(x, *axis) : 0;
    if (!ops::has_names(key.x) && !ops::has_names(idx))
      return make(ops::kGather, {key.x, ops::as_indices(idx)}, {{"axis", along}});
    key[along] = idx;
    return ops::picked(key);
  });
}

Value gather(const Value& x, const ByName<Value>& indices) {
  std::vector<Operand> operands{x};
  for (const auto& [name, index] : indices) operands.emplace_back(index);
  return ops::written("gather", operands, [&] {
    Subscripts items;
    for (const auto& [name, index] : indices) items.push_back({ops::as_indices(index), name});
    return items.empty() ? x : ops::picked(by_name(x, items));
  });
}

Value index_put(const Value& x, const Values& indices, const Operand& values, bool accumulate) {
  std::vector<Operand> operands{x, values};
  operands.insert(operands.begin() + 1, indices.begin(), indices.end());
  return ops::written("index_put", operands, [&] {
    Subscripts items;
    for (const Value& index : indices) items.push_back({index});
    return ops::overwritten(key_of(x, items), ops::as_elements(values, x),
                            accumulate ? "sum" : "replace");
  });
}

Values nonzero(const Value& x) {
  return ops::written("nonzero", {x}, [&] {
    if (x.rank() == 0) fail("{} has no axes", ops::mention(x));
    return ops::coordinates(ops::true_positions(ops::bare(x)), x.sizes());
  });
}

Value get_item(const Value& x, const Subscripts& key) {
  return ops::written("get_item", {x}, [&] { return ops::picked(key_of(x, key)); });
}

Value set_item(const Value& x, const Subscripts& key, const Operand& value) {
  return ops::written("set_item", {x, value}, [&] {
    const Value values = ops::as_elements(value, x);
    const Value* mask = key.size() == 1 && key[0].axis.empty() ? mask_of(key[0]) : nullptr;
    if (mask != nullptr && mask->rank() == x.rank() && values.rank() == 0)
      return ops::named_like(where(fitted_mask(*mask, x, 0), values, ops::bare(x)), x);
    const Value result = ops::overwritten(key_of(x, key), values, "replace");
    return ops::named_like(reshape(ops::bare(result), x.sizes()), x);
  });
}

}  // namespace spool

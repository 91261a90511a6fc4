// NumPy's square brackets, and the operations that are special cases of them.
#include <algorithm>

#include "core/text.hpp"
#include "ops/create.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/indices.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

/// A key with one pick for each axis of x: a number, a slice or an integer tensor.
struct Key {
  using Pick = std::variant<Slice, Size, Value>;

  explicit Key(const Value& whole) : x(whole), picks(whole.rank()) {}

  const Pick& operator[](std::int64_t axis) const { return picks[static_cast<std::size_t>(axis)]; }
  Pick& operator[](std::int64_t axis) { return picks[static_cast<std::size_t>(axis)]; }

  Value x;  ///< With the key's new axes.
  std::vector<Pick> picks;
  /// Whether the axes of the index tensors come first, and not in the place of the first of them.
  bool in_front = false;
};

bool is_whole(const Slice& slice) { return !slice.start && !slice.stop && slice.step == 1; }

Value sliced(const Value& x, std::int64_t axis, const Slice& range) {
  return slice(x, axis, range.start, range.stop, range.step);
}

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
    key.x = ops::named(expand_dims(ops::bare(key.x), axis), names).named(key.x.name());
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

Key parse(const Value& x, const Subscripts& items) {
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

/// The position that a constant index means.
Size position_of(const Size& index, const Value& x, std::int64_t axis) {
  Size position = index.value() < 0 ? index + x.size(axis) : index;
  if (surely_less(position, 0) || surely_at_most(x.size(axis), position))
    fail("index {} is out of range for {}", index, ops::mention(x, axis));
  return position;
}

/// What a key of slices and constants picks, which is a view; for any other key, no value.
Value viewed(const Key& key) {
  Value view = ops::bare(key.x);
  Names names;
  for (std::int64_t axis = std::ssize(key.picks); axis-- > 0;) {
    const auto* number = std::get_if<Size>(&key[axis]);
    if (const auto* range = std::get_if<Slice>(&key[axis])) {
      view = sliced(view, axis, *range);
      names.insert(names.begin(), key.x.type().axes[static_cast<std::size_t>(axis)].name);
    } else if (number != nullptr && number->is_constant()) {
      const Size at = position_of(*number, key.x, axis);
      const Value checked =
          ops::require(view, {max(min(at, view.size(axis) - 1), 0), at,
                              fmt::format("index {} is out of range for axis {}", *number, axis)});
      view = squeeze(ops::narrow(checked, axis, at, 1), axis);
    } else {
      return {};
    }
  }
  return ops::named(view, names);
}

/// What any key picks, as one gather or scatter. The axes from the first that is not taken whole to
/// the last are merged, which moves nothing, so the cost is that of the elements that are picked.
class Selection {
 public:
  explicit Selection(const Key& key) : x_(key.x) {
    Values tensors;
    for (const Key::Pick& pick : key.picks) {
      if (const auto* tensor = std::get_if<Value>(&pick))
        tensors.push_back(ops::as_indices(*tensor));
    }
    lay_out(key, tensors.empty() ? ops::Met() : ops::meet(tensors));
    merge_picked();
  }

  Value read() const {
    const Value all = make(ops::kGather, {table_, positions_}, {{"axis", axis_}});
    return ops::named(transpose(all, order_), ops::names_of(result_axes()));
  }

  Value written(Value values, const std::string& fold) const {
    while (values.rank() > order_.size() && values.size(0) == 1) values = squeeze(values, 0);
    const Value updates = ops::stretched(values, result_axes(), "the part of " + ops::mention(x_));
    const Value table =
        ops::put(table_, positions_, transpose(updates, ops::inverse(order_)), axis_, fold);
    return ops::named_like(reshape(table, x_.sizes()), x_);
  }

 private:
  /// The positions that are picked on one axis of x.
  struct Coordinate {
    std::int64_t axis;
    Value positions;
    std::size_t end;  ///< Its last axis is the one before this in `gathered_`.
    bool is_checked;
  };

  std::vector<Axis> result_axes() const { return ops::permuted<Axis>(gathered_, order_); }

  void lay_out(const Key& key, const ops::Met& met) {
    const auto is_tensor = [](const Key::Pick& pick) { return holds_alternative<Value>(pick); };
    const auto first_tensor = std::ranges::find_if(key.picks, is_tensor) - key.picks.begin();
    // For an axis that is sliced, the axis of the indices with which it goes together.
    const auto partner = [&](std::int64_t axis) {
      const std::string& name = x_.type().axes[static_cast<std::size_t>(axis)].name;
      return !name.empty() && holds_alternative<Slice>(key[axis]) ? ops::find_axis(met.axes, name)
                                                                  : std::nullopt;
    };
    std::int64_t block = 0;  // Where the axes of the indices start in `gathered_`.
    Ints own = ops::all_axes(met.axes.size());
    for (const std::int64_t axis : ops::all_axes(x_.rank())) {
      if (const auto shared = partner(axis))
        std::erase(own, *shared);
      else if (axis < first_tensor && holds_alternative<Slice>(key[axis]))
        ++block;
    }

    auto tensor = met.values.begin();
    for (const std::int64_t axis : ops::all_axes(x_.rank())) {
      if (axis == first_tensor) gathered_.insert(gathered_.end(), met.axes.begin(), met.axes.end());
      if (axis == (key.in_front ? 0 : first_tensor)) {
        for (const std::int64_t each : own) order_.push_back(block + each);
      }
      if (const auto* range = std::get_if<Slice>(&key[axis])) {
        const std::optional<std::int64_t> shared = partner(axis);
        order_.push_back(shared ? block + *shared : std::ssize(gathered_));
        add_slice(axis, *range, shared ? &met.axes[static_cast<std::size_t>(*shared)] : nullptr);
      } else if (const auto* number = std::get_if<Size>(&key[axis])) {
        const bool is_known = number->is_constant() && x_.size(axis).is_constant();
        picked_.push_back({axis,
                           ops::as_tensor(is_known ? position_of(*number, x_, axis) : *number),
                           gathered_.size(), is_known});
      } else {
        picked_.push_back(
            {axis, *tensor++, static_cast<std::size_t>(block) + met.axes.size(), false});
      }
    }
  }

  /// Its place in the result is the last of `order_`.
  void add_slice(std::int64_t axis, const Slice& range, const Axis* partner) {
    Value positions = sliced(ops::indices_up_to(x_.size(axis)), 0, range);
    const Axis kept{positions.size(0), x_.type().axes[static_cast<std::size_t>(axis)].name};
    if (partner == nullptr) {
      gathered_.push_back(kept);
    } else if (surely_differ(kept.size, partner->size)) {
      fail("axis {} of the indices (size {}) must equal that of {} (size {})", quote(kept.name),
           partner->size, ops::mention(x_), kept.size);
    } else {
      positions = ops::require(
          positions, {partner->size, kept.size,
                      "the indices and the tensor differ on the axis " + quote(kept.name)});
    }
    picked_.push_back({axis, partner == nullptr && is_whole(range) ? Value() : positions,
                       static_cast<std::size_t>(order_.back()) + 1, true});
  }

  void merge_picked() {
    const auto is_picked = [](const Coordinate& c) { return static_cast<bool>(c.positions); };
    picked_.erase(picked_.begin(), std::ranges::find_if(picked_, is_picked));
    while (!picked_.empty() && !is_picked(picked_.back())) picked_.pop_back();
    axis_ = picked_.empty() ? 0 : picked_.front().axis;
    const std::size_t end =
        gathered_.size() + static_cast<std::size_t>(axis_) + picked_.size() - x_.rank();

    Size stride = 1;
    for (auto c = picked_.rbegin(); c != picked_.rend(); ++c) {
      const Size& size = x_.size(c->axis);
      Value term = c->positions ? c->positions : ops::indices_up_to(size);
      if (!c->is_checked && picked_.size() > 1) term = ops::checked_indices(term, size);
      Sizes sizes = term.sizes();
      if (!sizes.empty()) sizes.resize(sizes.size() + end - c->end, 1);
      term = reshape(stride == 1 ? term : term * stride, sizes);
      positions_ = positions_ ? positions_ + term : term;
      stride = stride * size;
    }
    const Sizes all = Dims(gathered_).sizes();
    positions_ =
        broadcast_to(positions_ ? positions_ : to_value(0),
                     Sizes(all.begin() + axis_, all.begin() + static_cast<std::ptrdiff_t>(end)));
    Sizes table = x_.sizes();
    table.insert(table.erase(table.begin() + axis_, table.begin() + axis_ + std::ssize(picked_)),
                 stride);
    table_ = reshape(ops::bare(x_), table).named(x_.name());
  }

  Value x_;
  std::vector<Coordinate> picked_;  ///< Without positions if the axis is taken whole.
  std::vector<Axis> gathered_;      ///< What the primitive gives or takes.
  Ints order_;                      ///< From those axes to the result's.
  Value table_;
  std::int64_t axis_ = 0;
  Value positions_;
};

}  // namespace

Value take(const Value& x, const Value& idx, const std::optional<AxisRef>& axis) {
  return ops::written("take", {x, idx}, [&] {
    Key key(axis ? x : flatten(ops::bare(x)));
    const std::int64_t along = axis ? ops::position(x, *axis) : 0;
    if (!ops::has_names(key.x) && !ops::has_names(idx))
      return make(ops::kGather, {key.x, ops::as_indices(idx)}, {{"axis", along}});
    key[along] = idx;
    return Selection(key).read();
  });
}

Value gather(const Value& x, const ByName<Value>& indices) {
  std::vector<Operand> operands{x};
  for (const auto& [name, index] : indices) operands.emplace_back(index);
  return ops::written("gather", operands, [&] {
    Subscripts items;
    for (const auto& [name, index] : indices) items.push_back({ops::as_indices(index), name});
    return items.empty() ? x : Selection(by_name(x, items)).read();
  });
}

Value index_put(const Value& x, const Values& indices, const Operand& values, bool accumulate) {
  std::vector<Operand> operands{x, values};
  operands.insert(operands.begin() + 1, indices.begin(), indices.end());
  return ops::written("index_put", operands, [&] {
    Subscripts items;
    for (const Value& index : indices) items.push_back({index});
    return Selection(parse(x, items))
        .written(ops::as_elements(values, x), accumulate ? "sum" : "replace");
  });
}

Values nonzero(const Value& x) {
  return ops::written("nonzero", {x}, [&] {
    if (x.rank() == 0) fail("{} has no axes", ops::mention(x));
    Values columns{ops::true_positions(ops::bare(x))};
    for (std::int64_t axis = std::ssize(x.type().axes) - 1; axis > 0; --axis) {
      columns.insert(columns.begin() + 1, fmod(columns[0], x.size(axis)));
      columns[0] = ops::div_truncating(columns[0], x.size(axis));
    }
    return columns;
  });
}

Value get_item(const Value& x, const Subscripts& key) {
  return ops::written("get_item", {x}, [&] {
    const Key parsed = parse(x, key);
    const Value view = viewed(parsed);
    return view ? view : Selection(parsed).read();
  });
}

Value set_item(const Value& x, const Subscripts& key, const Operand& value) {
  return ops::written("set_item", {x, value}, [&] {
    const Value values = ops::as_elements(value, x);
    const Value* mask = key.size() == 1 && key[0].axis.empty() ? mask_of(key[0]) : nullptr;
    if (mask != nullptr && mask->rank() == x.rank() && values.rank() == 0)
      return ops::named_like(where(fitted_mask(*mask, x, 0), values, ops::bare(x)), x);
    const Value result = Selection(parse(x, key)).written(values, "replace");
    return ops::named_like(reshape(ops::bare(result), x.sizes()), x);
  });
}

}  // namespace spool

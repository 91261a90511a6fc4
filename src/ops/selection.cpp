#include "ops/selection.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "ops/create.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace spool::ops {
namespace {

bool is_whole(const Slice& slice) { return !slice.start && !slice.stop && slice.step == 1; }

Value sliced(const Value& x, std::int64_t axis, const Slice& range) {
  return slice(x, axis, range.start, range.stop, range.step);
}

/// The position that a constant index means.
Size position_of(const Size& index, const Value& x, std::int64_t axis) {
  Size position = index.value() < 0 ? index + x.size(axis) : index;
  if (surely_less(position, 0) || surely_at_most(x.size(axis), position))
    fail("index {} is out of range for {}", index, mention(x, axis));
  return position;
}

/// What a key of slices and constants picks, which is a view; for any other key, no value.
Value viewed(const Key& key) {
  Value view = bare(key.x);
  Names names;
  for (std::int64_t axis = std::ssize(key.picks); axis-- > 0;) {
    const auto* number = std::get_if<Size>(&key[axis]);
    if (const auto* range = std::get_if<Slice>(&key[axis])) {
      view = sliced(view, axis, *range);
      names.insert(names.begin(), key.x.type().axes[static_cast<std::size_t>(axis)].name);
    } else if (number != nullptr && number->is_constant()) {
      const Size at = position_of(*number, key.x, axis);
      const Value checked =
          require(view, {max(min(at, view.size(axis) - 1), 0), at,
                         fmt::format("index {} is out of range for axis {}", *number, axis)});
      view = squeeze(narrow(checked, axis, at, 1), axis);
    } else {
      return {};
    }
  }
  return named(view, names);
}

/// What any key picks, as one gather or scatter. The axes from the first that is not taken whole to
/// the last are merged, which moves nothing, so the cost is that of the elements that are picked.
class Selection {
 public:
  explicit Selection(const Key& key) : x_(key.x) {
    Values tensors;
    for (const Key::Pick& pick : key.picks) {
      if (const auto* tensor = std::get_if<Value>(&pick)) tensors.push_back(as_indices(*tensor));
    }
    lay_out(key, tensors.empty() ? Met() : meet(tensors));
    merge_picked();
  }

  Value read() const {
    const Value all = make(kGather, {table_, positions_}, {{"axis", axis_}});
    return named(transpose(all, order_), names_of(result_axes()));
  }

  Value written(Value values, const std::string& fold) const {
    while (values.rank() > order_.size() && values.size(0) == 1) values = squeeze(values, 0);
    const Value updates = stretched(values, result_axes(), "the part of " + mention(x_));
    const Value table = put(table_, positions_, transpose(updates, inverse(order_)), axis_, fold);
    return named_like(reshape(table, x_.sizes()), x_);
  }

 private:
  /// The positions that are picked on one axis of x.
  struct Coordinate {
    std::int64_t axis;
    Value positions;
    std::size_t end;  ///< Its last axis is the one before this in `gathered_`.
    bool is_checked;
  };

  std::vector<Axis> result_axes() const { return permuted<Axis>(gathered_, order_); }

  void lay_out(const Key& key, const Met& met) {
    const auto is_tensor = [](const Key::Pick& pick) { return holds_alternative<Value>(pick); };
    const auto first_tensor = std::ranges::find_if(key.picks, is_tensor) - key.picks.begin();
    // For an axis that is sliced, the axis of the indices with which it goes together.
    const auto partner = [&](std::int64_t axis) {
      const std::string& name = x_.type().axes[static_cast<std::size_t>(axis)].name;
      return !name.empty() && holds_alternative<Slice>(key[axis]) ? find_axis(met.axes, name)
                                                                  : std::nullopt;
    };
    std::int64_t block = 0;  // Where the axes of the indices start in `gathered_`.
    Ints own = all_axes(met.axes.size());
    for (const std::int64_t axis : all_axes(x_.rank())) {
      if (const auto shared = partner(axis))
        std::erase(own, *shared);
      else if (axis < first_tensor && holds_alternative<Slice>(key[axis]))
        ++block;
    }

    auto tensor = met.values.begin();
    for (const std::int64_t axis : all_axes(x_.rank())) {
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
        picked_.push_back({axis, as_tensor(is_known ? position_of(*number, x_, axis) : *number),
                           gathered_.size(), is_known});
      } else {
        picked_.push_back(
            {axis, *tensor++, static_cast<std::size_t>(block) + met.axes.size(), false});
      }
    }
  }

  /// Its place in the result is the last of `order_`.
  void add_slice(std::int64_t axis, const Slice& range, const Axis* partner) {
    Value positions = sliced(indices_up_to(x_.size(axis)), 0, range);
    const Axis kept{positions.size(0), x_.type().axes[static_cast<std::size_t>(axis)].name};
    if (partner == nullptr) {
      gathered_.push_back(kept);
    } else if (surely_differ(kept.size, partner->size)) {
      fail("axis {} of the indices (size {}) must equal that of {} (size {})", quote(kept.name),
           partner->size, mention(x_), kept.size);
    } else {
      positions =
          require(positions, {partner->size, kept.size,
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
      Value term = c->positions ? c->positions : indices_up_to(size);
      if (!c->is_checked && picked_.size() > 1) term = checked_indices(term, size);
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
    table_ = named_after(reshape(bare(x_), table), x_, form::kRearranged);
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

Value picked(const Key& key) {
  const Value view = viewed(key);
  return view ? view : Selection(key).read();
}

Value overwritten(const Key& key, const Value& values, const std::string& fold) {
  return Selection(key).written(values, fold);
}

}  // namespace spool::ops

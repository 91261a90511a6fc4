// The operations that join tensors, cut them into parts, or repeat them.
#include <algorithm>

#include "core/limits.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

using ops::bare;
using ops::named_like;
using ops::written;

const Value& first_part(const Values& parts) {
  if (parts.empty()) fail("it needs at least one tensor");
  return parts[0];
}

/// The parts, bare and with their axes in the order of the first one's. They must be equal in size,
/// except along `free_axis`.
Values lined_up(const Values& parts, std::int64_t free_axis) {
  const Value& first = first_part(parts);
  const Names names = ops::names_of(first);
  Values all;
  for (const Value& part : parts) {
    if (part.rank() != first.rank()) {
      fail("{} has {} axes, and {} has {}", ops::mention(first), first.rank(), ops::mention(part),
           part.rank());
    }
    const Value& placed = all.emplace_back(ops::arranged(part, first.type().axes));
    for (const std::int64_t axis : ops::all_axes(first.rank())) {
      if (axis == free_axis || placed.size(axis) == first.size(axis)) continue;
      const std::string& name = names.begin()[axis];
      name.empty() ? ops::expect_equal(first, axis, placed, axis)
                   : ops::expect_equal(first, axis, part, ops::position(part, name));
    }
  }
  return all;
}

Value concatenated(const Values& parts, std::int64_t axis) {
  return parts.size() == 1 ? parts[0] : make(ops::kConcat, parts, {{"axis", axis}});
}

/// The parts, each with leading axes up to `rank`. Those have the names that another part gives
/// them.
Values raised(Values parts, std::size_t rank) {
  Value model = first_part(parts);
  for (const Value& part : parts) model = part.rank() > model.rank() ? part : model;
  for (Value& part : parts) {
    while (part.rank() < rank) {
      const std::string name =
          part.rank() < model.rank() ? model.type().axes[model.rank() - part.rank() - 1].name : "";
      part = named_after(expand_dims(part, name), part, form::kRearranged);
    }
  }
  return parts;
}

/// Each part is a node of the graph.
void expect_few(std::int64_t parts) {
  check_limit(Limit::kNodes, static_cast<std::uint64_t>(parts), "a graph of its parts");
}

/// x with `axis` so many times as long: repeated as a whole, or element by element.
Value repeated(const Value& x, std::int64_t axis, const Size& times, bool as_whole) {
  if (surely_less(times, 0)) fail("{} cannot be repeated {} times", ops::mention(x, axis), times);
  if (times == 1) return x;
  const std::int64_t place = as_whole ? axis : axis + 1;
  Sizes stacked = x.sizes();
  stacked.insert(stacked.begin() + place, times);
  Sizes sizes = x.sizes();
  sizes.begin()[axis] = x.size(axis) * times;
  return named_like(reshape(broadcast_to(expand_dims(bare(x), place), stacked), sizes), x);
}

Value rolled(const Value& x, std::int64_t axis, const Size& shift) {
  const Size& size = x.size(axis);
  const Size period = max(size, 1);
  const Size fallen = shift - shift / period * period;
  if (fallen == 0) return x;
  return concatenated(
      {ops::narrow(x, axis, size - fallen, fallen), ops::narrow(x, axis, 0, size - fallen)}, axis);
}

}  // namespace

Value concatenate(const Values& parts, const AxisRef& axis) {
  return written("concatenate", {parts.begin(), parts.end()}, [&] {
    const std::int64_t along = ops::position(first_part(parts), axis);
    return named_like(concatenated(lined_up(parts, along), along), parts[0]);
  });
}

Value stack(const Values& parts, const AxisRef& axis) {
  return written("stack", {parts.begin(), parts.end()}, [&] {
    const Value model = expand_dims(first_part(parts), axis);
    const std::int64_t along = ops::position(model, axis);
    Values slices = lined_up(parts, -1);
    for (Value& each : slices)
      each = named_after(expand_dims(each, along), each, form::kRearranged);
    return named_like(concatenated(slices, along), model);
  });
}

Value vstack(const Values& parts) {
  return written("vstack", {parts.begin(), parts.end()},
                 [&] { return concatenate(raised(parts, 2), 0); });
}

Value hstack(const Values& parts) {
  return written("hstack", {parts.begin(), parts.end()}, [&] {
    return concatenate(raised(parts, 1), first_part(parts).rank() > 1 ? 1 : 0);
  });
}

Values unstack(const Value& x, const AxisRef& axis) {
  return written("unstack", {x}, [&] {
    const std::int64_t along = ops::position(x, axis);
    const std::int64_t count = x.size(along).value();
    expect_few(count);
    Values slices = ops::cut(bare(x), along, Sizes(static_cast<std::size_t>(count), 1));
    for (Value& each : slices) each = squeeze(named_like(each, x), along);
    return slices;
  });
}

Values array_split(const Value& x, std::int64_t sections, const AxisRef& axis) {
  return written("array_split", {x}, [&] {
    if (sections < 1) fail("it needs at least one part, not {}", sections);
    expect_few(sections);
    const std::int64_t along = ops::position(x, axis);
    const Size length = x.size(along) / sections;
    const Size longer = x.size(along) - length * sections;
    const Value whole = bare(x);
    Values parts;
    for (std::int64_t i = 0; i < sections; ++i) {
      const Size count = (x.size(along) + (sections - 1 - i)) / sections;
      const Size start = i == 0 ? 0 : length * i + min(longer, i);
      parts.push_back(named_like(ops::narrow(whole, along, start, count), x));
    }
    return parts;
  });
}

Value tile(const Value& x, const PerAxis& reps) {
  return written("tile", {x}, [&] {
    Sizes times = reps.sizes();
    if (ops::has_names(reps)) times = ops::per_axis(x, reps, Sizes(x.rank(), 1));
    Value result = ops::with_rank(x, std::max(x.rank(), times.size()));
    times.insert(times.begin(), result.rank() - times.size(), 1);
    for (const std::int64_t axis : ops::all_axes(result.rank()))
      result = repeated(result, axis, times.begin()[axis], true);
    return result;
  });
}

Value repeat(const Value& x, const Size& repeats, const std::optional<AxisRef>& axis) {
  return written("repeat", {x}, [&] {
    return axis ? repeated(x, ops::position(x, *axis), repeats, false)
                : repeated(flatten(x), 0, repeats, false);
  });
}

Value roll(const Value& x, const Size& shift, const std::optional<AxisRef>& axis) {
  return written("roll", {x}, [&] {
    return axis ? named_like(rolled(bare(x), ops::position(x, *axis), shift), x)
                : reshape(rolled(flatten(x), 0, shift), x.type().axes);
  });
}

}  // namespace spool

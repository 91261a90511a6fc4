// The operations that name, regroup and reorder axes.
#include <algorithm>

#include "core/text.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

using ops::bare;
using ops::names_of;
using ops::written;

/// `sizes`, with a -1 among them worked out so that they have as many elements as `from`.
Sizes complete(Sizes from, Sizes sizes) {
  if (std::ranges::count(sizes, Size(-1)) > 1) fail("only one size may be -1");
  const auto rest = std::ranges::find(sizes, Size(-1));
  if (rest == sizes.end()) return sizes;
  // Cancel equal sizes first: the quotient of two products may be beyond `Size` to simplify.
  Size divisor = 1;
  for (const Size& size : sizes) {
    const auto same = std::ranges::find(from, size);
    if (same != from.end()) {
      from.erase(same);
    } else if (size != -1) {
      divisor = divisor * size;
    }
  }
  if (divisor == 0) fail("-1 is ambiguous beside a size of 0");
  *rest = product(from) / divisor;
  return sizes;
}

/// The elements of x on these axes.
Value regrouped(const Value& x, const Dims& axes) {
  Sizes sizes = axes.sizes();
  return ops::named(sizes == x.sizes() ? x : make(ops::kReshape, {bare(x)}, {}, sizes),
                    names_of(axes));
}

/// x with `count` axes from `first` on replaced by others.
Value spliced(const Value& x, std::int64_t first, std::int64_t count, const Dims& others) {
  std::vector<Axis> axes = x.type().axes;
  axes.insert(axes.erase(axes.begin() + first, axes.begin() + first + count), others.begin(),
              others.end());
  return regrouped(x, axes);
}

Value merged(const Value& x, std::int64_t first, std::int64_t count, const std::string& name) {
  const Sizes sizes = x.sizes();
  const Size size = product({sizes.begin() + first, sizes.begin() + first + count});
  return spliced(x, first, count, {{name, size}});
}

Dims with_sizes(Dims axes, const Sizes& sizes) {
  for (std::size_t axis = 0; axis < axes.size(); ++axis) axes[axis].size = sizes[axis];
  return axes;
}

Value reordered(Value x, Ints order) {
  if (order.size() != x.rank())
    fail("it lists {} axes, and {} has {}", order.size(), ops::mention(x), x.rank());
  while (!std::ranges::is_sorted(order) && x.node().is(ops::kTranspose)) {
    order = ops::permuted<std::int64_t>(x.node().attributes.integers("order"), order);
    x = Value(x.node().inputs[0]);
  }
  if (std::ranges::is_sorted(order)) return x;
  return ops::named(make(ops::kTranspose, {bare(x)}, {{"order", order}}),
                    ops::permuted<std::string>(names_of(x), order));
}

}  // namespace

Value with_axes(const Value& x, const Names& axes) {
  return written("with_axes", {x}, [&] { return ops::named(x, axes); });
}

Value without_axes(const Value& x) {
  return written("without_axes", {x}, [&] { return ops::named(x, Names(x.rank())); });
}

Value rename(const Value& x, const ByName<std::string>& names) {
  return written("rename", {x}, [&] {
    Names old;
    for (const auto& change : names) old.push_back(change.first);
    const Ints axes = ops::positions(x, old);
    Names all = names_of(x);
    for (std::size_t i = 0; i < axes.size(); ++i) all.begin()[axes[i]] = names[i].second;
    return ops::named(x, all);
  });
}

Value split(const Value& x, const AxisRef& axis, const Dims& into) {
  return written("split", {x}, [&] {
    // What is left of NumPy's arguments.
    if (into.empty() || (into.size() == 1 && (into[0].name.empty() || into[0].name == "axis")))
      fail("it makes several axes of one; to cut a tensor into parts, use `array_split`");
    const std::int64_t at = ops::position(x, axis);
    const Sizes sizes = complete({x.size(at)}, into.sizes());
    if (surely_differ(product(sizes), x.size(at))) {
      fail("{} cannot be split into [{}]", ops::mention(x, at),
           join(into, [](const Axis& part) { return to_string(part); }));
    }
    return spliced(x, at, 1, with_sizes(into, sizes));
  });
}

Value merge(const Value& x, const AxisRefs& axes, const std::string& into) {
  return written("merge", {x}, [&] {
    const Ints parts = ops::positions(x, axes);
    if (parts.empty()) fail("it needs at least one axis");
    const std::int64_t first = std::ranges::min(parts);
    Ints order = ops::all_axes(x.rank());
    for (const std::int64_t part : parts) std::erase(order, part);
    order.insert(order.begin() + first, parts.begin(), parts.end());
    return merged(reordered(x, order), first, std::ssize(parts), into);
  });
}

Value reshape(const Value& x, const Dims& shape) {
  return written("reshape", {x}, [&] {
    return regrouped(x, with_sizes(shape, complete(x.sizes(), shape.sizes())));
  });
}

Value flatten(const Value& x, const AxisRef& start) {
  return written("flatten", {x}, [&] {
    if (x.rank() == 0) return regrouped(x, {1});
    const std::int64_t first = ops::position(x, start);
    return merged(x, first, std::ssize(x.type().axes) - first, "");
  });
}

Value transpose(const Value& x, const AxisRefs& axes) {
  return written("transpose", {x}, [&] {
    if (axes.given && !axes.given->empty()) return reordered(x, ops::positions(x, axes));
    const Ints all = ops::all_axes(x.rank());
    return reordered(x, {all.rbegin(), all.rend()});
  });
}

Value permute(const Value& x, const AxisRefs& perm) {
  return written("permute", {x}, [&] { return reordered(x, ops::positions(x, perm)); });
}

Value swapaxes(const Value& x, const AxisRef& a, const AxisRef& b) {
  return written("swapaxes", {x}, [&] {
    Ints order = ops::all_axes(x.rank());
    std::iter_swap(order.begin() + ops::position(x, a), order.begin() + ops::position(x, b));
    return reordered(x, order);
  });
}

Value moveaxis(const Value& x, const AxisRef& source, const AxisRef& destination) {
  return written("moveaxis", {x}, [&] {
    return ops::move_axis(x, ops::position(x, source), ops::position(x, destination));
  });
}

Value expand_dims(const Value& x, const AxisRefs& axis) {
  return written("expand_dims", {x}, [&] {
    Ints places;
    Names names;
    for (const AxisRef& each : axis.given.value_or(std::vector<AxisRef>())) {
      const auto* name = std::get_if<std::string>(&each.held);
      places.push_back(name != nullptr ? std::ssize(names) : std::get<std::int64_t>(each.held));
      if (name != nullptr) names.push_back(*name);
    }
    std::vector<Axis> axes;
    auto old = x.type().axes.begin();
    for (const bool is_new : ops::axis_set(places, x.rank() + places.size()))
      axes.push_back(is_new ? Axis{1} : *old++);
    for (std::size_t i = 0; i < names.size(); ++i) axes[i].name = names[i];
    return regrouped(x, axes);
  });
}

Value squeeze(const Value& x, const AxisRefs& axis) {
  return written("squeeze", {x}, [&] {
    const Ints listed = ops::positions(x, axis);
    std::vector<Axis> kept;
    for (const std::int64_t each : ops::all_axes(x.rank())) {
      const Axis& own = x.type().axes.begin()[each];
      if (axis.given ? std::ranges::count(listed, each) == 0
                     : surely_differ(own.size, 1) || own.size.value() != 1) {
        kept.push_back(own);
      } else if (surely_differ(own.size, 1)) {
        fail("{} is not 1", ops::mention(x, each));
      }
    }
    return regrouped(x, kept);
  });
}

Value broadcast_to(const Value& x, const Dims& shape) {
  return written("broadcast_to", {x}, [&] {
    Names names = names_of(shape);
    const Value placed = ops::has_names(shape) ? ops::named(ops::arranged(x, shape), names) : x;
    if (placed.rank() > shape.size())
      fail("{} has more than {} axes", ops::mention(x), shape.size());
    for (std::int64_t axis = -std::ssize(placed.type().axes); axis < 0; ++axis) {
      const auto& [size, name] = placed.type().axes.end()[axis];
      const Size& target = shape.end()[axis].size;
      if (surely_differ(size, target) && surely_differ(size, 1))
        fail("{} cannot stretch to {}", ops::mention(placed, axis), target);
      names.end()[axis] = name;
    }
    if (placed.sizes() == shape.sizes()) return placed;
    return ops::named(make(ops::kBroadcast, {bare(placed)}, {}, shape.sizes()), names);
  });
}

}  // namespace spool

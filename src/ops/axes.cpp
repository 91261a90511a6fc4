#include "ops/axes.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "core/unknown_size.hpp"

namespace spool::ops {
namespace {

constexpr std::string_view kOperands = "\n  operands: ";

/// An attribute cannot be a list of texts, so each name has its own, called by its position.
Types infer_rename(const Infer& op) {
  Type result = op[0];
  for (std::size_t axis = 0; axis < result.rank(); ++axis) {
    const std::string key = std::to_string(axis);
    result.axes[axis].name = op.attributes.has(key) ? op.attributes.text(key) : "";
  }
  return {result};
}

Value renamed(const Value& x, const Names& names) {
  Attributes attributes;
  for (std::size_t axis = 0; axis < names.size(); ++axis) {
    if (!names[axis].empty()) attributes.set(std::to_string(axis), names[axis]);
  }
  return named_after(make(kRename, {x}, std::move(attributes)), x);
}

std::string listed_names(const Value& x) {
  Names names = names_of(x);
  const std::string advice = std::erase(names, "") > 0 ? "; name axes with `with_axes`" : "";
  return (names.empty() ? "its axes have no names" : "it has " + join(names, quote)) + advice;
}

std::size_t count_unnamed(std::span<const Axis> axes) {
  return static_cast<std::size_t>(std::ranges::count(axes, "", &Axis::name));
}

/// Whether the axes are the last of `target`, name for name. NumPy's rule then agrees with ours.
bool is_tail_of(std::span<const Axis> axes, std::span<const Axis> target) {
  return axes.size() <= target.size() &&
         std::ranges::equal(axes, target.last(axes.size()), {}, &Axis::name, &Axis::name);
}

/// For each axis of `target`, the axis of x that it meets, or -1.
Ints counterparts(const Value& x, std::span<const Axis> target) {
  const std::vector<Axis>& own = x.type().axes;
  if (count_unnamed(own) > 0 && !is_tail_of(own, target)) {
    for (const Axis& axis : target) {
      if (axis.name.empty() || find_axis(own, axis.name)) continue;
      fail(
          "it is ambiguous whether {} is the axis {}; name it with `with_axes`, or drop all names "
          "with `without_axes`",
          mention(x, *find_axis(own, "")), quote(axis.name));
    }
  }
  Ints found(target.size(), -1);
  for (std::int64_t axis = std::ssize(own); axis-- > 0;) {
    const std::string& name = own[static_cast<std::size_t>(axis)].name;
    std::size_t at = target.size();
    while (at > 0 && (target[at - 1].name != name || found[at - 1] >= 0)) --at;
    if (at == 0)
      fail("{} has no place among {}", mention(x, axis),
           Type{x.dtype(), {target.begin(), target.end()}});
    found[at - 1] = axis;
  }
  return found;
}

Value in_places(const Value& x, Ints places) {
  places.erase(places.begin(), std::ranges::find_if(places, [](auto axis) { return axis >= 0; }));
  Sizes sizes;
  for (const std::int64_t axis : places) sizes.push_back(axis < 0 ? 1 : x.size(axis));
  std::erase(places, -1);
  if (sizes.size() == places.size() && std::ranges::is_sorted(places)) return bare(x);
  return named_after(reshape(transpose(bare(x), places), sizes), x, form::kRearranged);
}

/// The axes of all the operands, each once, with size 1.
std::vector<Axis> all_axes_of(const Values& operands) {
  std::vector<Axis> axes = std::ranges::max(operands, {}, &Value::rank).type().axes;
  for (const Value& operand : operands) {
    for (const Axis& axis : operand.type().axes) {
      if (!axis.name.empty() && !find_axis(axes, axis.name)) axes.push_back(axis);
    }
  }
  for (Axis& axis : axes) axis.size = 1;
  return axes;
}

}  // namespace

const Op kRename{
    .name = "rename",
    .infer = infer_rename,
    .view = [](const Node&, const SymbolicView& from) { return std::optional(from); },
    .grad = [](const Backward& b) { return Values{b.dy()}; },
    .takes_names = true,
};

Names names_of(std::span<const Axis> axes) {
  Names names;
  for (const Axis& axis : axes) names.push_back(axis.name);
  return names;
}

bool has_names(std::span<const Axis> axes) { return count_unnamed(axes) < axes.size(); }

Value bare(const Value& x) { return x && has_names(x) ? renamed(x, {}) : x; }

Value named(const Value& x, const Names& names) {
  if (names.size() != x.rank()) fail("{} names cannot be those of {}", names.size(), mention(x));
  if (std::ranges::equal(names, x.type().axes, {}, {}, &Axis::name)) return x;
  for (const std::string& name : names) {
    if (!name.empty() && std::ranges::count(names, name) > 1)
      fail("two axes would be called {}", quote(name));
  }
  return renamed(x, names);
}

Value identity(const Value& x) { return renamed(x, names_of(x)); }

std::string mention(const Value& x) {
  return x.name().empty() ? to_string(x.type()) : quote(x.name());
}

std::string mention(const Value& x, std::int64_t axis) {
  const std::size_t at = resolve_axis(axis, x.rank());
  const auto& [size, name] = x.type().axes[at];
  return fmt::format("axis {} of {} (size {})", name.empty() ? std::to_string(at) : quote(name),
                     mention(x), size);
}

std::optional<std::int64_t> find_axis(std::span<const Axis> axes, std::string_view name) {
  const auto found = std::ranges::find(axes, name, &Axis::name);
  return found != axes.end() ? std::optional(found - axes.begin()) : std::nullopt;
}

std::int64_t position(const Value& x, const AxisRef& axis) {
  if (const auto* number = std::get_if<std::int64_t>(&axis.held))
    return static_cast<std::int64_t>(resolve_axis(*number, x.rank()));
  const auto& name = std::get<std::string>(axis.held);
  const std::optional<std::int64_t> found = find_axis(x.type().axes, name);
  if (!found || name.empty())
    fail("{} has no axis {}; {}", mention(x), quote(name), listed_names(x));
  return *found;
}

Ints positions(const Value& x, const AxisRefs& axes) {
  Ints found;
  for (std::size_t i = 0; i < (axes.given ? axes.given->size() : x.rank()); ++i) {
    const std::int64_t at = position(x, axes.given ? (*axes.given)[i] : i);
    if (std::ranges::count(found, at) > 0) fail("{} is listed twice", mention(x, at));
    found.push_back(at);
  }
  return found;
}

Sizes per_axis(const Value& x, const PerAxis& given, Sizes fallback) {
  if (!has_names(given) && !given.empty()) {
    if (given.size() != x.rank())
      fail("it needs a number for each of the {} axes, not {}", x.rank(), given.size());
    return given.sizes();
  }
  const Ints axes = positions(x, names_of(given));
  for (std::size_t i = 0; i < axes.size(); ++i)
    fallback[static_cast<std::size_t>(axes[i])] = given[i].size;
  return fallback;
}

void expect_equal(const Value& a, std::int64_t a_axis, const Value& b, std::int64_t b_axis) {
  if (surely_differ(a.size(a_axis), b.size(b_axis)))
    fail("{} must equal {}", mention(a, a_axis), mention(b, b_axis));
}

Met meet(const Values& operands) {
  Met met{{}, all_axes_of(operands)};
  // For each axis, the operand that has given it its size so far, and that operand's own axis.
  std::vector<std::pair<const Value*, std::int64_t>> sized(met.axes.size());
  for (const Value& operand : operands) {
    const Ints places = counterparts(operand, met.axes);
    for (std::size_t axis = 0; axis < places.size(); ++axis) {
      if (places[axis] < 0) continue;
      const Size& own = operand.size(places[axis]);
      Size& size = met.axes[axis].size;
      if (surely_differ(own, 1) && surely_differ(size, 1))
        expect_equal(*sized[axis].first, sized[axis].second, operand, places[axis]);
      const Size both = broadcast(size, own);
      if (std::exchange(size, both) != both) sized[axis] = {&operand, places[axis]};
    }
    met.values.push_back(in_places(operand, places));
  }
  return met;
}

Value arranged(const Value& x, std::span<const Axis> target) {
  const Value placed = in_places(x, counterparts(x, target));
  Sizes sizes = placed.sizes();
  sizes.insert(sizes.begin(), target.size() - sizes.size(), 1);
  return named_after(reshape(placed, sizes), x, form::kRearranged);
}

void refuse(std::string_view operation, const std::vector<Operand>& operands) {
  try {
    throw;
  } catch (const UnknownSize&) {
    throw;  // Whoever traces may know the size, and try again.
  } catch (const Error& error) {
    const std::string header = describe(operation, SourceScope::current()) + ": ";
    std::string why = error.what();
    if (!why.starts_with(header)) why = header + why;
    why = why.substr(0, why.find(kOperands));
    std::string_view separator = kOperands;
    for (const Operand& operand : operands) {
      const Value* value = operand.value();
      if (value == nullptr || !*value) continue;
      why += fmt::format("{}{}{}{}", std::exchange(separator, ", "), printable(value->name()),
                         value->name().empty() ? "" : " ", value->type());
    }
    rethrow_as(why);
  }
}

}  // namespace spool::ops

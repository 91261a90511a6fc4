#include "ops/indexing.hpp"

#include "core/text.hpp"
#include "graph/trace.hpp"
#include "ops/create.hpp"
#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace spool::ops {
namespace {

/// x with its first axes merged into one, and positions on that one.
struct Flattened {
  Value table;
  Value positions;
};

/// `coordinates` has a value for each of the first axes of x. They broadcast to `sizes`.
Flattened flattened(const Value& x, const Values& coordinates, const Sizes& sizes) {
  Sizes table = x.sizes();
  Value positions;
  Size stride = 1;
  for (auto coordinate = coordinates.size(); coordinate-- > 0;) {
    const Value offset = coordinates[coordinate] * to_value(stride);
    positions = positions ? positions + offset : offset;
    stride = stride * table[coordinate];
  }
  table.erase(table.begin(), table.begin() + std::ssize(coordinates));
  table.insert(table.begin(), stride);
  return {named_after(reshape(x, table), x, form::kRearranged),
          broadcast_to(positions ? positions : scalar(DType::kI64, 0), sizes)};
}

Flattened at(std::string_view operation, Value x, const Value& indices, std::int64_t batch_axes) {
  SourceScope::check(operation, [&] {
    if (batch_axes < 0 || batch_axes >= static_cast<std::int64_t>(indices.rank()) ||
        !indices.size(-1).is_constant() ||
        indices.size(-1).value() > static_cast<std::int64_t>(x.rank()) - batch_axes) {
      fail("{} cannot hold coordinates in {} after {} batch axes", indices.type(), x.type(),
           batch_axes);
    }
  });
  Sizes sizes = indices.sizes();
  sizes.pop_back();
  Values coordinates;
  for (std::int64_t axis = 0; axis < batch_axes; ++axis) {
    x = require(x, {indices.size(axis), x.size(axis),
                    fmt::format("the indices and the tensor differ on batch axis {}", axis)});
    coordinates.push_back(positions_along(sizes, axis));
  }
  for (std::int64_t i = 0; i < indices.size(-1).value(); ++i) {
    coordinates.push_back(
        checked_indices(squeeze(narrow(indices, -1, i, 1), {-1}), x.size(batch_axes + i)));
  }
  return flattened(x, coordinates, sizes);
}

Attributes along(std::string_view operation, const Value& x, std::int64_t axis) {
  return {{"axis", SourceScope::check(operation, [&] { return position(x, axis); })}};
}

Attributes by_element(std::string_view operation, const Value& x, std::int64_t axis) {
  return along(operation, x, axis).with("elements", std::int64_t{1});
}

Values grad_of_gather(const Backward& b) {
  return {make(kScatter, {zeros_like(b.input(0)), b.input(1), b.dy()},
               b.node.attributes.with("fold", std::string("sum"))),
          {}};
}

/// As in PyTorch, each of the updates that replace one another gets the whole gradient, and those
/// that tie for an extreme share it.
Values grad_of_scatter(const Backward& b) {
  const Value& x = b.input(0);
  const Value& updates = b.input(2);
  Attributes addressing;
  for (const auto& [name, data] : b.node.attributes.all()) {
    if (name != "fold") addressing.set(name, data);
  }
  const auto read = [&](const Value& table) {
    return make(kGather, {table, b.input(1)}, addressing);
  };
  const auto count = [&](const Value& in_x, const Value& in_updates) {
    return make(kScatter, {cast(in_x, DType::kI32), b.input(1), cast(in_updates, DType::kI32)},
                addressing.with("fold", std::string("sum")));
  };

  const std::string& fold = b.node.attributes.text("fold");
  if (fold == "sum") return {b.dy(), {}, read(b.dy())};
  if (fold == "replace")
    return {remake(b.node, {b.dy(), b.input(1), zeros_like(updates)}), {}, read(b.dy())};
  if (fold == "product") {
    // The product of a factor's fellows, which is 0 if any of them is.
    const auto or_one = [](const Value& factor) { return where(equal(factor, 0), 1, factor); };
    const auto share = [&](const Value& factor, const Value& all, const Value& zero_count) {
      const Value is_alone = equal(zero_count, cast(equal(factor, 0), DType::kI32));
      return where(is_alone, all / or_one(factor), 0);
    };
    const Value all = b.dy() * remake(b.node, {or_one(x), b.input(1), or_one(updates)});
    const Value zero_count = count(equal(x, 0), equal(updates, 0));
    return {share(x, all, zero_count), {}, share(updates, read(all), read(zero_count))};
  }
  const Value x_wins = equal(x, b.output());
  const Value update_wins = equal(updates, read(b.output()));
  const Value share = b.dy() / cast(count(x_wins, update_wins), x.dtype());
  return {where(x_wins, share, 0), {}, where(update_wins, read(share), 0)};
}

}  // namespace

const Op kGather{.name = "gather", .primitive = &primitives::kGather, .grad = grad_of_gather};
const Op kScatter{.name = "scatter", .primitive = &primitives::kScatter, .grad = grad_of_scatter};

Value checked_indices(const Value& indices, const Size& size) {
  const Value wide = cast(indices, DType::kI64);
  return where(less(wide, 0), wide + size, wide) + zeros_if_in_range(indices, size);
}

Value take_along(const Value& x, const Value& indices, std::int64_t axis) {
  return make(kGather, {x, indices}, by_element("take_along", x, axis));
}

Value take_at(const Value& x, const Value& indices, std::int64_t batch_axes) {
  const Flattened where = at("take_at", x, indices, batch_axes);
  return take(where.table, where.positions, 0);
}

Value put(const Value& x, const Value& indices, const Value& updates, std::int64_t axis,
          const std::string& fold) {
  return make(kScatter, {x, indices, updates}, along("scatter", x, axis).with("fold", fold));
}

Value put_along(const Value& x, const Value& indices, const Value& updates, std::int64_t axis,
                const std::string& fold) {
  return make(kScatter, {x, indices, updates}, by_element("put_along", x, axis).with("fold", fold));
}

Value put_at(const Value& x, const Value& indices, const Value& updates, const std::string& fold) {
  const Flattened where = at("put_at", x, indices, 0);
  return reshape(put(where.table, where.positions, updates, 0, fold), x.sizes());
}

Value true_positions(const Value& mask) {
  const Size all = product(mask.sizes());
  const Value flat = cast(reshape(mask, {all}), DType::kBool);
  const Value ones = cast(flat, DType::kI64);
  const Size count = Trace::measure(sum(ones));
  // The false elements all go to one more place at the end.
  const Value places = where(flat, cumulate(ones, 0), 0) - 1;
  const Value room = full(Type::with_sizes(DType::kI64, {count + 1}), 0);
  return narrow(put(room, places, indices_up_to(all), 0), 0, 0, count);
}

Values coordinates(const Value& positions, const Sizes& sizes) {
  Values columns(sizes.size(), positions);
  for (std::size_t axis = sizes.size() - 1; axis > 0; --axis) {
    columns[axis] = fmod(columns[0], sizes[axis]);
    columns[0] = div_truncating(columns[0], sizes[axis]);
  }
  return columns;
}

Value as_indices(const Value& indices) {
  const DType dtype = indices.dtype();
  if (dtype == DType::kI32 || dtype == DType::kI64) return indices;
  if (!is_integer(dtype)) fail("{} must hold integers to be an index", mention(indices));
  const DType wider = byte_size(dtype) < 4 ? DType::kI32 : DType::kI64;
  return named_after(cast(indices, wider, Rounding::kDefault, true), indices, form::kCast);
}

Value as_elements(const Operand& operand, const Value& x) {
  Value value = beside(as_value(operand, x.dtype()), x);
  if (value.dtype() != x.dtype())
    fail("{} must hold {}, as {} does", mention(value), x.dtype(), mention(x));
  return value;
}

Value zeros_if_in_range(const Value& indices, const Size& size, bool from_end) {
  Attributes attributes{{"axis", std::int64_t{0}}, {"elements", std::int64_t{1}}};
  if (!from_end) attributes.set("negative", std::string("refuse"));
  // A table for single elements is read by its strides, so this one takes no memory.
  Sizes table = indices.rank() > 0 ? indices.sizes() : Sizes{1};
  const Value list = reshape(indices, table);
  table[0] = size;
  return reshape(make(kGather, {zeros(table, DType::kI64), list}, attributes), indices.sizes());
}

Value aligned(const Value& x, std::span<const Axis> target) {
  return named_after(named(arranged(x, target), names_of(target)), x, form::kRearranged);
}

Value aligned_along(const Value& x, const Value& model, std::int64_t axis) {
  if (x.rank() != model.rank()) fail("{} must have as many axes as {}", mention(x), mention(model));
  std::vector<Axis> target = model.type().axes;
  std::string& free = target[static_cast<std::size_t>(axis)].name;
  free.clear();
  for (const Axis& own : x.type().axes) {
    if (free.empty() && !find_axis(target, own.name)) free = own.name;
  }
  return aligned(x, target);
}

Value stretched(const Value& x, const std::vector<Axis>& axes, std::string_view whole) {
  const Value placed = aligned(x, axes);
  const Type type{x.dtype(), axes};
  for (const std::int64_t axis : all_axes(axes.size())) {
    if (surely_differ(placed.size(axis), 1) && surely_differ(placed.size(axis), type.size(axis)))
      fail("{} must be 1, or {} as in {}", mention(placed, axis), type.size(axis), whole);
  }
  return broadcast_to(bare(placed), type.sizes());
}

}  // namespace spool::ops

#include "ops/indexing.hpp"

#include "graph/trace.hpp"
#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace spool::ops {
namespace {

std::int64_t from_front(std::string_view operation, const Value& x, std::int64_t axis) {
  return static_cast<std::int64_t>(
      SourceScope::check(operation, [&] { return resolve_axis(axis, x.rank()); }));
}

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
  return {reshape(x, table).named(x.name()),
          broadcast_to(positions ? positions : scalar(DType::kI64, 0), sizes)};
}

/// The positions along one axis, which broadcast to `sizes`.
Value own_positions(const Sizes& sizes, std::int64_t axis) {
  Sizes alone(sizes.size() - static_cast<std::size_t>(axis), 1);
  alone[0] = sizes[static_cast<std::size_t>(axis)];
  return iota(Type::with_sizes(DType::kI64, alone), 0);
}

Flattened along(std::string_view operation, Value x, const Value& indices, std::int64_t axis) {
  const std::int64_t indexed = from_front(operation, x, axis);
  SourceScope::check(operation, [&] {
    if (indices.rank() != x.rank()) fail("{} cannot index {}", indices.type(), x.type());
  });
  Values coordinates;
  for (const std::int64_t each : all_axes(x.rank())) {
    if (each == indexed) {
      coordinates.push_back(checked_indices(indices, x.size(each)));
      continue;
    }
    x = require(x, {max(indices.size(each), x.size(each)), x.size(each),
                    fmt::format("the indices are longer than the tensor on axis {}", each)});
    coordinates.push_back(own_positions(indices.sizes(), each));
  }
  return flattened(x, coordinates, indices.sizes());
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
    coordinates.push_back(own_positions(sizes, axis));
  }
  for (std::int64_t i = 0; i < indices.size(-1).value(); ++i) {
    coordinates.push_back(
        checked_indices(squeeze(slice(indices, -1, i, 1), {-1}), x.size(batch_axes + i)));
  }
  return flattened(x, coordinates, sizes);
}

Value put(const Value& x, const Flattened& where, const Value& updates, const std::string& fold) {
  return reshape(scatter(where.table, where.positions, updates, 0, fold), x.sizes());
}

Values grad_of_cumulate(const Backward& b) {
  const std::string& fold = b.node.attributes.text("fold");
  if (fold != "sum") fail("a running {} has no gradient", fold);
  const std::int64_t axis = b.node.attributes.integer("axis");
  return {reverse(cumulate(reverse(b.dy(), axis), axis), axis)};
}

const Op kCumulate{.name = "cumulate",
                   .primitive = &primitives::kCumulate,
                   .grad = grad_of_cumulate,
                   .transposed = remake_along_axis};
const Op kSort{.name = "sort", .primitive = &primitives::kSort};
const Op kSuppress{.name = "suppress", .primitive = &primitives::kSuppress};

Value first_or_last(const Value& x, std::int64_t axis, bool descending, bool last) {
  const Value first = argsort(last ? reverse(x, axis) : x, axis, 1, descending);
  return last ? to_value(x.size(axis) - 1) - first : first;
}

}  // namespace

Value checked_indices(const Value& indices, const Size& size) {
  return gather(arange(size), indices);
}

Value take_along(const Value& x, const Value& indices, std::int64_t axis) {
  const Flattened where = along("take_along", x, indices, axis);
  return gather(where.table, where.positions);
}

Value take_at(const Value& x, const Value& indices, std::int64_t batch_axes) {
  const Flattened where = at("take_at", x, indices, batch_axes);
  return gather(where.table, where.positions);
}

Value scatter(const Value& x, const Value& indices, const Value& updates, std::int64_t axis,
              const std::string& fold) {
  return make(kScatter, {x, indices, updates},
              {{"axis", from_front("scatter", x, axis)}, {"fold", fold}});
}

Value put_along(const Value& x, const Value& indices, const Value& updates, std::int64_t axis,
                const std::string& fold) {
  return put(x, along("put_along", x, indices, axis), updates, fold);
}

Value put_at(const Value& x, const Value& indices, const Value& updates, const std::string& fold) {
  return put(x, at("put_at", x, indices, 0), updates, fold);
}

Value cumulate(const Value& x, std::int64_t axis, const std::string& fold) {
  const Attributes attributes{{"axis", from_front("cumulate", x, axis)}, {"fold", fold}};
  return cast(make(kCumulate, {widened(x)}, attributes), x.dtype());
}

Value argsort(const Value& x, std::int64_t axis, const Size& count, bool descending) {
  const Value rows = move_axis(widened(x), from_front("sort", x, axis), -1).named(x.name());
  return move_axis(make(kSort, {rows}, {{"descending", std::int64_t{descending ? 1 : 0}}}, {count}),
                   -1, axis);
}

Value argmax(const Value& x, std::int64_t axis, bool last) {
  return first_or_last(x, from_front("argmax", x, axis), true, last);
}

Value argmin(const Value& x, std::int64_t axis, bool last) {
  const std::int64_t resolved = from_front("argmin", x, axis);
  return is_float(x.dtype()) ? first_or_last(-widened(x), resolved, true, last)
                             : first_or_last(x, resolved, false, last);
}

Value true_positions(const Value& mask) {
  const Size all = product(mask.sizes());
  const Value flat = cast(reshape(mask, {all}), DType::kBool);
  const Value ones = cast(flat, DType::kI64);
  const Size count = Trace::measure(sum(ones));
  // The false elements all go to one more place at the end.
  const Value places = where(flat, cumulate(ones, 0), 0) - 1;
  const Value room = full(Type::with_sizes(DType::kI64, {count + 1}), 0);
  return slice(scatter(room, places, arange(all), 0), 0, 0, count);
}

Value coordinates(const Value& positions, const Sizes& sizes) {
  if (sizes.empty()) return full(Type::with_sizes(DType::kI64, {positions.size(0), 0}), 0);
  Values columns(sizes.size());
  Value rest = expand_dims(positions, {1});
  for (std::size_t axis = sizes.size() - 1; axis > 0; --axis) {
    columns[axis] = rem(rest, to_value(sizes[axis]));
    rest = div_truncating(rest, to_value(sizes[axis]));
  }
  columns[0] = rest;
  return concatenate(columns, 1);
}

Value suppress(const Value& boxes, const Value& candidates, const Value& threshold,
               const Size& most) {
  return make(kSuppress, {boxes, candidates, cast(threshold, boxes.dtype())}, {}, {most});
}

}  // namespace spool::ops

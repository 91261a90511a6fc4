// Reading and writing slices by index.
#include "primitives/gather.hpp"

#include "primitives/map.hpp"

namespace spool::primitives {
namespace {

/// `table`'s axes, with those of `indices` in the place of `axis`.
std::vector<Axis> gathered_axes(const Type& table, const Type& indices, std::size_t axis) {
  std::vector<Axis> axes = table.axes;
  const auto place = axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(axis));
  axes.insert(place, indices.axes.begin(), indices.axes.end());
  return axes;
}

/// Calls `visit(position in the table, position among the gathered elements)`, in row-major order
/// of the latter. Checks every index, even if nothing is gathered.
template <class Visit>
void for_each_gathered(const Launch& launch, const Shape& gathered, Visit visit) {
  const auto axis = static_cast<std::size_t>(launch.attributes.integer("axis"));
  const TensorRef& indices = launch.inputs[1];
  const auto index_at = [&](const Shape& position) {
    return checked_index(indices.get(position).integer(), launch.inputs[0].size(axis));
  };
  for_each_position(indices.shape(), index_at);
  for_each_position(gathered, [&](const Shape& position) {
    const std::size_t after = axis + indices.rank();
    Shape place = part(position, 0, axis);
    place.push_back(index_at(part(position, axis, after)));
    visit(append(place, part(position, after, position.size())), position);
  });
}

Types infer_gather(const Infer& op) {
  op.expect_inputs(2);
  op.expect_arguments(0);
  op.expect_indices(1);
  return {{op[0].dtype, gathered_axes(op[0], op[1], op.axis())}};
}

void run_gather(const Launch& launch) {
  const TensorRef& result = launch.results[0];
  for_each_gathered(launch, result.shape(), [&](const Shape& place, const Shape& position) {
    result.set(position, launch.inputs[0].get(place));
  });
}

/// (table, indices, updates): the table, with each update folded in turn into the place that
/// `gather` would read it from.
Types infer_scatter(const Infer& op) {
  op.expect_inputs(3);
  op.expect_arguments(0);
  op.expect_indices(1);
  op.expect_dtype(2, op[0].dtype);
  op.expect_sizes(2, gathered_axes(op[0], op[1], op.axis()));
  scatter_op(op.attributes);
  return {op[0]};
}

void run_scatter(const Launch& launch) {
  const TensorRef& updates = launch.inputs[2];
  const TensorRef& result = launch.results[0];
  const std::optional<ScalarOp> op = scatter_op(launch.attributes);
  kCopy.reference(launch);
  for_each_gathered(launch, updates.shape(), [&](const Shape& place, const Shape& position) {
    const Scalar update = updates.get(position);
    result.set(place, op ? evaluate(*op, result.dtype, result.dtype, result.get(place), update, {})
                         : update);
  });
}

}  // namespace

const Primitive kGather{"gather", "axis", infer_gather, run_gather};
const Primitive kScatter{"scatter", "axis fold", infer_scatter, run_scatter};

std::optional<ScalarOp> scatter_op(const Attributes& attributes) {
  if (attributes.text("fold") == "replace") return std::nullopt;
  return scalar_op(fold_of(attributes));
}

}  // namespace spool::primitives

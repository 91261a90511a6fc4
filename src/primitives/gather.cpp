// Reading slices by index, and its gradient.
#include "primitives/gather.hpp"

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

/// (table, indices, updates): the table, plus each update at the place `gather` would read it from.
Types infer_scatter_add(const Infer& op) {
  op.expect_inputs(3);
  op.expect_arguments(0);
  op.expect_indices(1);
  op.expect_floats(1);
  op.expect_dtype(2, op[0].dtype);
  op.expect_sizes(2, gathered_axes(op[0], op[1], op.axis()));
  return {op[0]};
}

void run_scatter_add(const Launch& launch) {
  const TensorRef& updates = launch.inputs[2];
  const TensorRef& result = launch.results[0];
  kCopy.reference(launch);
  for_each_gathered(launch, updates.shape(), [&](const Shape& place, const Shape& position) {
    result.set_real(place, result.real(place) + updates.real(position));
  });
}

}  // namespace

const Primitive kGather{"gather", "axis", infer_gather, run_gather};
const Primitive kScatterAdd{"scatter_add", "axis", infer_scatter_add, run_scatter_add};

}  // namespace spool::primitives

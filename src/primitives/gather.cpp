// Reading and writing by index.
#include "primitives/gather.hpp"

#include "core/text.hpp"
#include "primitives/map.hpp"

namespace spool::primitives {
namespace {

/// The table's axes, with those of the indices in the place of "axis". With "elements" they are
/// just those of the indices, which are no longer than the table on any other axis.
std::vector<Axis> gathered_axes(const Infer& op) {
  op.expect_arguments(0);
  op.expect_indices(1);
  negative_of(op.attributes);
  const auto axis = static_cast<std::int64_t>(op.axis());
  if (!op.attributes.flag("elements")) {
    std::vector<Axis> axes = op[0].axes;
    axes.insert(axes.erase(axes.begin() + axis), op[1].axes.begin(), op[1].axes.end());
    return axes;
  }
  op.expect_rank(1, op[0].rank());
  for (std::int64_t other = 0; other < std::ssize(op[0].axes); ++other) {
    if (other != axis && surely_less(op[0].size(other), op[1].size(other)))
      fail("{} must not be longer than {}", op.describe({1, other}), op.describe({0, other}));
  }
  return op[1].axes;
}

/// Calls `visit(position in the table, position among the gathered elements)`, in row-major order
/// of the latter, for all that are not skipped. Checks every index, even if nothing is gathered.
template <class Visit>
void for_each_gathered(const Launch& launch, const Shape& gathered, Visit visit) {
  const auto axis = static_cast<std::size_t>(launch.attributes.integer("axis"));
  const bool by_element = launch.attributes.flag("elements");
  const TensorRef& indices = launch.inputs[1];
  const IndexRule rule{launch.inputs[0].size(axis), negative_of(launch.attributes)};
  const auto index_at = [&](const Shape& position) {
    const std::int64_t index = indices.get(position).integer();
    if (!rule.allows(index)) rule.refuse(index, position);
    return rule.position(index);
  };
  for_each_position(indices.shape(), index_at);
  for_each_position(gathered, [&](const Shape& position) {
    const std::size_t after = axis + (by_element ? 1 : indices.rank());
    Shape place = part(position, 0, axis);
    place.push_back(index_at(by_element ? position : part(position, axis, after)));
    if (place.back() >= 0) visit(append(place, part(position, after, position.size())), position);
  });
}

Types infer_gather(const Infer& op) {
  op.expect_inputs(2);
  return {{op[0].dtype, gathered_axes(op)}};
}

void run_gather(const Launch& launch) {
  const TensorRef& result = launch.results[0];
  if (negative_of(launch.attributes) == Negative::kSkipped)
    for_each_position(result.shape(), [&](const Shape& position) { result.set(position, {}); });
  for_each_gathered(launch, result.shape(), [&](const Shape& place, const Shape& position) {
    result.set(position, launch.inputs[0].get(place));
  });
}

/// (table, indices, updates): the table, with each update folded in turn into the place that
/// `gather` would read it from.
Types infer_scatter(const Infer& op) {
  op.expect_inputs(3);
  op.expect_dtype(2, op[0].dtype);
  op.expect_sizes(2, gathered_axes(op));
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

const Primitive kGather{"gather", "axis elements negative", infer_gather, run_gather};
const Primitive kScatter{"scatter", "axis elements fold negative", infer_scatter, run_scatter};

Negative negative_of(const Attributes& attributes) {
  if (!attributes.has("negative")) return Negative::kFromEnd;
  const std::string& text = attributes.text("negative");
  if (text != "refuse" && text != "skip") fail("it cannot {} a negative index", quote(text));
  return text == "skip" ? Negative::kSkipped : Negative::kRefused;
}

void IndexRule::refuse(std::int64_t index, const Shape& where) const {
  fail("index {} is out of range for an axis of size {}{}", index, size,
       where.empty() ? "" : fmt::format(", at position {}", where));
}

std::optional<ScalarOp> scatter_op(const Attributes& attributes) {
  if (attributes.text("fold") == "replace") return std::nullopt;
  return scalar_op(fold_of(attributes));
}

}  // namespace spool::primitives

#include "primitives/reach.hpp"

#include "primitives/gather.hpp"
#include "primitives/matmul.hpp"

namespace spool::primitives {
namespace {

std::size_t axis_of(const Kernel& kernel) {
  return static_cast<std::size_t>(kernel.attributes.integer("axis"));
}

std::optional<Shape> in_part(std::span<const TensorRef> parts, std::size_t input, std::size_t axis,
                             Shape position) {
  for (const TensorRef& earlier : parts.first(input)) position[axis] -= earlier.size(axis);
  if (position[axis] < 0 || position[axis] >= parts[input].size(axis)) return std::nullopt;
  return position;
}

std::optional<Shape> in_padded(const Shape& sizes, std::span<const std::int64_t> before,
                               const Ints& steps, Shape position) {
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    const std::int64_t past = position[axis] - before[axis];
    position[axis] = past / steps[axis];
    if (past < 0 || past % steps[axis] != 0 || position[axis] >= sizes[axis]) return std::nullopt;
  }
  return position;
}

std::optional<Shape> in_table(const Kernel& kernel, const TensorRef& table,
                              const TensorRef& indices, const Shape& position) {
  const std::size_t axis = axis_of(kernel);
  const bool by_element = kernel.attributes.flag("elements");
  const std::size_t after = axis + (by_element ? 1 : indices.rank());
  const IndexRule rule{table.size(axis), negative_of(kernel.attributes)};
  Shape place = part(position, 0, axis);
  place.push_back(
      rule.position(indices.get(by_element ? position : part(position, axis, after)).integer()));
  if (place.back() < 0) return std::nullopt;
  return append(place, part(position, after, position.size()));
}

/// The weights of one column, or of one output channel.
Shape in_column(const Kernel& kernel, std::size_t rank, std::int64_t column) {
  const Shape all = Shape::filled(rank, kAnywhere);
  if (!kernel.attributes.has("packed")) return with_last(all, column);
  return with(with_last(all, column % kPanel), 0, column / kPanel);
}

Shape in_attention(std::span<const TensorRef> inputs, std::size_t input, const Shape& at) {
  const std::int64_t shared_head = at[2] / (inputs[0].size(2) / inputs[1].size(2));
  if (input == 0) return with_last(at, kAnywhere);
  if (input == 3) return before_broadcast(inputs[3].shape(), {at[0], at[2], at[1], kAnywhere});
  return {at[0], kAnywhere, shared_head, input == 1 ? kAnywhere : at[3]};
}

/// Of (q, k, v, dy, bias). A query's gradient depends on what its result does, and a key's on all
/// the queries that it serves.
std::optional<Shape> in_attention_grad(std::span<const TensorRef> inputs, std::size_t input,
                                       std::size_t result, const Shape& at) {
  if (result == 2 && input == 2) return std::nullopt;
  const std::int64_t heads_each = inputs[0].size(2) / inputs[1].size(2);
  if (input == 1 || input == 2)
    return Shape{at[0], kAnywhere, result == 0 ? at[2] / heads_each : at[2], kAnywhere};
  const std::int64_t query = result == 0 ? at[1] : kAnywhere;
  const std::int64_t head = result == 0 || heads_each == 1 ? at[2] : kAnywhere;
  if (input == 4) return before_broadcast(inputs[4].shape(), {at[0], head, query, kAnywhere});
  return Shape{at[0], query, head, result == 2 && input == 3 ? at[3] : kAnywhere};
}

/// Of (x, scale, dy, residual), where `all` covers the input.
std::optional<Shape> in_normalize_grad(const Shape& all, std::size_t input, std::size_t result,
                                       const Shape& at) {
  if (result == 0) return input == 1 ? all : input == 3 ? at : with_last(at, kAnywhere);
  if (input == 2) return with_last(all, at[0]);
  return result == 1 && input == 0 ? std::optional(all) : std::nullopt;
}

}  // namespace

std::optional<Shape> reach(const Kernel& kernel, std::span<const TensorRef> inputs,
                           std::span<const std::int64_t> arguments, std::size_t input,
                           std::size_t result, const Shape& position) {
  const auto is = [&](const Primitive& primitive) { return kernel.primitive == &primitive; };
  const Shape& sizes = inputs[input].shape();
  const Shape all = Shape::filled(sizes.size(), kAnywhere);
  const bool is_first = input == 0;

  if (is(kConcat)) return in_part(inputs, input, axis_of(kernel), position);
  if (is(kPad)) return in_padded(sizes, arguments, kernel.attributes.integers("steps"), position);
  if (is(kGather) && is_first) return in_table(kernel, inputs[0], inputs[1], position);
  if (is(kAttention)) return in_attention(inputs, input, position);
  if (is(kAttentionGrad)) return in_attention_grad(inputs, input, result, position);
  if (is(kNormalizeGrad)) return in_normalize_grad(all, input, result, position);
  if (is(kCrossEntropyGrad)) return part(with_last(position, kAnywhere), 0, sizes.size());
  if (is(kCumulate)) return with(position, axis_of(kernel), kAnywhere);
  if (is(kCrossEntropy) && is_first) return append(position, Shape{kAnywhere});
  if (depth_axes(kernel.attributes) > 1) return all;
  if (is_first && (is(kMatmul) || is(kMatmulBlocks) || is(kSoftmax) || is(kNormalize)))
    return before_broadcast(sizes, with_last(position, kAnywhere));
  if (is(kMatmul) && input == 1 && !kernel.attributes.has("packed"))
    return before_broadcast(sizes, with(position, position.size() - 2, kAnywhere));
  if ((is(kMatmul) || is(kConv)) && input == 1)
    return in_column(kernel, sizes.size(), position.back());
  if (is(kConv) && is_first) return with(all, 0, position[0]);
  if (is(kPool) || is(kPoolGrad)) return with(with_last(all, position.back()), 0, position[0]);
  if (is(kCopy) || is(kMap) || is(kNormalize) || is(kAdam) || (is(kScatter) && is_first))
    return before_broadcast(sizes, position);
  return all;
}

bool only_moves(const Kernel& kernel) {
  const Primitive* primitive = kernel.primitive;
  if (primitive == &kScatter) return !scatter_op(kernel.attributes);
  if (primitive == &kCopy) return !kernel.attributes.has("as");
  return primitive == &kConcat || primitive == &kPad || primitive == &kGather;
}

Shape before_broadcast(const Shape& sizes, const Shape& position) {
  Shape own = part(position, position.size() - sizes.size(), position.size());
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 1) own[axis] = 0;
  }
  return own;
}

}  // namespace spool::primitives

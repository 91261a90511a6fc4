#include <algorithm>

#include "compiler/passes.hpp"
#include "ops/movement.hpp"
#include "ops/operands.hpp"
#include "ops/views.hpp"

namespace spool::passes {
namespace {

/// The transposed input whose layout the node should keep: one that is as large as any.
const Node* leading_transpose(const Node& node) {
  for (const Value& input : node.inputs) {
    const bool is_broadcast =
        ops::is_elementwise(*node.op) && input.sizes() != node.types[0].sizes();
    if (input.node().is(ops::kTranspose) && !input.node().is_constant && !is_broadcast)
      return &input.node();
  }
  return nullptr;
}

/// A reshape of a transposition as a transposition of a reshape, if the axes that it merges are
/// neighbours before the transposition too.
Value reshaped_first(const Node& transposition, const Sizes& sizes) {
  const Sizes from = transposition.types[0].sizes();
  // One that only splits axes is free where it is, unless it would cancel another.
  if (sizes.size() >= from.size() && !transposition.inputs[0].node().is(ops::kReshape)) return {};
  const Ints& order = transposition.attributes.integers("order");
  // The axes of `sizes` that replace each run of axes, by where the run starts in the input.
  std::map<std::int64_t, Ints> runs;
  std::size_t made = 0;
  for (std::size_t first = 0, last = 0; last < from.size(); ++last) {
    if (last > first && order[last] != order[last - 1] + 1) return {};
    const Size count = product(std::span(from).subspan(first, last + 1 - first));
    std::size_t end = last + 1 == from.size() ? sizes.size() : made;
    while (end <= sizes.size() && product(std::span(sizes).subspan(made, end - made)) != count)
      ++end;
    if (end > sizes.size()) continue;
    for (; made < end; ++made) runs[order[first]].push_back(static_cast<std::int64_t>(made));
    first = last + 1;
    if (first < from.size()) continue;

    Ints placed;
    for (const auto& [start, axes] : runs) placed.insert(placed.end(), axes.begin(), axes.end());
    return transpose(reshape(transposition.inputs[0], ops::permuted<Size>(sizes, placed)),
                     ops::inverse(placed));
  }
  return {};
}

/// A shuffle splits axes, transposes the parts and merges them again, which takes a copy. If it
/// began with a transposition, the copy may as well keep the layout from before that.
Value shuffled_in_layout(const Value& parts, const Sizes& sizes) {
  const Node& split = parts.node().inputs[0].node();
  if (!split.is(ops::kReshape)) return {};
  const Node* layout = leading_transpose(split);
  if (layout == nullptr || layout->types[0].rank() != sizes.size()) return {};

  const Sizes from = parts.sizes();
  std::vector<Ints> merged;  // The parts of each axis of the result.
  std::size_t next = 0;
  for (const Size& size : sizes) {
    Ints& axes = merged.emplace_back();
    Size count = 1;
    for (; next < from.size() && (axes.empty() || count != size); ++next) {
      axes.push_back(static_cast<std::int64_t>(next));
      count = count * from[next];
    }
    if (count != size) return {};
  }
  if (next < from.size()) return {};

  const Ints& order = layout->attributes.integers("order");
  Ints placed;
  for (const Ints& axes : ops::permuted<Ints>(merged, ops::inverse(order)))
    placed.insert(placed.end(), axes.begin(), axes.end());
  return transpose(
      reshape(transpose(parts, placed), ops::permuted<Size>(sizes, ops::inverse(order))), order);
}

/// A gather by a list keeps the axes of its table, and the list is not transposed with them.
Value sink_through_gather(const Node& node) {
  const Node& table = node.inputs[0].node();
  if (!table.is(ops::kTranspose) || table.is_constant || node.inputs[1].rank() != 1) return {};
  const Ints& order = table.attributes.integers("order");
  return transpose(ops::remake_along_axis(node, {table.inputs[0], node.inputs[1]}, order), order);
}

/// Whether the node stores what a gather or a loop reads. It had better do the transposing once
/// than leave it to each gather and each iteration.
bool stores_table(const Node& node, const Readers& readers) {
  return node.op->primitive != nullptr &&
         std::ranges::any_of(readers.of(node.result()), [](const Node* reader) {
           return reader != nullptr && (!reader->bodies.empty() ||
                                        (reader->is(ops::kGather) && reader->inputs[1].rank() > 1));
         });
}

}  // namespace

Graph sink_transposes(const Graph& graph) {
  const Readers readers(graph);
  return Rewriter().run(graph, [&](const Node& old, const Rewriter& now) -> Replacement {
    if (old.op->transposed == nullptr && old.op->view == nullptr && !old.is(ops::kGather))
      return {};
    const Value rebuilt = now.rebuilt(old);
    const Node& node = rebuilt.node();
    if (node.is(ops::kTranspose)) {
      // It may yet cancel, and its name would go with it.
      const Ints& order = node.attributes.integers("order");
      named_after(node.inputs[0], old.result(), form::transposed(ops::inverse(order)));
      return transpose(node.inputs[0], order);
    }
    if (node.is(ops::kReshape) && leading_transpose(node) != nullptr) {
      const Value sunk = reshaped_first(node.inputs[0].node(), node.arguments);
      return sunk ? sunk : shuffled_in_layout(node.inputs[0], node.arguments);
    }
    if (node.is(ops::kGather)) return sink_through_gather(node);
    if (node.op->transposed == nullptr || node.types.size() != 1 || stores_table(old, readers))
      return {};
    // A cache that is returned would have to be transposed back.
    if (node.is(ops::kConcat) && std::ranges::count(readers.of(old.result()), nullptr) > 0)
      return {};
    const Node* leader = leading_transpose(node);
    if (leader == nullptr) return {};

    const Ints& order = leader->attributes.integers("order");
    Values inputs = node.inputs;
    for (Value& input : inputs) {
      if (input.rank() > 0)
        input = transpose(ops::with_rank(input, order.size()), ops::inverse(order));
    }
    const Value sunk = node.op->transposed(node, inputs, order);
    return transpose(named_after(sunk, old.result(), form::transposed(ops::inverse(order))), order);
  });
}

}  // namespace spool::passes

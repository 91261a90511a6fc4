#include <algorithm>
#include <unordered_set>

#include "compiler/loop_parts.hpp"
#include "compiler/passes.hpp"
#include "ops/lists.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace spool::passes {
namespace {

/// A loop collects a value as a row, with a new first axis, and a list can only hold a copy of
/// that. This is the value itself, if it would do as well: joining those along their own first axis
/// puts the same elements in the same order.
Value unshaped_row(const LoopParts& loop, std::size_t list) {
  const Node& row = loop.body.outputs[list].value.node().inputs[1].node();
  if (!row.is(ops::kReshape) || !loop.has_outer_sizes(row)) return {};
  const Value& value = row.inputs[0];
  return value.rank() > 0 && loop.has_outer_sizes(value.node()) ? value : Value();
}

class RowSparer {
 public:
  explicit RowSparer(const Graph& graph) : readers_(graph) {
    for (const auto& [symbol, value] : graph.sizes) measured_.insert(&value.node());
  }

  Replacement operator()(const Node& old, const Rewriter& now) {
    if (is_loop(old)) {
      const Value rebuilt = now.rebuilt(old);
      LoopParts loop(rebuilt.node());
      const bool reads = read_lists(loop, old, now);
      const bool collects = collect_unshaped(loop, old);
      return reads || collects ? std::move(loop).rebuilt() : rebuilt.node().results();
    }
    if (!collects_unshaped(old)) return {};
    const Value& list = old.inputs[0];
    const Size length = old.types[0].size(0) * items_.at(list).size(0);
    return reshape(ops::collect(now[list], length), old.types[0].sizes());
  }

 private:
  bool collects_unshaped(const Node& node) const {
    return node.is(ops::kCollect) && items_.contains(node.inputs[0]);
  }

  bool collect_unshaped(LoopParts& loop, const Node& old) {
    const auto has_known_count = [&](const Node* reader) {
      return reader != nullptr && reader->is(ops::kCollect) && !measured_.contains(reader);
    };
    bool has_changed = false;
    for (std::size_t i = loop.counter + 1; i < loop.types.size(); ++i) {
      const Value value = unshaped_row(loop, i);
      if (!value || !std::ranges::all_of(readers_.of(old.result(i)), has_known_count)) continue;
      const SourceScope scope(loop.body.outputs[i].value.node().source);
      Sizes none = value.sizes();
      none[0] = 0;
      loop.inputs[i] = ops::list_of({zeros(none, value.dtype())});
      loop.types[i] = loop.inputs[i].type();
      loop.types[i].axes[0].size = ops::ragged();
      loop.body.inputs[i] = parameter("", loop.types[i]);
      loop.body.outputs[i].value = ops::append(loop.body.inputs[i], value);
      items_[old.result(i)] = value.type();
      has_changed = true;
    }
    return has_changed;
  }

  /// Rows that are joined only for this loop to take them apart again are read from their list.
  bool read_lists(LoopParts& loop, const Node& old, const Rewriter& now) const {
    const Readers inside(loop.body);
    std::unordered_map<Value, Value> rows;
    for (std::size_t i = old.types.size(); i < old.inputs.size(); ++i) {
      const Value& stack = old.inputs[i];
      if (!collects_unshaped(stack.node()) || !readers_.is_sole(stack)) continue;
      const auto gathers = inside.of(loop.body.inputs[i]);
      const auto sweeps = [&](const Node* reader) {
        return reader != nullptr && reader->is(ops::kGather) &&
               loop.sweep_of(*reader) != LoopParts::Sweep::kNone;
      };
      if (!std::ranges::all_of(gathers, sweeps)) continue;
      const Value& collected = stack.node().inputs[0];
      const Value list = loop.capture(now[collected]);
      for (const Node* gather : gathers) {
        const SourceScope scope(*gather);
        const bool is_backward = loop.sweep_of(*gather) == LoopParts::Sweep::kBackward;
        const Values item = make_typed(kRowOfStep, {list}, {}, {items_.at(collected)}, {},
                                       {{"backward", std::int64_t{is_backward}}});
        rows[gather->result()] =
            named_after(reshape(item[0], gather->types[0].sizes()), gather->result());
      }
    }
    if (rows.empty()) return false;
    loop.body = replace(std::move(loop.body), std::move(rows));
    return true;
  }

  Readers readers_;
  std::unordered_set<const Node*> measured_;
  std::unordered_map<Value, Type> items_;  ///< What each of the old lists now holds.
};

}  // namespace

Graph spare_row_copies(const Graph& graph) {
  if (std::ranges::none_of(in_order(graph), [](const Node* node) { return is_loop(*node); }))
    return graph;
  return Rewriter().run(graph, RowSparer(graph));
}

}  // namespace spool::passes

#include <algorithm>
#include <unordered_set>

#include "compiler/passes.hpp"
#include "ops/elementwise.hpp"

namespace spool::passes {
namespace {

bool is_narrow(const Value& value) {
  return is_float(value.dtype()) && byte_size(value.dtype()) < 4;
}

bool needs_width(const Node& node) {
  return node.op->is_summed_in_f32 && is_narrow(node.inputs[0]);
}

/// The values that may be left unrounded, because all their readers would take them so, and none
/// compares or casts them. Otherwise one value would be two, and might not equal its own maximum.
std::unordered_set<Value> find_unseen(const Graph& graph) {
  const Readers readers(graph);
  const Nodes nodes = in_order(graph);
  std::unordered_set<Value> unseen;
  const auto takes_unrounded = [&](const Node* reader) {
    if (reader == nullptr) return false;
    if (reader->op->view != nullptr) return unseen.contains(reader->result());
    return needs_width(*reader) || (reader->op->scalar && reader->op->scalar != ScalarOp::kCast &&
                                    is_narrow(reader->result()));
  };
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const Value value = (*node)->result();
    if (is_narrow(value) && std::ranges::all_of(readers.of(value), takes_unrounded))
      unseen.insert(value);
  }
  return unseen;
}

}  // namespace

Graph widen_floats(const Graph& graph) {
  if (std::ranges::none_of(in_order(graph), [](const Node* node) { return needs_width(*node); }))
    return graph;
  const std::unordered_set<Value> unseen = find_unseen(graph);
  std::unordered_map<Value, Value> unrounded;  // Of values of the old graph.
  return Rewriter().run(graph, [&](const Node& old, const Rewriter& now) -> Replacement {
    const auto is_unrounded = [&](const Value& input) { return unrounded.contains(input); };
    const bool follows = (old.op->scalar || old.op->view != nullptr) &&
                         std::ranges::any_of(old.inputs, is_unrounded);
    if (!follows && !needs_width(old)) return {};

    Values inputs;
    for (const Value& input : old.inputs) {
      inputs.push_back(is_unrounded(input) ? unrounded[input] : ops::widened(now[input]));
    }
    const Value wide = named_after(remake(old, std::move(inputs)), old.result(), form::kCast);
    if (unseen.contains(old.result())) unrounded[old.result()] = wide;
    return cast(wide, old.types[0].dtype);
  });
}

}  // namespace spool::passes

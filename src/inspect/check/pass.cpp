#include "inspect/check/pass.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "ops/elementwise.hpp"

namespace spool::check {

PassCheck::PassCheck(const Rewriting& rewriting, Evaluation& earlier, Call& call,
                     const Tolerance& tolerance)
    : rewriting_(rewriting),
      earlier_(earlier),
      call_(call),
      tolerance_(tolerance),
      pieces_(rewriting.after, call, [this](const Value& heir) -> Known {
        const auto found = forebears_.find(heir);
        if (found == forebears_.end()) return nullptr;
        const Known old = earlier_[found->second];
        return old->tensor.dtype() == heir.dtype() ? old : know(convert(old->tensor, heir.dtype()));
      }) {
  pair_values();
  pair_results(rewriting.before.outputs, rewriting.after.outputs);
  pair_results(rewriting.before.assignments, rewriting.after.assignments);
}

void PassCheck::pair_values() {
  const Nodes nodes = in_order(rewriting_.after);
  const std::unordered_set<const Node*> used(nodes.begin(), nodes.end());
  for (const Node* node : in_order(rewriting_.before)) {
    for (const Value& old : node->results()) {
      if (old.type().is_list) continue;
      Pair pair{old, rewriting_.heirs.at(old)};
      // A pass that widens floats leaves no reader for the rounded value. Without it, the whole of
      // a model in f16 would be one piece.
      if (!used.contains(&pair.heir.node()) && ops::is(pair.heir, ScalarOp::kCast)) {
        const Value wide = pair.heir.node().inputs[0];
        if (!is_float(wide.dtype()) || !is_float(old.dtype()) || forebears_.contains(wide))
          continue;
        pair.heir = wide;
        pair.is_unrounded = true;
      }
      if (!used.contains(&pair.heir.node())) continue;
      paired_.insert(old);
      forebears_.emplace(pair.heir, old);
      if (pair.heir != old) pairs_.push_back(std::move(pair));
    }
  }
}

void PassCheck::pair_results(const std::vector<NamedValue>& before,
                             const std::vector<NamedValue>& after) {
  if (!std::ranges::equal(before, after, {}, &NamedValue::name, &NamedValue::name))
    fail("the results are {}, and were {}", quote_names(after), quote_names(before));
  for (std::size_t i = 0; i < before.size(); ++i) {
    // Otherwise they are a pair already.
    if (rewriting_.heirs.at(before[i].value) != after[i].value)
      pairs_.push_back({before[i].value, after[i].value, before[i].name});
  }
}

Nodes PassCheck::piece_of(const Value& old, Values& operands) const {
  Nodes piece{&old.node()};
  std::unordered_set<Value> seen;
  for (std::size_t next = 0; next < piece.size(); ++next) {
    for (const Value& input : piece[next]->inputs) {
      if (!seen.insert(input).second) continue;
      const bool is_leaf = input.node().inputs.empty() && !input.type().is_list;
      is_leaf || paired_.contains(input) ? operands.push_back(input)
                                         : piece.push_back(&input.node());
    }
  }
  return piece;
}

Finding PassCheck::compare_pair(const Pair& pair) {
  const auto recompute = [&](const Jitter& jitter) {
    Values operands;
    piece_of(pair.old, operands);
    std::unordered_map<Value, Known> moved;
    for (const Value& operand : operands) {
      const Known known = earlier_[operand];
      // A lone constant, such as an exponent, is meant exactly.
      const bool is_exact = operand.node().is_constant && known->tensor.count() == 1;
      moved[operand] = is_exact ? known : know(jitter(known->tensor));
    }
    Evaluation trial(rewriting_.before, call_, [&](const Value& value) -> Known {
      if (moved.contains(value)) return moved.at(value);
      return paired_.contains(value) ? earlier_[value] : nullptr;
    });
    return trial.computed(pair.old)->tensor;
  };
  const Tensor expected = earlier_[pair.old]->tensor;
  Tensor actual = pieces_.computed(pair.heir)->tensor;
  if (pair.is_unrounded) actual = convert(actual, expected.dtype());
  Finding finding{pair.name, expected, actual, compare(actual, expected, tolerance_, recompute)};
  if (finding.comparison.agrees()) return finding;

  const Node& node = pair.old.node();
  finding.operation = node.op->name;
  if (!node.source.empty()) finding.nodes = {node.source};
  Values operands;
  piece_of(pair.old, operands);
  for (const Value& operand : operands)
    finding.operands.push_back({held_name(operand), earlier_[operand]->tensor});
  return finding;
}

std::optional<Finding> PassCheck::look_inside(const Pair& pair) {
  forebears_.erase(pair.heir);  // The heir of an earlier value may be made from it.
  Values operands;
  const Nodes piece = piece_of(pair.old, operands);
  const std::unordered_set<const Node*> inside(piece.begin() + 1, piece.end());
  for (const Node* node : in_order(Values{pair.old})) {
    if (!inside.contains(node)) continue;
    for (const Value& old : node->results()) {
      if (old.type().is_list) continue;
      // Its heir has no reader, such as a transposition that has cancelled, but can be computed.
      Finding finding = compare_pair({old, rewriting_.heirs.at(old)});
      if (!finding.comparison.agrees()) return finding;
    }
  }
  return std::nullopt;
}

std::optional<Finding> PassCheck::first_difference(Stage& stage) {
  for (const Pair& pair : pairs_) {
    const Finding finding = compare_pair(pair);
    stage.add(finding.comparison);
    if (!finding.comparison.agrees()) return look_inside(pair).value_or(finding);
  }
  return std::nullopt;
}

}  // namespace spool::check

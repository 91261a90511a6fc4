#include "graph/lineage.hpp"

#include <algorithm>
#include <utility>

namespace spool {
namespace {

thread_local Lineage* innermost_lineage = nullptr;

}  // namespace

Lineage::Lineage(const Graph& graph)
    : outer_(std::exchange(innermost_lineage, this)), latest_(graph) {
  for (const Node* node : in_order(graph)) {
    for (const Value& value : node->results()) heirs_.emplace(value, value);
  }
}

Lineage::~Lineage() { innermost_lineage = outer_; }

void Lineage::note(const Graph& before, const Graph& after, const Rewriter& rewriter) {
  if (innermost_lineage == nullptr || !is_same(before, innermost_lineage->latest_)) return;
  for (auto& [first, heir] : innermost_lineage->heirs_) heir = rewriter[heir];
  innermost_lineage->latest_ = after;
}

bool is_same(const Graph& a, const Graph& b) {
  const auto same = [](const NamedValue& x, const NamedValue& y) {
    return x.name == y.name && x.value == y.value;
  };
  return a.inputs == b.inputs && std::ranges::equal(a.outputs, b.outputs, same) &&
         std::ranges::equal(a.assignments, b.assignments, same) &&
         std::ranges::equal(a.sizes, b.sizes, same);
}

}  // namespace spool

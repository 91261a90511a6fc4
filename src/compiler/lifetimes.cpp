#include "compiler/lifetimes.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "compiler/keep.hpp"
#include "core/atoms.hpp"
#include "graph/leaf.hpp"
#include "ops/elementwise.hpp"
#include "ops/normalization.hpp"

namespace spool {
namespace {

/// What every free size is taken to be: memory matters only when they are large.
constexpr std::int64_t kLargeSize = 1024;
/// A result that waits for fewer launches than this is kept.
constexpr std::size_t kLongWait = 24;
/// How many results in a row may be recomputed, each from the one before.
constexpr std::size_t kLongestChain = 2;

/// Whether its results take memory of their own while the function runs.
bool is_computed(const Node& node) { return node.op->view == nullptr && !is_leaf(node); }

/// Whether it is a product that does enough with each element to hide a pass over them. The
/// weights of a depthwise or a narrow convolution have too few for each channel of the image.
bool is_product(const Node& node) {
  constexpr std::int64_t kFewTerms = 32;
  const Primitive* primitive = node.op->primitive;
  if (primitive == &primitives::kConvWeightGrad)
    return !surely_less(node.types[0].count(), node.inputs[0].size(-1) * kFewTerms);
  return primitive == &primitives::kMatmul || primitive == &primitives::kConv;
}

/// The computed values that a node reads, itself or through views.
Values sources_of(const Node& node, const Owners& owners) {
  Values sources;
  for (const Value& input : node.inputs) {
    if (const Value& source = owners.of(input); is_computed(source.node()))
      sources.push_back(source);
  }
  return sources;
}

/// The neighbours among rising positions that are furthest apart.
std::pair<std::size_t, std::size_t> longest_wait(const std::vector<std::size_t>& at) {
  std::pair<std::size_t, std::size_t> longest;
  for (std::size_t i = 1; i < at.size(); ++i) {
    if (at[i] - at[i - 1] > longest.second - longest.first) longest = {at[i - 1], at[i]};
  }
  return longest;
}

/// Guesses how large values are.
class Scales {
 public:
  double bytes(const Value& value) {
    auto total = static_cast<double>(byte_size(value.dtype()));
    for (const Axis& axis : value.type().axes) total *= guess(axis.size);
    return total;
  }

 private:
  double guess(const Size& size) {
    if (size.is_constant()) return static_cast<double>(size.value());
    const auto [entry, is_new] = guesses_.try_emplace(hash(size), kLargeSize);
    if (!is_new) return entry->second;
    try {
      entry->second = std::max(1.0, static_cast<double>(with_large_sizes_(size).value()));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it overflows or divides by zero.
    }
    return entry->second;
  }

  Substitution with_large_sizes_{[](const std::string&) { return Size(kLargeSize); }};
  std::unordered_map<std::uint64_t, double> guesses_;
};

/// An order that is being written.
class Order {
 public:
  bool has(const Node* node) const { return present_.get(node); }

  /// Unless it is there, and after whatever it needs that is not.
  void append(const Node* last) {
    for (path_ = {last}; !path_.empty();) {
      const Node* node = path_.back();
      const std::size_t depth = path_.size();
      for (const Value& input : node->inputs) {
        if (!has(&input.node())) path_.push_back(&input.node());
      }
      if (path_.size() > depth) continue;
      path_.pop_back();
      if (!std::exchange(present_[node], true)) nodes.push_back(node);
    }
  }

  /// The next reader will have it appended again.
  void forget(const Node* node) { present_[node] = false; }

  Nodes nodes;

 private:
  NodeTable<bool> present_;
  Nodes path_;
};

}  // namespace

Owners::Owners(const Nodes& nodes) {
  for (const Node* node : nodes) {
    if (node->op->view != nullptr) owners_[node] = &of(node->inputs[0]);
  }
}

const Value& Owners::of(const Value& value) const {
  const Value* owner = owners_.get(value);
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): it is used while the argument lives.
  return owner != nullptr ? *owner : value;
}

Nodes reduce_early(const Graph& graph, const Owners& owners, const Nodes& nodes) {
  Scales scales;
  NodeTable<Nodes> reducers;  // Of each node's results.
  NodeTable<std::size_t> awaited;
  for (const Node* node : nodes) {
    if (node->op->primitive == nullptr) continue;
    const Values sources = sources_of(*node, owners);
    double made = 0;
    for (const Value& result : node->results()) made += scales.bytes(result);
    if (std::ranges::none_of(sources, [&](const Value& x) { return scales.bytes(x) > 2 * made; }))
      continue;
    for (const Value& source : sources) reducers[&source.node()].push_back(node);
    awaited[node] = sources.size();
  }

  // Nothing gets ahead of a size, which it might mention, and no assignment ahead of an output.
  // Nor does anything pass a kept value, so that a debugger meets those in the model's order.
  std::unordered_set<const Node*> sizes, outputs;
  NodeTable<bool> assigned;
  for (const auto& [name, value] : graph.sizes) {
    if (!name.empty() || value.node().is(kKeep)) sizes.insert(&value.node());
  }
  for (const auto& [name, value] : graph.outputs) outputs.insert(&value.node());
  for (const auto& [name, value] : graph.assignments) assigned[&value.node()] = true;

  Order order;
  std::size_t visited = 0;
  for (const Node* next : nodes) {
    for (order.append(next); visited < order.nodes.size(); ++visited) {
      const Node* done = order.nodes[visited];
      sizes.erase(done);
      outputs.erase(done);
      for (const Node* reducer : reducers.get(done)) {
        if (--awaited[reducer] == 0 && sizes.empty() && (outputs.empty() || !assigned.get(reducer)))
          order.append(reducer);
      }
    }
  }
  return std::move(order.nodes);
}

Nodes recompute_cheap(const Graph& graph, const Owners& owners, const Nodes& nodes) {
  Nodes launches;
  NodeTable<std::vector<std::size_t>> reads;  // As positions among those.
  NodeTable<Nodes> views;
  for (const Node* node : nodes) {
    if (node->op->view != nullptr) views[owners.of(node->inputs[0])].push_back(node);
    if (!is_computed(*node)) continue;
    for (const Value& source : sources_of(*node, owners)) reads[source].push_back(launches.size());
    launches.push_back(node);
  }
  for (const auto* results : {&graph.sizes, &graph.outputs, &graph.assignments}) {
    for (const auto& [name, value] : *results)
      reads[owners.of(value)].clear();  // Those have to stay.
  }

  Scales scales;
  NodeTable<std::size_t> chain;  // 0 for what is kept.
  NodeTable<Values> dropped_after;
  // The work is lost beside a product's: that of the result, or of one that it is recomputed for.
  const auto try_to_drop = [&](const Value& result, bool is_for_product) {
    const Node& node = result.node();
    if ((!node.is(ops::kMap) && !node.is(ops::kLayerNorm)) || node.types.size() != 1) return false;
    const auto [early, late] = longest_wait(reads[result]);
    if (late - early < kLongWait || !(is_for_product || is_product(*launches[late]))) return false;
    double kept_for_it = 0;
    std::size_t length = is_for_product ? 2 : 1;
    for (const Value& source : sources_of(node, owners)) {
      if (!reads[source].empty() && reads[source].back() < late)
        kept_for_it += scales.bytes(source);
      length += chain.get(source);
    }
    if (2 * kept_for_it >= scales.bytes(result) || length > kLongestChain) return false;
    chain[result] = length;
    dropped_after[launches[early]].push_back(result);
    return true;
  };
  for (const Node* node : launches) {
    if (node->types.empty() || !try_to_drop(node->result(), false)) continue;
    for (const Value& source : sources_of(*node, owners)) {
      if (chain.get(source) == 0) try_to_drop(source, true);
    }
  }

  Order order;
  for (const Node* node : nodes) {
    if (node->op->view == nullptr || order.has(&node->inputs[0].node())) order.append(node);
    for (const Value& dropped : dropped_after.get(node)) {
      order.forget(&dropped.node());
      for (const Node* view : views[dropped]) order.forget(view);
    }
  }
  return std::move(order.nodes);
}

}  // namespace spool

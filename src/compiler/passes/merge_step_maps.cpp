#include <algorithm>
#include <map>
#include <numeric>

#include "compiler/expression_builder.hpp"
#include "compiler/loop_parts.hpp"
#include "compiler/passes.hpp"
#include "ops/elementwise.hpp"

namespace spool::passes {
namespace {

/// A map with several results overwrites no input, which beyond this size matters more than the
/// launches do. Free sizes count as 1.
constexpr double kLargest = 1 << 16;
constexpr std::size_t kMostSteps = kMaxSteps / 2;

bool is_small_map(const Node* node) {
  if (node == nullptr || !node->is(ops::kMap) || node->types.size() != 1) return false;
  double count = 1;
  for (const Axis& axis : node->types[0].axes)
    count *= axis.size.is_constant() ? static_cast<double>(axis.size.value()) : 1;
  return count <= kLargest;
}

bool can_share_launch(const Node* node, const Node* reader) {
  return is_small_map(node) && is_small_map(reader) &&
         node->types[0].sizes() == reader->types[0].sizes();
}

/// The body's nodes in groups, in an order that can run. Those of one group are maps that read one
/// another, and no way leads out of a group and back into it.
std::vector<Nodes> find_groups(const Graph& body, const Readers& readers) {
  // A node's depth is the most times that a way from it to the results leaves a map's launch. So a
  // way between maps of one depth never does.
  const Nodes nodes = in_order(body);
  NodeTable<int> depth;
  NodeTable<std::size_t> position;
  std::vector<std::size_t> leader(nodes.size());  // A later node of the group, or itself.
  std::iota(leader.begin(), leader.end(), 0);
  const auto last_of_group = [&](std::size_t at) {
    while (leader[at] != at) at = leader[at] = leader[leader[at]];
    return at;
  };
  for (std::size_t at = nodes.size(); at-- > 0;) {
    const Node* node = nodes[at];
    position[node] = at;
    for (const Value& result : node->results()) {
      for (const Node* reader : readers.of(result)) {
        const bool leaves = is_small_map(node) && !can_share_launch(node, reader);
        depth[node] = std::max(depth[node], depth.get(reader) + (leaves ? 1 : 0));
      }
    }
    for (const Node* reader : readers.of(node->result())) {
      if (!can_share_launch(node, reader) || depth[reader] != depth[node]) continue;
      const auto [first, last] = std::minmax({last_of_group(at), last_of_group(position[reader])});
      leader[first] = last;
    }
  }

  std::map<std::tuple<int, bool, std::size_t>, Nodes> groups;
  for (const Node* node : nodes)
    groups[{-depth[node], is_small_map(node), last_of_group(position[node])}].push_back(node);
  std::vector<Nodes> ordered;
  for (auto& [place, group] : groups) ordered.push_back(std::move(group));
  return ordered;
}

class Merger {
 public:
  explicit Merger(const Graph& body) : body_(body), readers_(body) {}

  /// None if no maps merge.
  std::optional<Graph> run() && {
    bool has_merged = false;
    for (const Nodes& group : find_groups(body_, readers_)) {
      if (is_worth_merging(group)) {
        merge(group);
        has_merged = true;
      } else {
        for (const Node* node : group) keep(*node);
      }
    }
    if (!has_merged) return std::nullopt;
    for (NamedValue& output : body_.outputs) output.value = now(output.value);
    return std::move(body_);
  }

 private:
  static bool is_worth_merging(const Nodes& group) {
    if (group.size() < 2) return false;
    std::size_t steps = 0;
    for (const Node* map : group) steps += map->attributes.expression("body").steps.size();
    return steps <= kMostSteps;
  }

  Value now(const Value& old) const { return changed_.get(old) ? changed_.get(old) : old; }
  void note(const Value& old, const Value& value) { changed_[old] = named_after(value, old); }

  void keep(const Node& node) {
    Values inputs;
    for (const Value& input : node.inputs) inputs.push_back(now(input));
    if (inputs == node.inputs) return;
    const SourceScope scope(node);
    for (const Value& result : remake(node, std::move(inputs)).node().results())
      note(node.result(result.index()), result);
  }

  void merge(const Nodes& group) {
    ExpressionBuilder builder;
    std::unordered_map<const Node*, std::uint16_t> computed;
    for (const Node* map : group) {
      const std::uint16_t step = builder.append(*map, [&](const Value& input) {
        const auto inside = computed.find(&input.node());
        return inside != computed.end() ? inside->second : builder.read(now(input));
      })[0];
      computed[map] = step;
    }
    // The last is first, since a device may then write its step straight to the result.
    Values stored;
    for (const Node* map : Nodes(group.rbegin(), group.rend())) {
      const auto is_inside = [&](const Node* reader) { return computed.contains(reader); };
      if (std::ranges::all_of(readers_.of(map->result()), is_inside)) continue;
      stored.push_back(map->result());
      builder.body.results.push_back(computed[map]);
    }
    const SourceScope scope(*group.back());
    const Value merged =
        ops::map(builder.body, builder.inputs, stored[0].sizes(), builder.arguments);
    for (std::size_t i = 0; i < stored.size(); ++i) note(stored[i], merged.node().result(i));
  }

  Graph body_;
  Readers readers_;
  NodeTable<Value> changed_;
};

}  // namespace

Graph merge_step_maps(const Graph& graph) {
  return rewrite(graph, [](const Node& node) -> Replacement {
    // Sizes, kept values and calls of the host put an order on a body that its edges do not show.
    if (!is_loop(node) || !node.bodies[0].sizes.empty()) return {};
    std::optional<Graph> body = Merger(node.bodies[0]).run();
    if (!body) return {};
    return make_typed(*node.op, node.inputs, node.arguments, node.types, {*std::move(body)},
                      node.attributes);
  });
}

}  // namespace spool::passes

#include <algorithm>
#include <unordered_set>

#include "compiler/expression_builder.hpp"
#include "compiler/passes.hpp"
#include "ops/elementwise.hpp"
#include "ops/products.hpp"
#include "ops/reduce.hpp"

namespace spool::passes {
namespace {

/// Leaves room under `kMaxSteps`, and keeps a kernel's tiles within the first cache.
constexpr std::size_t kStepsPerKernel = 96;
/// How many kernels may each compute a cheap value for themselves.
constexpr std::size_t kMaxCopies = 4;

bool has_body(const Node* node) {
  return node != nullptr && (node->is(ops::kMap) || node->is(ops::kReduce));
}

const Expression& body_of(const Node& node) { return node.attributes.expression("body"); }

std::span<const Size> domain_of(const Node& node) {
  return shape_arguments(node).first(node.types[0].rank());
}

/// Whether computing it again costs less than storing it: simple arithmetic, which reads no more
/// memory than its result would take.
bool is_cheap(const Node& map) {
  using enum ScalarOp;
  const auto is_simple = [](const Step& step) {
    return step.used().empty() || step.op == kAdd || step.op == kSub || step.op == kMul ||
           step.op == kMin || step.op == kMax || step.op == kEqual;
  };
  const auto is_whole = [&](const Value& input) {
    return input.type().count() == map.types[0].count();
  };
  return std::ranges::all_of(body_of(map).steps, is_simple) &&
         std::ranges::count_if(map.inputs, is_whole) <= 1;
}

/// Whether the map is the only reader of a product.
bool ends_product(const Node& map, const Readers& readers) {
  return std::ranges::any_of(map.inputs, [&](const Value& input) {
    return ops::can_take_epilogue(input.node()) && readers.is_sole(input);
  });
}

/// Which kernels compute each map. A kernel goes by the node whose result it stores.
class Kernels {
 public:
  explicit Kernels(const Graph& graph) {
    const Readers readers(graph);
    const Nodes nodes = in_order(graph);
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      if (!has_body(*node)) continue;
      Nodes hosts = find_hosts(**node, readers);
      if (hosts.empty()) hosts = {*node};
      for (const Node* host : hosts) {
        if (ends_product(**node, readers)) epilogues_.insert(host);
        members_[host].push_back(*node);
        steps_[host] += body_of(**node).steps.size();
      }
      hosts_[*node] = std::move(hosts);
    }
  }

  /// From the kernel's own node back; empty if the node stores nothing.
  const Nodes& members(const Node& node) const { return members_.get(&node); }

 private:
  /// The kernels of all the node's readers, if it should move into those.
  Nodes find_hosts(const Node& node, const Readers& readers) {
    if (!node.is(ops::kMap) || node.types.size() != 1) return {};
    const bool is_epilogue = ends_product(node, readers);
    Nodes hosts;
    for (const Node* reader : readers.of(node.result())) {
      if (!has_body(reader) || !std::ranges::equal(domain_of(*reader), domain_of(node))) return {};
      for (const Node* host : hosts_[reader]) {
        if (steps_[host] + body_of(node).steps.size() > kStepsPerKernel) return {};
        // An epilogue is free, and a kernel can be that of only one product.
        if (is_epilogue && (host->is(ops::kReduce) || epilogues_.contains(host))) return {};
        if (std::ranges::find(hosts, host) == hosts.end()) hosts.push_back(host);
      }
      if (hosts.size() > (is_cheap(node) && !is_epilogue ? kMaxCopies : 1)) return {};
    }
    return hosts;
  }

  NodeTable<Nodes> hosts_;
  NodeTable<Nodes> members_;
  NodeTable<std::size_t> steps_;
  std::unordered_set<const Node*> epilogues_;
};

}  // namespace

Graph fuse_maps(const Graph& graph) {
  Kernels kernels(graph);
  return Rewriter().run(graph, [&](const Node& old, const Rewriter& now) -> Replacement {
    const Nodes& members = kernels.members(old);
    if (members.size() < 2) return {};

    ExpressionBuilder builder;
    std::unordered_map<const Node*, std::uint16_t> computed;
    for (auto member = members.rbegin(); member != members.rend(); ++member) {
      builder.body.results = builder.append(**member, [&](const Value& input) {
        const auto inside = computed.find(&input.node());
        return inside != computed.end() ? inside->second : builder.read(now[input]);
      });
      computed[*member] = builder.body.results[0];
    }
    const std::span<const Size> shapes = shape_arguments(old);
    builder.arguments.insert(builder.arguments.begin(), shapes.begin(), shapes.end());
    return make(*old.op, builder.inputs, old.attributes.with("body", builder.body),
                builder.arguments)
        .node()
        .results();
  });
}

}  // namespace spool::passes

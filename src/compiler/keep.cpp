#include "compiler/keep.hpp"

#include <algorithm>

#include "core/nearest.hpp"
#include "core/text.hpp"
#include "graph/leaf.hpp"
#include "graph/rewrite.hpp"
#include "ops/axes.hpp"

namespace spool {
namespace {

/// The graph's own values that the list takes, oldest first.
Values taken(const Graph& graph, KeepList& list) {
  Nodes nodes = in_order(graph);
  std::ranges::stable_sort(nodes, {}, &Node::serial);
  Values values;
  for (const Node* node : nodes) {
    if (node->is(ops::kRename) && node->names[0] == node->inputs[0].name()) continue;
    const KeepList::By by = is_leaf(*node) ? KeepList::By::kNameOnly : KeepList::By::kPattern;
    for (const Value& value : node->results()) {
      const bool has_own_name = !value.name().empty() && node->forms[value.index()].empty();
      if (has_own_name && list.takes(value.name(), value, by)) values.push_back(value);
    }
  }
  return values;
}

Graph with_outputs(Graph graph, KeepList& list) {
  std::set<std::string> present;
  for (const NamedValue& output : graph.outputs) {
    present.insert(output.name);
    list.takes(output.name, output.value);
  }
  std::map<std::string, int> uses;
  for (const Value& value : taken(graph, list)) {
    const std::string& name = value.name();
    if (present.contains(name)) continue;
    const int use = ++uses[name];
    graph.outputs.push_back({use == 1 ? name : fmt::format("{}#{}", name, use), value});
  }
  return graph;
}

Graph with_registers(Graph graph, KeepList& list) {
  const Values values = taken(graph, list);
  std::set<std::string> present;
  for (const Value& value : values) {
    if (value.node().is(kKeep)) present.insert(value.name());
  }
  for (const Value& value : values) {
    if (is_leaf(value.node()) || present.contains(value.name())) continue;
    const SourceScope scope(value.node().source);
    graph.sizes.push_back({"", kept(value, value.name())});
  }
  return graph;
}

}  // namespace

const Op kKeep{.name = "keep", .primitive = &primitives::kCopy};

Value kept(const Value& value, const std::string& name) {
  return make(kKeep, {ops::bare(value)}).named(name);
}

KeepList::KeepList(std::span<const std::string> patterns)
    : patterns_(patterns.begin(), patterns.end()) {
  std::ranges::copy_if(patterns_, std::back_inserter(with_star_),
                       [](const std::string& each) { return each.find('*') != std::string::npos; });
}

bool KeepList::takes(const std::string& name, const Value& value, By by) {
  if (value.type().is_list) {
    lists_.insert(name);
    return false;
  }
  offered_.push_back(name);
  bool is_taken = claims(name);
  for (const std::string& pattern : with_star_) {
    if (by == By::kNameOnly || !matches(pattern, name)) continue;
    found_.insert(pattern);
    is_taken = true;
  }
  return is_taken;
}

bool KeepList::claims(const std::string& text) {
  if (!patterns_.contains(text)) return false;
  found_.insert(text);
  return true;
}

void KeepList::check_all_found() const {
  for (const std::string& pattern : patterns_) {
    // "*" asks for all that there is, which may be nothing.
    if (found_.contains(pattern) || pattern == "*") continue;
    if (lists_.contains(pattern))
      fail("{} is a sequence, and only a tensor can be kept", quote(pattern));
    fail("there is no value {} to keep; {}", quote(pattern), nearest_names(pattern, offered_));
  }
}

std::vector<NamedFunction> with_kept(std::vector<NamedFunction> functions,
                                     std::span<const std::string> patterns) {
  KeepList list(patterns);
  if (list.is_empty()) return functions;
  for (auto& [name, graph] : functions) {
    graph = run_throughout(with_outputs(graph, list),
                           [&](const Graph& each) { return with_registers(each, list); });
    for (const Node* node : in_order_throughout(graph)) {
      if (node->is(kKeep)) list.claims(node->source);  // The importer takes a node's name too.
    }
  }
  list.check_all_found();
  return functions;
}

}  // namespace spool

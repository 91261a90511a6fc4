#include <set>

#include "compiler/passes.hpp"
#include "core/atoms.hpp"
#include "core/text.hpp"

namespace spool::passes {

Graph fix_sizes(const Graph& graph, const std::map<std::string, std::int64_t>& sizes) {
  if (sizes.empty()) return graph;
  std::set<std::string> free;
  for (const Value& value : graph.inputs) {
    for (const Size& size : value.sizes()) {
      if (const std::optional<std::string> name = size.symbol_name()) free.insert(*name);
    }
  }
  for (const auto& [name, size] : sizes) {
    if (size < 0) fail("the size {} cannot be {}", quote(name), size);
    if (free.contains(name)) continue;
    fail("no input has a free size {}; {}", quote(name),
         free.empty() ? "all sizes are fixed" : "the free sizes are " + join(free, quote));
  }
  return substitute_sizes(graph, {sizes.begin(), sizes.end()});
}

Graph substitute_sizes(const Graph& graph, const std::map<std::string, Size>& sizes) {
  if (sizes.empty()) return graph;
  Substitution substituted(sizes);
  const auto fixed = [&](Types types) {
    for (Type& type : types) {
      for (Axis& axis : type.axes) axis.size = substituted(axis.size);
    }
    return types;
  };
  const auto fix = [&](const Node& node) -> Replacement {
    if (node.is(kInput)) return parameter("", fixed(node.types)[0]);
    Sizes arguments = node.arguments;
    for (Size& argument : arguments) argument = substituted(argument);
    const bool is_same = arguments == node.arguments && fixed(node.types) == node.types;
    if (is_same) return {};
    if (node.has_own_types()) {
      return make_typed(*node.op, node.inputs, arguments, fixed(node.types), node.bodies,
                        node.attributes);
    }
    return make(*node.op, node.inputs, node.attributes, arguments).node().results();
  };
  return run_throughout(graph, [&](const Graph& each) { return rewrite(each, fix); });
}

}  // namespace spool::passes

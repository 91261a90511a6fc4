#include <set>

#include "compiler/passes.hpp"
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

  const auto fixed = [&](const Size& size) {
    return substitute(size, [&](const std::string& name) {
      return sizes.contains(name) ? Size(sizes.at(name)) : Size::symbol(name);
    });
  };
  return rewrite(graph, [&](const Node& node) -> Replacement {
    if (node.is(kInput)) {
      Type type = node.types[0];
      for (Axis& axis : type.axes) axis.size = fixed(axis.size);
      return input(node.names[0], type);
    }
    Sizes arguments = node.arguments;
    for (Size& argument : arguments) argument = fixed(argument);
    if (arguments == node.arguments) return {};
    return make(*node.op, node.inputs, node.attributes, arguments).node().results();
  });
}

}  // namespace spool::passes

#include "compiler/evaluate.hpp"

#include "compiler/codegen.hpp"
#include "compiler/passes.hpp"
#include "devices/registry.hpp"
#include "vm/machine.hpp"

namespace spool {

std::vector<Tensor> evaluate(const Values& values) {
  Graph graph;
  for (const Value& value : values) graph.outputs.push_back({"", value});
  graph = passes::fuse_maps(passes::lower_elementwise(passes::expand(graph)));

  // The constants are passed as arguments, which spares copying them into the tape.
  Values inputs;
  std::vector<Tensor> arguments;
  graph = rewrite(graph, [&](const Node& node) -> Replacement {
    if (!node.is_literal()) return {};
    arguments.push_back(node.tensor);
    return inputs.emplace_back(input(std::to_string(inputs.size()), node.types[0]));
  });
  graph.inputs = inputs;

  const NamedGraph function{"evaluate", graph};
  vm::Machine machine(std::make_shared<vm::Module>(tape::serialize(generate({&function, 1}))),
                      open_device("cpu", 1));
  return machine.call(0, arguments);
}

}  // namespace spool

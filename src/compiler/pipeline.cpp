#include "compiler/pipeline.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "compiler/evaluate.hpp"
#include "compiler/passes.hpp"
#include "core/text.hpp"
#include "ops/control.hpp"
#include "vm/handles.hpp"

namespace spool {
namespace {

struct Pass {
  std::string_view name;
  Graph (*run)(const Graph&);
  bool is_required = false;
};

constexpr Pass kCanonicalize[] = {
    {"drop_axis_names", passes::drop_axis_names, true},
    {"fold_small_constants", passes::fold_small_constants},
    {"simplify", passes::simplify},
    {"recognize_layer_norm", passes::recognize_layer_norm},
    {"recognize_gelu", passes::recognize_gelu},
    {"recognize_attention", passes::recognize_attention},
    {"sink_transposes", passes::sink_transposes},
    {"fold_batch_norm", passes::fold_batch_norm},
    {"expand_for_autodiff", passes::expand_for_autodiff, true},
};

constexpr Pass kLower[] = {
    {"expand", passes::expand, true},
    {"widen_floats", passes::widen_floats},
    {"simplify", passes::simplify},
    {"pack_weights", passes::pack_weights},
    {"fold_rounded_tables", passes::fold_rounded_tables, true},
    {"fold_constants", passes::fold_constants},
    {"lower_elementwise", passes::lower_elementwise, true},
    {"fuse_maps", passes::fuse_maps},
    {"fuse_epilogues", passes::fuse_epilogues},
};

/// With SPOOL_PRINT_PASSES set, prints the graph to standard error after each pass.
Graph run(std::span<const Pass> pipeline, Graph graph, const CompileOptions& options) {
  const bool print = std::getenv("SPOOL_PRINT_PASSES") != nullptr;
  for (const Pass& pass : pipeline) {
    if (!pass.is_required && !options.optimize) continue;
    graph = run_throughout(graph, pass.run);
    if (print) fmt::print(stderr, "# After {}\n{}\n", pass.name, to_string(graph));
  }
  return graph;
}

}  // namespace

std::vector<NamedFunction> with_dims(std::vector<NamedFunction> functions,
                                     const CompileOptions& options) {
  if (functions.empty()) fail("a tape needs at least one function");
  Graph all;
  for (const auto& [name, graph] : functions) {
    if (name.empty()) fail("a function needs a name");
    if (std::ranges::count(functions, name, &NamedFunction::name) > 1)
      fail("two functions are called {}", quote(name));
    all.inputs.insert(all.inputs.end(), graph.inputs.begin(), graph.inputs.end());
  }
  all = passes::fix_sizes(all, options.dims);  // For its refusals.
  for (auto& [name, graph] : functions)
    graph = passes::substitute_sizes(graph, {options.dims.begin(), options.dims.end()});
  return functions;
}

Graph canonicalize(Graph graph, const CompileOptions& options) {
  return run(kCanonicalize, std::move(graph), options);
}

Graph lower(Graph graph, const CompileOptions& options) {
  return run(kLower, std::move(graph), options);
}

void lower(std::span<NamedGraph> functions, const CompileOptions& options) {
  const passes::SharedFolding shared;
  for (NamedGraph& function : functions) function.graph = lower(function.graph, options);
}

Tape make_tape(const tape::Program& program) {
  return adopt_tape(tape::serialize(program), "the compiled tape");
}

Tape adopt_tape(SharedBytes bytes, std::string label) {
  return Tape(new spool_tape(std::move(bytes), std::move(label)));
}

Tape compile(const Graph& graph, const CompileOptions& options) {
  return compile(std::vector<NamedFunction>{{"predict", graph}}, options);
}

Tape compile(const std::vector<NamedFunction>& functions, const CompileOptions& options) {
  std::vector<NamedGraph> lowered;
  for (const auto& [name, graph] : with_dims(functions, options))
    lowered.push_back({name, canonicalize(ops::counting_random_calls(graph), options), graph});
  lower(lowered, options);
  tape::Program program = generate(lowered);
  program.metadata = options.metadata;
  return make_tape(program);
}

std::vector<Tensor> evaluate(const Values& values) {
  Graph graph;
  for (const Value& value : values) graph.outputs.push_back({"", value});
  return evaluate(graph, "cpu", 0);
}

}  // namespace spool

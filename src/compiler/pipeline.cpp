#include "compiler/pipeline.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "compiler/evaluate.hpp"
#include "compiler/in_place.hpp"
#include "compiler/keep.hpp"
#include "compiler/passes.hpp"
#include "core/cancel.hpp"
#include "core/nearest.hpp"
#include "core/text.hpp"
#include "ops/control.hpp"
#include "vm/handles.hpp"

namespace spool {
namespace {

struct Pass {
  std::string_view name;
  Graph (*run)(const Graph&);  ///< Null for `kShrinkWeights`, which needs the options.
  bool is_required = false;
};

constexpr Pass kCanonicalize[] = {
    {"drop_axis_names", passes::drop_axis_names, true},
    {"fold_small_constants", passes::fold_small_constants},
    {"simplify", passes::simplify},
    {"recognize_layer_norm", passes::recognize_layer_norm},
    {"recognize_gelu", passes::recognize_gelu},
    {"recognize_silu", passes::recognize_silu},
    {"recognize_attention", passes::recognize_attention},
    {"sink_transposes", passes::sink_transposes},
    {"fold_batch_norm", passes::fold_batch_norm},
    {"hoist_invariants", passes::hoist_invariants},
    {"expand_for_autodiff", passes::expand_for_autodiff, true},
};

constexpr Pass kLower[] = {
    {"expand", passes::expand, true},
    {"mask_before_unpooling", passes::mask_before_unpooling},
    {"widen_floats", passes::widen_floats},
    {"recognize_rms_norm", passes::recognize_rms_norm},
    {"recognize_rotary", passes::recognize_rotary},
    {"simplify", passes::simplify},
    {"recognize_integer_products", passes::recognize_integer_products},
    {"spare_row_copies", passes::spare_row_copies},
    {"hoist_invariants", passes::hoist_invariants},
    {kShrinkWeights, nullptr, true},
    {"pack_weights", passes::pack_weights},
    {"fold_rounded_tables", passes::fold_rounded_tables, true},
    {"fold_constants", passes::fold_constants},
    {"lower_elementwise", passes::lower_elementwise, true},
    {"fuse_maps", passes::fuse_maps},
    {"fuse_epilogues", passes::fuse_epilogues},
    {"merge_step_maps", passes::merge_step_maps},
};

thread_local const PassWatcher* latest_watcher = nullptr;

/// Each name once.
std::vector<std::string> pass_names(bool are_required) {
  std::vector<std::string> names;
  for (const auto half : std::array<std::span<const Pass>, 2>{kCanonicalize, kLower}) {
    for (const Pass& pass : half) {
      if (pass.is_required == are_required && std::ranges::count(names, pass.name) == 0)
        names.emplace_back(pass.name);
    }
  }
  return names;
}

void check_skipped_passes(const CompileOptions& options) {
  for (const std::string& name : options.skip_passes) {
    if (is_optional_pass(name)) continue;
    if (std::ranges::count(pass_names(true), name) > 0)
      fail("the pass {} cannot be skipped: every tape needs it", quote(name));
    fail("there is no pass {}; {}", quote(name), nearest_names(name, pass_names(false)));
  }
}

/// With SPOOL_PRINT_PASSES set, prints the graph to standard error after each pass.
Graph run_passes(std::span<const Pass> pipeline, Graph graph, const CompileOptions& options,
                 std::string_view function) {
  check_skipped_passes(options);
  const SharedWalks shared;
  const bool print = std::getenv("SPOOL_PRINT_PASSES") != nullptr;
  for (const Pass& pass : pipeline) {
    if (!pass.is_required && !options.optimize) continue;
    if (std::ranges::count(options.skip_passes, pass.name) > 0) continue;
    if (pass.run == nullptr && options.weights.empty()) continue;
    const auto once = [&](const Graph& each) {
      poll_cancel();
      return pass.run != nullptr ? pass.run(each) : passes::shrink_weights(each, options.weights);
    };
    const auto throughout = [&](const Graph& before) { return run_throughout(before, once); };
    graph = PassWatcher::run({pass.name, function, throughout}, graph);
    if (print) fmt::print(stderr, "# After {}\n{}\n", pass.name, to_string(graph));
  }
  return graph;
}

}  // namespace

PassWatcher::PassWatcher(Watch watch)
    : watch_(std::move(watch)), earlier_(std::exchange(latest_watcher, this)) {}

PassWatcher::~PassWatcher() { latest_watcher = earlier_; }

Graph PassWatcher::run(const PendingPass& pass, const Graph& before) {
  const PassWatcher* latest = latest_watcher;
  const PassWatcher hidden(nullptr);
  return run_under(latest, pass, before);
}

Graph PassWatcher::run_under(const PassWatcher* watcher, const PendingPass& pass,
                             const Graph& before) {
  if (watcher == nullptr || !watcher->watch_) return pass.run(before);
  const auto rest = [&](const Graph& graph) { return run_under(watcher->earlier_, pass, graph); };
  return watcher->watch_({pass.name, pass.function, rest}, before);
}

bool is_optional_pass(std::string_view name) {
  return std::ranges::count(pass_names(false), name) > 0;
}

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

Graph canonicalize(Graph graph, const CompileOptions& options, std::string_view function) {
  return run_passes(kCanonicalize, std::move(graph), options, function);
}

Graph lower(Graph graph, const CompileOptions& options, std::string_view function) {
  return run_passes(kLower, std::move(graph), options, function);
}

void lower(std::span<NamedGraph> functions, const CompileOptions& options) {
  const passes::SharedFolding shared;
  for (NamedGraph& function : functions)
    function.graph = lower(function.graph, options, function.name);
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
  for (const auto& [name, graph] : with_dims(with_kept(functions, options.keep), options))
    lowered.push_back(
        {name, canonicalize(ops::counting_random_calls(graph), options, name), graph});
  lower(lowered, options);
  for (std::size_t i = 0; options.optimize && i < functions.size(); ++i) {
    if (std::optional<NamedGraph> form = in_place_form(lowered[i]))
      lowered.push_back(std::move(*form));
  }
  tape::Program program = generate(lowered);
  for (tape::Function& form : std::span(program.functions).subspan(functions.size()))
    form.exported = false;
  program.metadata = options.metadata;
  return make_tape(program);
}

std::vector<Tensor> evaluate(const Values& values) {
  Graph graph;
  for (const Value& value : values) graph.outputs.push_back({"", value});
  return evaluate(graph, "cpu", 0);
}

}  // namespace spool

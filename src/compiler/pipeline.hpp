// The order of the passes. Training puts autodiff and the optimiser between the two halves.
#pragma once

#include <spool/compile.hpp>

#include <functional>

#include "compiler/codegen.hpp"
#include "core/file.hpp"

namespace spool {

/// One pass, about to run on one function.
struct PendingPass {
  std::string_view name;
  /// Empty in the first half of a training tape's compilation, whose functions are still one graph.
  std::string_view function;
  std::function<Graph(const Graph&)> run;
};

/// While one lives, it stands between this thread's compiler and each pass: it is given the graph
/// before, calls `pass.run` on that, and returns the graph after. A watcher that was made earlier
/// is part of `run`. What a watcher or a pass compiles for its own ends is not watched.
class PassWatcher {
 public:
  using Watch = std::function<Graph(const PendingPass& pass, const Graph& before)>;

  /// An empty function hides the passes from every earlier watcher.
  explicit PassWatcher(Watch watch);
  PassWatcher(const PassWatcher&) = delete;
  PassWatcher& operator=(const PassWatcher&) = delete;
  ~PassWatcher();

  /// Runs the pass under this thread's watchers.
  static Graph run(const PendingPass& pass, const Graph& before);

 private:
  static Graph run_under(const PassWatcher* watcher, const PendingPass& pass, const Graph& before);

  Watch watch_;
  const PassWatcher* earlier_;
};

/// The pass that `CompileOptions::weights` adds.
inline constexpr std::string_view kShrinkWeights = "shrink_weights";

/// Whether the pass of this name can be left out.
bool is_optional_pass(std::string_view name);

/// The functions with `dims` fixed. Refuses a name that none of them has, and two of one name.
[[nodiscard]] std::vector<NamedFunction> with_dims(std::vector<NamedFunction> functions,
                                                   const CompileOptions& options);

/// Simplifies, recognises patterns and settles the layout. Every operation of the result that has
/// a gradient has its own rule for it.
[[nodiscard]] Graph canonicalize(Graph graph, const CompileOptions& options,
                                 std::string_view function = {});

/// Packs, folds and fuses, until only leaves, views and primitives are left.
[[nodiscard]] Graph lower(Graph graph, const CompileOptions& options,
                          std::string_view function = {});
/// Likewise, in place. What the functions have in common is folded and packed once.
void lower(std::span<NamedGraph> functions, const CompileOptions& options);

/// Writes the program, and loads and verifies it like any other tape.
Tape make_tape(const tape::Program& program);

/// Takes the bytes without copying them. `label` is what messages call them.
Tape adopt_tape(SharedBytes bytes, std::string label);

}  // namespace spool

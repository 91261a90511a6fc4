// The order of the passes. Training puts autodiff and the optimiser between the two halves.
#pragma once

#include <spool/compile.hpp>

#include "compiler/codegen.hpp"
#include "core/file.hpp"

namespace spool {

/// The functions with `dims` fixed. Refuses a name that none of them has, and two of one name.
[[nodiscard]] std::vector<NamedFunction> with_dims(std::vector<NamedFunction> functions,
                                                   const CompileOptions& options);

/// Simplifies, recognises patterns and settles the layout. Every operation of the result that has
/// a gradient has its own rule for it.
[[nodiscard]] Graph canonicalize(Graph graph, const CompileOptions& options);

/// Packs, folds and fuses, until only leaves, views and primitives are left.
[[nodiscard]] Graph lower(Graph graph, const CompileOptions& options);
/// Likewise, in place. What the functions have in common is folded and packed once.
void lower(std::span<NamedGraph> functions, const CompileOptions& options);

/// Writes the program, and loads and verifies it like any other tape.
Tape make_tape(const tape::Program& program);

/// Takes the bytes without copying them. `label` is what messages call them.
Tape adopt_tape(SharedBytes bytes, std::string label);

}  // namespace spool

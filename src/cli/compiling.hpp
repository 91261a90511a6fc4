// What `compile` and `check` share, so that the one checks just what the other makes.
#pragma once

#include "cli/bindings.hpp"
#include "cli/recipe.hpp"

namespace spool::cli {

/// How to compile a model, as the command line says it.
struct Compiling {
  Bindings bindings;
  bool unoptimized = false;
  std::vector<std::string> skip_passes;
  std::vector<std::string> keep;
  bool train = false;
  Recipe recipe;
  std::size_t new_head = 0;

  Options options();
  /// Reads the files.
  CompileOptions read() const;
  /// None without --train.
  std::optional<TrainOptions> training(const CompileOptions& options);
};

}  // namespace spool::cli

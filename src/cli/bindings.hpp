// What the commands that compile an ONNX model to one tape share.
#pragma once

#include <spool/compile.hpp>

#include "cli/command.hpp"

namespace spool::cli {

/// The sizes and inputs that the command line fixes or declares.
struct Bindings {
  Dims dims;
  NamedTexts constants;
  NamedTexts types;

  Options options();
  bool are_given() const { return !dims.empty() || !constants.empty() || !types.empty(); }
  /// Reads the files.
  CompileOptions read() const;
};

/// The flags that would get a compilation further: "--constant axes=FILE.npy --dim batch=SIZE".
std::string flags_for(const NeedsBinding& needs);

/// Refuses, with those flags, for a command that takes them.
[[noreturn]] void ask_for_bindings(const NeedsBinding& needs);
/// Likewise, for one that has no use for the model until `compile` has been given them.
[[noreturn]] void ask_to_compile(const NeedsBinding& needs);

}  // namespace spool::cli

// What the commands that compile an ONNX model to one tape share.
#pragma once

#include <spool/compile.hpp>

#include "cli/command.hpp"

namespace spool::cli {

/// The inputs that the command line fixes or declares.
struct Bindings {
  NamedFiles constants;
  NamedFiles types;

  Options options();
  /// Reads the files.
  CompileOptions read() const;
};

/// The flags that would get a compilation further: "--constant axes=FILE.npy --dim batch=SIZE".
std::string flags_for(const NeedsBinding& needs);

[[noreturn]] void refuse(const NeedsBinding& needs);

}  // namespace spool::cli

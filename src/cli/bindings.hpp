// What the commands that compile an ONNX model to one tape share.
#pragma once

#include <spool/compile.hpp>

#include "cli/command.hpp"

namespace spool::cli {

/// The sizes and inputs that the command line fixes or declares.
struct Bindings {
  Dims dims;
  NamedFiles constants;
  NamedFiles types;

  Options options();
  bool are_given() const { return !dims.empty() || !constants.empty() || !types.empty(); }
  /// Reads the files.
  CompileOptions read() const;
};

/// The flags that would get a compilation further: "--constant axes=FILE.npy --dim batch=SIZE".
std::string flags_for(const NeedsBinding& needs);

/// Refuses to write a file that is `source`, which is `what` the command reads.
void check_differs(const std::string& output, const std::string& source, std::string_view what);

[[noreturn]] void refuse(const NeedsBinding& needs);

}  // namespace spool::cli

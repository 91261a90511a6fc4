// A tape as text, which docs/text-form.md describes and assemble.hpp reads back.
#pragma once

#include <spool/runtime.hpp>

#include <functional>
#include <string>
#include <string_view>

#include "core/colour.hpp"
#include "tape/program.hpp"

namespace spool {

struct ListingOptions {
  /// Prints the large tensors too, and refuses weights that differ from their checksum. `assemble`
  /// then gives back the bytes of any tape that Spool wrote.
  bool full = false;
  Paint paint = Paint();
};

/// Gives `write` the text piece by piece, so that it is never all in memory.
void disassemble(const Tape& tape, const ListingOptions& options,
                 const std::function<void(std::string_view)>& write);
std::string disassemble(const Tape& tape, const ListingOptions& options = {});

/// An instruction of a verified program, on one line, without its offset or a newline.
std::string print_instruction(const tape::Program& program, const tape::Function& function,
                              std::size_t offset, const Paint& paint);

}  // namespace spool

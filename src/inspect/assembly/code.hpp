// The second of the assembler's two passes, which looks up names and works out types.
#pragma once

#include "inspect/assembly/reader.hpp"

namespace spool::assembly {

/// Gives a function of `tape.program` its registers and code, and appends the kernels and messages
/// that are written in it. Every instruction then matches its layout; the rest is for the verifier.
/// Returns the word for each register, with the integer ones last.
std::vector<std::string> build_code(WrittenTape& tape, std::size_t function);

}  // namespace spool::assembly

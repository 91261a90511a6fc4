// Types in the text form, both ways.
#pragma once

#include "inspect/assembly/scanner.hpp"
#include "tape/program.hpp"

namespace spool::assembly {

DType read_dtype(Scanner& scanner);

/// Of a constant or a global: "[784, 10]".
Shape read_shape(Scanner& scanner);

/// Of a port: "f32[batch, pixel=784, row=n, ?m, 3]". That is the notation of `Type::parse`, with
/// quotes for any name, and "?m" for a free size on an axis that has no name.
std::string print_type(const Type& type);
Type read_type(Scanner& scanner);

/// Of a register, which has a rank but no sizes: "f32[_, _]", or "list of i64[]".
std::string print_register_type(const tape::Register& declared);
tape::Register read_register_type(Scanner& scanner);

}  // namespace spool::assembly

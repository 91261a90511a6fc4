// The elements of a constant or a global in the text form, both ways: "1.5", "[1, 2]", "splat 0",
// "base64 {AACAPw==}" for the bytes of a large one, or "..." where they are left out.
#pragma once

#include <functional>

#include "inspect/assembly/scanner.hpp"
#include "tape/program.hpp"

namespace spool::assembly {

using Write = std::function<void(std::string_view)>;

/// May take many lines, and does not end the last.
void print_elements(const tape::Stored& stored, bool full, const Write& write);

/// What `Stored::elements` holds. Refuses "...". Takes no more memory than the text warrants,
/// whatever the shape claims.
Tensor read_elements(Scanner& scanner, DType dtype, const Shape& shape);

}  // namespace spool::assembly

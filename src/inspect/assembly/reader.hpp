// The first of the assembler's two passes, which reads the lines. A name may be used above its
// declaration, so the code waits for the second.
#pragma once

#include "inspect/assembly/statements.hpp"

namespace spool::assembly {

struct WrittenTape {
  /// With all that is declared, but the functions have only their signatures.
  tape::Program program;
  std::vector<WrittenFunction> bodies;

  Names<tape::Place> stored{"constant or global"};
  Names<std::uint32_t> kernels{"kernel"};
  Names<std::uint32_t> messages{"message"};
  Names<std::uint32_t> imports{"import"};
  Names<std::uint32_t> functions{"function"};
};

/// Accepts any bytes, and throws a `Mistake` for malformed ones. The result views the text.
WrittenTape read_tape(std::string_view text);

}  // namespace spool::assembly

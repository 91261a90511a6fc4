// Any bytes as the text form. What assembles must come back through its own text, and is then run.
#include <algorithm>

#include "fuzz/fuzzing.hpp"
#include "inspect/assemble.hpp"
#include "inspect/disassemble.hpp"
#include "vm/handles.hpp"

namespace spool::testing {

void fuzz(std::span<const std::byte> bytes) {
  const Tape tape = assemble(text_of(bytes), "text");
  try {
    disassemble(tape);
    const Tape again = assemble(disassemble(tape, {.full = true}), "its listing");
    require(std::ranges::equal(tape.handle()->module->file().bytes(),
                               again.handle()->module->file().bytes()),
            "its listing assembles to other bytes");
  } catch (const Error& error) {
    require(false, error.what());
  }
  exercise(tape);
}

}  // namespace spool::testing

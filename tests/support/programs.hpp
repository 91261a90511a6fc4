// Programs written without the compiler, for tests of the tape and the VM.
#pragma once

#include <spool/runtime.hpp>

#include <string_view>
#include <vector>

#include "tape/program.hpp"

namespace spool::testing {

/// Reads instructions as `spool dis` prints them, with a newline or '|' between them, except that
/// every target is a number: "t1 = launch @0 t0<0; i0; 1>, c0, 4 | return t1".
std::vector<tape::Instruction> assemble(std::string_view text);

/// Each list of ports is of the form "x: f32[n]; count: i64[]".
tape::Signature signature(std::string name, std::string_view inputs, std::string_view outputs);

/// Has a register for each input, then one for each of `locals` ("f32[n]; list i64[]"), and as many
/// integer registers as the code writes.
tape::Function function(tape::Signature signature, std::string_view locals, std::string_view code);

/// The functions, with these for their code to name:
///
///     c0 'ramp' = f32 [1, 2, 3, 4]        @0 adds two f32 vectors, given the length
///     c1 'ones' = f32[4], a splat         @1 copies
///     c2 'one' = i64 1                    @2 subtracts two i64 scalars
///     g0 'total' = f32 [10, 20, 30, 40]   @3 multiplies two i64 scalars
///     g1 'zeros' = f32[4], a splat        @4 makes an i64 scalar of its integer
///     message @0 "the sizes differ"       @5 gathers along axis 0
tape::Program program_of(std::vector<tape::Function> functions);

/// Serialises the program and loads the bytes.
Tape tape_of(const tape::Program& program);

}  // namespace spool::testing

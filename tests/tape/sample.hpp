#pragma once

#include "support/programs.hpp"
#include "support/refusal.hpp"
#include "tape/file.hpp"
#include "tape/schema.hpp"
#include "tape/verify.hpp"

namespace spool::testing::tapes {

using tape::Program;
using Bytes = std::vector<std::byte>;
using Code = std::vector<std::uint8_t>;

inline constexpr const char* kEveryOpcode = R"(
    i0 = size t0, 0
    i1 = read t1, 0
    check @0 i0, 4
    t2 = launch @0 t0<3; i0; -1>, c0, i0
    g0, i0, i1 = move t2, i1, i0
    i0 = add i0, 9223372036854775807 | i0 = sub i0, -9223372036854775808 | i0 = mul i0, 128
    i0 = div i0, i1 | i0 = min i0, i1 | i0 = max i0, i1 | i0 = broadcast i0, i1
    i0 = less i0, i1 | i0 = equal i0, i1
    branch @16 i0
    jump @17
    t2 = call @0 t2, t1
    t2 = call_import @0 t2
    t4 = list t2, c0 | i0 = length t4 | t4 = insert @0 t4, t2, i0 | t4 = erase @0 t4, -1
    t2 = at @0 t4, 0 | t2 = join @0 t4, 0, 0
    return t2)";

/// In `code`, t0 and t2 are f32 vectors and t1 and t3 are i64 scalars. The first two are inputs.
/// t4 is a list of such vectors.
inline Program sample(std::string_view code = kEveryOpcode) {
  Program program = program_of({function(signature("predict", "x: f32[n]; k: i64[]", "y: f32[n]"),
                                         "f32[n]; i64[]; list f32[n]", code)});
  program.imports = {signature("host", "x: f32[row=4]", "y: f32[row=4]")};
  return program;
}

inline Bytes bytes_of(const Program& program) {
  const SharedBytes file = tape::serialize(program);
  return {file.bytes.begin(), file.bytes.end()};
}

/// Loads a program as if its checksum were right.
inline void load_schema(const Bytes& schema, const SharedBytes& weights) {
  tape::verify(tape::read_schema(copy_bytes(schema).bytes, weights));
}

}  // namespace spool::testing::tapes

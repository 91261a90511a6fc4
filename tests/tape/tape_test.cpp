#include <algorithm>
#include <cstring>

#include "inspect/disassemble.hpp"
#include "support/programs.hpp"
#include "support/refusal.hpp"
#include "tape/file.hpp"
#include "tape/schema.hpp"
#include "tape/verify.hpp"

namespace spool::testing {
namespace {

using namespace std::string_view_literals;
using tape::Program;
using Bytes = std::vector<std::byte>;
using Code = std::vector<std::uint8_t>;

constexpr const char* kEveryOpcode = R"(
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
Program sample(std::string_view code = kEveryOpcode) {
  Program program = program_of({function(signature("predict", "x: f32[n]; k: i64[]", "y: f32[n]"),
                                         "f32[n]; i64[]; list f32[n]", code)});
  program.imports = {signature("host", "x: f32[row=4]", "y: f32[row=4]")};
  return program;
}

Bytes bytes_of(const Program& program) {
  const SharedBytes file = tape::serialize(program);
  return {file.bytes.begin(), file.bytes.end()};
}

TEST(Code, SurvivesARoundTrip) {
  const std::vector<tape::Instruction> code = assemble(kEveryOpcode);
  EXPECT_TRUE(tape::decode(tape::encode(code)) == code);
}

TEST(Code, HasAFixedEncoding) {
  EXPECT_EQ(tape::encode(assemble("t2 = launch @5 c1<0; i3; 1>, 300 | return g0")),
            (Code{0, 5, 1, 1, 1, 2, 0, 0, 1, 3, 0, 1, 1, 0, 0xac, 2, 1, 0, 2, 18, 1, 2, 0, 0}));
  EXPECT_REFUSED(tape::encode(assemble("i0 = add 1")), "has 1 operands, not 2");
}

TEST(Code, CutAtAnyByteIsRefused) {
  Program program = sample();
  const Code code = tape::encode(program.functions[0].code);
  for (std::size_t size = 0; size < code.size(); ++size) {
    const Code cut(code.begin(), code.begin() + static_cast<std::ptrdiff_t>(size));
    const auto load = [&] {
      program.functions[0].code = tape::decode(cut);
      tape::verify(program);
    };
    EXPECT_TRUE(refusal(load)) << size;
  }
}

TEST(Code, RefusesMalformedBytes) {
  const std::pair<Code, const char*> rows[] = {
      {{18, 0, 99}, "instruction 1: this version of Spool knows no opcode 99"},
      {{14, 0x80}, "instruction 0: the code ends inside it"},
      {{18, 0xff, 0xff, 0xff, 0xff, 0x0f}, "the code ends inside it"},
      {{14, 0x80, 0x80, 0x80, 0x80, 0x10}, "4294967296 where at most 4294967295"},
      {{0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 2}, "more than 64 bits"},
      {{18, 1, 3, 0, 0}, "3 where at most 2"},     // The space of a place.
      {{15, 0, 2, 0}, "2 where at most 1"},        // The kind of an integer.
      {{18, 1, 0, 0, 14}, "14 where at most 13"},  // The rank of a view, plus one.
  };
  for (const auto& row : rows) EXPECT_REFUSED(tape::decode(row.first), row.second);
}

TEST(TapeFile, SurvivesARoundTrip) {
  Program program = sample();
  program.kernels.push_back({&primitives::kPad, {{"steps", Ints{1, 2}}, {"value", -0.5}}});
  program.kernels.push_back({&primitives::kReduce, {{"fold", std::string("sum")}}});
  const tape::File file(tape::serialize(program));
  file.verify_weights();
  EXPECT_EQ(bytes_of(file.program()), bytes_of(program));
  for (std::size_t i = 0; i < program.kernels.size(); ++i) {
    EXPECT_TRUE(file.program().kernels.at(i).attributes == program.kernels[i].attributes) << i;
  }
  for (const tape::Stored& stored : file.program().constants) {
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(stored.elements.bytes()) % kAlignment, 0);
  }
}

TEST(TapeFile, HasATextForm) {
  Program program =
      sample("i0 = size t0, 0 | check @0 i0, 4 | t2 = launch @0 t0<3; i0; -1>, c0, i0 | return t2");
  program.kernels.resize(1);
  EXPECT_EQ(disassemble(tape_of(program)), R"(tape 1
constant c0 'ramp': f32[4] = [1, 2, 3, 4]
constant c1 'ones': f32[4] = splat 1
constant c2 'one': i64[] = 1
global g0 'total': f32[4] = [10, 20, 30, 40]
global g1 'zeros': f32[4] = splat 0
import 'host'('x': f32[row=4]) -> ('y': f32[row=4])

function 'predict'(t0 'x': f32[n], t1 'k': i64[]) -> ('y': f32[n])
       register t3: i64[]
       register t4: list of f32[_]
    0  i0 = size t0, 0
    1  check 'the sizes differ' i0, 4
    2  t2: f32[_] = launch map t0<3; i0; -1>, c0, i0 body={add(x0, x1)@0} rank=1 from 'plus'
    3  return t2
)");
}

TEST(TapeFile, CutAtAnyByteIsRefused) {
  Bytes bytes = bytes_of(sample());
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_REFUSED(Tape::from_bytes({bytes.data(), size}), size == 0 ? "is empty" : "cut short")
        << size;
  }
  bytes.emplace_back();
  EXPECT_REFUSED(Tape::from_bytes(bytes), "1 bytes after its end");
}

TEST(TapeFile, ChangedAtAnyByteIsRefused) {
  const Bytes good = bytes_of(sample());
  tape::Header header;
  std::memcpy(&header, good.data(), sizeof(header));
  const std::pair<std::size_t, const char*> parts[] = {
      {offsetof(tape::Header, version), "it is not a tape"},
      {offsetof(tape::Header, reserved), "it has format version"},
      {sizeof(header), "its header is damaged"},
      {sizeof(header) + header.program_bytes, "its program is damaged"},
      {good.size(), "its weights are damaged"},
  };
  std::size_t at = 0;
  for (const auto& [end, message] : parts) {
    for (; at < end; ++at) {
      Bytes bytes = good;
      bytes[at] ^= std::byte{1} << at % 8;
      EXPECT_REFUSED(Tape::from_bytes(bytes).verify(), message) << at;
    }
  }
}

TEST(TapeFile, RefusesANewerFormat) {
  Bytes bytes = bytes_of(sample());
  bytes[offsetof(tape::Header, version)] = std::byte{2};
  EXPECT_REFUSED(Tape::from_bytes(bytes),
                 "format version 2, and this version of Spool reads format 1");
}

/// Loads a program as if its checksum were right.
void load_schema(const Bytes& schema, const SharedBytes& weights) {
  tape::verify(tape::read_schema(copy_bytes(schema).bytes, weights));
}

TEST(TapeSchema, DamageUnderAGoodChecksumIsHarmlessOrAnError) {
  const Bytes good = tape::write_schema(sample());
  const SharedBytes weights = copy_bytes(Bytes(5 * kAlignment));
  ASSERT_NO_THROW(load_schema(good, weights));
  std::size_t refused = 0;
  for (std::size_t at = 0; at < good.size(); ++at) {
    for (const std::byte flip : {std::byte{0x01}, std::byte{0x04}, std::byte{0xff}}) {
      Bytes schema = good;
      schema[at] ^= flip;
      if (refusal([&] { load_schema(schema, weights); })) ++refused;
    }
  }
  EXPECT_GT(refused, good.size());
}

TEST(TapeSchema, RefusesUnknownNamesAndMisplacedWeights) {
  Program program = sample("return t0");
  program.constants = {{"first", {0x76f0}, Tensor::zeros(DType::kU8, {0x76f0})},
                       {"last", {64}, Tensor::zeros(DType::kU8, {64})}};
  program.globals.clear();
  const SharedBytes weights = copy_bytes(Bytes(0x7740));
  const Bytes good = tape::write_schema(program);
  ASSERT_NO_THROW(load_schema(good, weights)) << "'last' ends exactly where the weights do";

  constexpr std::string_view kOffset = "\x00\x77\0\0\0\0\0\0"sv;
  constexpr std::array<std::string_view, 3> kRows[] = {
      {"gather", "gamble", "knows no primitive 'gamble'"},
      {"axis", "axle", "gather 'pick': this version of Spool knows no attribute 'axle'"},
      {"f32", "f24", "knows no element type 'f24'"},
      {"mul", "mod", "knows no scalar operator 'mod'"},
      {"mul", "neg", "neg takes 1 operands, not 2"},
      {kOffset, "\x01\x76", "tensor 'last': it is not aligned"},
      {kOffset, "\x40\x77", "tensor 'last': it lies outside the weights"},
      {kOffset, "\xc0\xff\xff\xff\xff\xff\xff\xff", "it lies outside the weights"},
  };
  for (const auto& [from, to, message] : kRows) {
    Bytes schema = good;
    const std::span<const std::byte> old = std::as_bytes(std::span(from));
    const auto found = std::search(schema.begin(), schema.end(), old.begin(), old.end());
    ASSERT_TRUE(found != schema.end()) << message;
    std::memcpy(&*found, to.data(), to.size());
    EXPECT_REFUSED(load_schema(schema, weights), std::string(message));
  }
}

TEST(Verifier, RefusesBadCode) {
  constexpr std::pair<const char*, const char*> kRows[] = {
      // Running off the end.
      {"", "function 'predict': it runs off its end"},
      {"t2 = move t0", "it runs off its end"},
      {"branch @0 1", "it runs off its end"},
      // An index that is one past the last.
      {"return t5",
       "function 'predict': instruction 0 (return): there is no register 5; there are 5"},
      {"t5 = move t0 | return t0", "there is no register 5"},
      {"return c3", "there is no constant 3"},
      {"return g2", "there is no global 2"},
      {"i0 = add i1, 1 | return t0", "there is no integer register 1"},
      {"t2 = launch @1 t0<0; 1; i0> | return t2", "there is no integer register 0"},
      {"jump @1", "there is no instruction 1"},
      {"branch @4294967295 0 | return t0", "there is no instruction 4294967295"},
      {"t2 = launch @6 t0 | return t2", "there is no kernel 6"},
      {"check @1 0, 0 | return t0", "there is no message 1"},
      {"call @1 | return t0", "there is no function 1"},
      {"call_import @1 | return t0", "there is no import 1"},
      // Counts.
      {"t2 = call @0 t0, t1, t1 | return t2", "it has 3 arguments where 2 belong"},
      {"call @0 t0, t1 | return t0", "it has 0 results where 1 belong"},
      {"t2 = call_import @0 | return t2", "it has 0 arguments where 1 belong"},
      {"return t0, t0", "it has 2 results where 1 belong"},
      {"t2 = move t0, t0 | return t2", "it has 1 results where 2 belong"},
      {"i0 = move 1, 2 | return t0", "it moves 2 integers to 1 registers"},
      {"launch @1 t0 | return t0", "it has 0 results where 1 belong"},
      {"t2 = launch @1 t0, t0 | return t2", "copy: it takes 1 tensors, not 2"},
      {"t2 = launch @0 t0, t0 | return t2", "map 'plus': 0 integers are too few for rank 1"},
      // Types.
      {"return t1", "it has i64 of rank 0 where f32 of rank 1 belongs"},
      {"t2 = call @0 t1, t0 | return t2", "it has i64 of rank 0 where f32 of rank 1"},
      {"t3 = call_import @0 t0 | return t0", "it has i64 of rank 0 where f32 of rank 1"},
      {"g0 = move t1 | return t0", "it has f32 of rank 1 where i64 of rank 0"},
      {"t2 = launch @1 t0<0; 1, 1; 0, 0> | return t2", "f32 of rank 1 where f32 of rank 2"},
      {"t2 = launch @0 t0, t1, 4 | return t2", "step 1 (input): it reads i64 as f32"},
      {"t2 = launch @5 t0, t0 | return t2", "'x' must hold i32 or i64, not f32"},
      {"i0 = read t0, 0 | return t0", "it reads f32 as an integer"},
      {"i0 = size t0, 1 | return t0", "the axis must be a number below the rank, 1"},
      {"i0 = size t0, -1 | return t0", "the axis must be a number"},
      {"i0 = move 0 | i0 = size t0, i0 | return t0", "the axis must be a number"},
      {"c0 = move t0 | return t0", "it writes to a constant"},
      {"return t0<0; 1; 1>", "only a launch takes views"},
      // Lists.
      {"t4 = list | return t4", "it has a list of f32 of rank 1 where f32 of rank 1 belongs"},
      {"t4 = list | t2 = launch @1 t4 | return t2", "it has a list of f32"},
      {"t4 = list | i0 = size t4, 0 | return t0", "it has a list of f32"},
      {"t4 = list | g0 = move t4 | return t0", "where a list of f32 of rank 1 belongs"},
      {"t4 = list | t4 = list t4 | return t0", "it has a list of f32"},
      {"t2 = list t0 | return t2", "where a list of f32 of rank 1 belongs"},
      {"t4 = list t1 | return t0", "it has i64 of rank 0 where f32 of rank 1"},
      {"i0 = length c0 | return t0", "where a list of f32 of rank 1 belongs"},
      {"t4 = list | t4 = insert @0 t4, t1, 0 | return t0", "it has i64 of rank 0"},
      {"t4 = list | t3 = at @0 t4, 0 | return t0", "it has i64 of rank 0"},
      {"t4 = list | t2 = join @0 t4, 0, 1 | return t2", "f32 of rank 1 where f32 of rank 2"},
      {"t4 = list | t2 = join @0 t4, 1, 0 | return t2", "the axis below the rank, 1"},
      // A read that some path reaches before a write.
      {"return t2", "instruction 0 may read t2 before it is written"},
      {"i0 = add i0, 1 | return t0", "instruction 0 may read i0"},
      {"t2 = launch @1 t0<i0; 1; 1> | i0 = move 0 | return t2", "instruction 0 may read i0"},
      {"branch @2 0 | t2 = move t0 | return t2", "instruction 2 may read t2"},
      {"jump @2 | t2 = move t0 | t0 = move t2 | jump @1", "instruction 2 may read t2"},
      {"branch @4 0 | t2 = move t0 | jump @3 | return t2 | jump @3", "instruction 3 may read t2"},
      {"i4000000000 = move 0 | return t0", "it has integer registers that it never writes"},
  };
  for (const auto& row : kRows) EXPECT_REFUSED(tape_of(sample(row.first)), row.second) << row.first;
}

TEST(Verifier, AcceptsAWriteOnEveryPath) {
  EXPECT_NO_THROW(
      tape_of(sample("branch @3 0 | t2 = move t0 | jump @4 | t2 = move c0 | return t2")));
}

TEST(Verifier, RefusesBadDeclarations) {
  const std::pair<void (*)(Program&), const char*> rows[] = {
      {[](Program& p) { p.globals[1].name = "total"; }, "two globals are called 'total'"},
      {[](Program& p) { p.imports.push_back(p.imports[0]); }, "two imports are called 'host'"},
      {[](Program& p) { p.functions.push_back(p.functions[0]); }, "two functions are called"},
      {[](Program& p) { p.functions[0].signature.inputs[1].name = "x"; }, "two inputs are called"},
      {[](Program& p) { p.functions[0].registers.resize(1); },
       "1 registers for its inputs where 2"},
      {[](Program& p) { p.functions[0].registers[0].rank = 2; }, "rank 2 where f32 of rank 1"},
      {[](Program& p) { p.functions[0].registers[3].rank = 13; }, "at most 12 axes, not 13"},
      {[](Program& p) { p.functions[0].integer_registers = 1; }, "there is no integer register 1"},
      {[](Program& p) { p.imports[0].inputs[0].type.axes.resize(13); }, "at most 12 axes"},
      {[](Program& p) { p.imports[0].inputs[0].type.axes[0].size = -2; }, "size -2 is negative"},
      {[](Program& p) { p.constants[1].shape = {-1}; }, "tensor 'ones': shape [-1] has a negative"},
      {[](Program& p) {
         p.constants[1].shape = {1LL << 32, 1LL << 32};
       },
       "too many elements"},
      {[](Program& p) { p.globals[0].shape = {33}; }, "'total': it lies outside the weights"},
      {[](Program& p) { p.kernels[0].attributes = {}; }, "attribute 'rank' is missing"},
      {[](Program& p) { p.kernels[0].attributes.set("rank", 1.0); }, "'rank' must be an integer"},
      {[](Program& p) {
         tape::Function& function = p.functions[0];
         tape::Instruction reads_all{tape::Opcode::kMove};
         while (function.registers.size() < 40000) {
           const auto index = static_cast<std::uint32_t>(function.registers.size());
           function.registers.push_back({DType::kF32, 0});
           reads_all.tensors.push_back({{tape::Place::Space::kRegister, index}});
           reads_all.tensor_results.push_back(reads_all.tensors.back().place);
         }
         std::vector<tape::Instruction> code;
         for (std::uint32_t at = 1; at <= 10000; ++at) code.push_back({tape::Opcode::kJump, at});
         code.push_back(reads_all);
         function.code.insert(function.code.begin(), code.begin(), code.end());
       },
       "too many jumps and registers"},
  };
  for (const auto& [damage, message] : rows) {
    Program program = sample();
    damage(program);
    EXPECT_REFUSED(tape_of(program), message);
  }
}

TEST(Verifier, RefusesBadExpressions) {
  using enum ScalarOp;
  const std::pair<void (*)(Expression&), const char*> rows[] = {
      {[](Expression& e) { e.steps[2].operands[1] = 2; },
       "step 2 (add): it reads step 2, not an earlier"},
      {[](Expression& e) { e.steps[2].dtype = DType::kF64; }, "it gives f32, not f64"},
      {[](Expression& e) { e.steps[2].op = kAnd; }, "it takes bool or integers, not f32"},
      {[](Expression& e) { e.steps[2].op = kSelect; }, "the condition must be bool"},
      {[](Expression& e) {
         e.steps[1] = {kIndex, DType::kI64};
       },
       "one element type, not f32 and i64"},
      {[](Expression& e) { e.add_leaf(kInput, DType::kF32, 2); }, "there is no input 2"},
      {[](Expression& e) { e.add_leaf(kIndex, DType::kI64, 1); }, "there is no index 1"},
      {[](Expression& e) { e.add_leaf(kArgument, DType::kI64, 0); }, "there is no argument 0"},
      {[](Expression& e) { e.add_leaf(kConstant, DType::kBool, 2); }, "not a value of bool"},
      {[](Expression& e) { e.steps.resize(kMaxSteps + 1); }, "at most 256 steps"},
      {[](Expression& e) { e.results = {}; }, "must have 1 to 256 results"},
      {[](Expression& e) { e.results = {3}; }, "returns step 3, which it lacks"},
  };
  for (const auto& [damage, message] : rows) {
    Program program = sample();
    Expression body = program.kernels[0].attributes.expression("body");
    damage(body);
    program.kernels[0].attributes.set("body", body);
    EXPECT_REFUSED(tape_of(program), message);
  }
}

}  // namespace
}  // namespace spool::testing

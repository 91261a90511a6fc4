#include <algorithm>
#include <cstring>

#include "inspect/disassemble.hpp"
#include "support/limits.hpp"
#include "tape/sample.hpp"

namespace spool::testing::tapes {
namespace {

TEST(Code, SurvivesARoundTrip) {
  const std::vector<tape::Instruction> code = assemble(kEveryOpcode);
  EXPECT_TRUE(tape::decode(tape::encode(code)) == code);
}

TEST(Code, HasAFixedEncoding) {
  EXPECT_EQ(tape::encode(assemble("t2 = launch @5 c1<0; i3; 1>, 300 | return g0")),
            (Code{0, 5, 1, 1, 1, 2, 0, 0, 1, 3, 0, 1, 1, 0, 0xac, 2, 1, 0, 2, 18, 1, 2, 0, 0}));
  EXPECT_REFUSED(tape::encode(assemble("i0 = add 1")), "has 1 operands, not 2");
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

/// Has every entry of the vector that holds `count` references refer to the same thing as its last.
void share_last_entry(Bytes& schema, std::uint32_t count) {
  const std::span words(reinterpret_cast<std::uint32_t*>(schema.data()), schema.size() / 4);
  const auto length = std::ranges::find(words, count);
  ASSERT_TRUE(length != words.end());
  for (std::uint32_t entry = 1; entry < count; ++entry)
    length[entry] = length[count] + 4 * (count - entry);
}

TEST(TapeSchema, RefusesASmallProgramThatStandsForAHugeOne) {
  constexpr std::uint32_t kCount = 1237;
  const SharedBytes weights = copy_bytes(Bytes(1 << 14));
  const std::pair<void (*)(Program&), const char*> rows[] = {
      {[](Program& p) { p.messages.resize(kCount), p.messages.back().resize(1 << 14, 'x'); },
       "used too many times"},
      {[](Program& p) {
         p.kernels.resize(kCount, {&primitives::kPad});
         p.kernels.back().attributes.set("steps", Ints(1 << 12, 1));
       },
       "used too many times"},
      {[](Program& p) {
         p.globals.clear();
         p.constants.assign(kCount, {"", {0}, Tensor()});
         p.constants.back() = {"table", {4096}, Tensor::zeros(DType::kF32, {4096})};
       },
       "tensor 'table': it overlaps other tensors"},
  };
  for (const auto& [grow, message] : rows) {
    Program program = sample("return t0");
    grow(program);
    Bytes schema = tape::write_schema(program);
    ASSERT_NO_THROW(load_schema(schema, weights)) << message;
    share_last_entry(schema, kCount);
    EXPECT_REFUSED(load_schema(schema, weights), message);
  }
}

TEST(TapeSchema, WritesALongTextOftenEnoughToBeRead) {
  Program program = sample();
  program.messages.assign(500, std::string(10'000, 'x'));
  EXPECT_EQ(tape::File(tape::serialize(program)).program().messages, program.messages);
}

TEST(TapeFile, KeepsToTheLimitsOfTheProcess) {
  // Each of three loops jumps back into the one around it, so what is live spreads a level at a
  // time.
  const char* loops = "t2 = move t0 | branch @0 0 | branch @1 0 | branch @2 0 | return c0";
  const std::tuple<const char*, std::uint64_t, const char*, const char*> rows[] = {
      {"max_rank", 2, "return t0", "a tensor has 2 axes, and max_rank is 1"},
      {"max_nodes", 3, "t2 = move t0 | t2 = move t2 | return t2",
       "its instructions passed max_nodes, 2"},
      {"max_nesting", 2, loops, "a loop is nested 2 deep, and max_nesting is 1"},
  };
  for (const auto& [name, enough, code, message] : rows) {
    Program program = sample(code);
    program.functions[0].registers[3].rank = 2;
    const ScopedLimit fitting(name, enough);
    EXPECT_NO_THROW(tape_of(program)) << name;
    const ScopedLimit lower(name, enough - 1);
    EXPECT_REFUSED(tape_of(program), message);
  }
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
      {[](Program& p) { p.functions[0].integer_registers = 1; }, "there is no integer register 1"},
      {[](Program& p) { p.kernels[0].attributes = {p.kernels[0].attributes.all()[0]}; },
       "attribute 'rank' is missing"},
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
}  // namespace spool::testing::tapes

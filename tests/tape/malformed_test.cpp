// Ten ways in which a reader of bytecode that trusts its input goes wrong, a test for each.
#include <algorithm>
#include <cstring>

#include "support/scratch.hpp"
#include "tape/sample.hpp"

namespace spool::testing::tapes {
namespace {

using namespace std::string_view_literals;

/// Each row is code for `sample`, and its refusal.
void expect_bad_code(std::initializer_list<std::pair<const char*, const char*>> rows) {
  for (const auto& row : rows) EXPECT_REFUSED(tape_of(sample(row.first)), row.second) << row.first;
}

/// Each row is some bytes of a program, what is written over them, and the refusal. The program's
/// last tensor has the offset `kLastOffset`, and ends exactly where the weights do.
void expect_bad_bytes(std::initializer_list<std::array<std::string_view, 3>> rows) {
  Program program = sample("return t0");
  program.constants = {{"first", {0x76f0}, Tensor::zeros(DType::kU8, {0x76f0})},
                       {"last", {64}, Tensor::zeros(DType::kU8, {64})}};
  program.globals.clear();
  const SharedBytes weights = copy_bytes(Bytes(0x7740));
  const Bytes good = tape::write_schema(program);
  ASSERT_NO_THROW(load_schema(good, weights));
  for (const auto& [from, to, message] : rows) {
    Bytes schema = good;
    const std::span<const std::byte> old = std::as_bytes(std::span(from));
    const auto found = std::search(schema.begin(), schema.end(), old.begin(), old.end());
    ASSERT_TRUE(found != schema.end()) << message;
    std::memcpy(&*found, to.data(), to.size());
    EXPECT_REFUSED(load_schema(schema, weights), std::string(message));
  }
}
constexpr std::string_view kLastOffset = "\x00\x77\0\0\0\0\0\0"sv;

/// The first element that the sample gives for x = [5, 6, 7, 8] and this k.
float first_result(const Tape& tape, std::int64_t k = 0) {
  constexpr std::array<float, 4> kX{5, 6, 7, 8};
  Session session(tape, {.max_memory = 1 << 20, .max_steps = 10'000});
  const NamedTensors results = session.run({{"x", view(kX, {4})}, {"k", Tensor::scalar(k)}});
  return results.get("y").values<float>()[0];
}
float first_result(std::string_view code, std::int64_t k = 0) {
  return first_result(tape_of(sample(code)), k);
}

TEST(Malformed, Truncation) {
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

  Bytes bytes = bytes_of(sample());
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_REFUSED(Tape::from_bytes({bytes.data(), size}), size == 0 ? "is empty" : "cut short")
        << size;
  }
  bytes.emplace_back();
  EXPECT_REFUSED(Tape::from_bytes(bytes), "1 bytes after its end");

  expect_bad_code({
      {"", "function 'predict': it runs off its end"},
      {"t2 = move t0", "it runs off its end"},
      {"branch @0 1", "it runs off its end"},
  });
}

TEST(Malformed, OffByOne) {
  expect_bad_code({
      {"return t5",
       "function 'predict': instruction 0 (return): there is no register 5; there are 5"},
      {"t5 = move t0 | return t0", "there is no register 5"},
      {"return c3", "there is no constant 3"},
      {"return g2", "there is no global 2"},
      {"i0 = add i1, 1 | return t0", "there is no integer register 1"},
      {"t2 = launch @1 t0<0; 1; i0> | return t2", "there is no integer register 0"},
  });
  expect_bad_bytes({{kLastOffset, "\x40\x77", "tensor 'last': it lies outside the weights"}});
}

/// A target counts instructions, so it cannot lie inside one.
TEST(Malformed, BranchTargets) {
  expect_bad_code({
      {"jump @1", "there is no instruction 1"},
      {"branch @4294967295 0 | return t0", "there is no instruction 4294967295"},
  });
  EXPECT_REFUSED(tape::decode(Code{14, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1}),
                 "at most 4294967295");
}

TEST(Malformed, AlignmentAndByteOrder) {
  expect_bad_bytes({{kLastOffset, "\x01\x76", "tensor 'last': it is not aligned"}});

  Bytes bytes = bytes_of(sample("return c0"));
  bytes.insert(bytes.begin(), std::byte{});
  EXPECT_EQ(first_result(Tape::from_bytes(std::span(bytes).subspan(1))), 1);

  bytes.erase(bytes.begin());
  std::ranges::reverse(std::span(bytes).subspan(offsetof(tape::Header, version), 4));
  EXPECT_REFUSED(Tape::from_bytes(bytes), "it has format version 16777216");
}

TEST(Malformed, OrdinalsAndTags) {
  expect_bad_code({
      {"t2 = launch @6 t0 | return t2", "there is no kernel 6"},
      {"check @1 0, 0 | return t0", "there is no message 1"},
      {"call @1 | return t0", "there is no function 1"},
      {"call_import @1 | return t0", "there is no import 1"},
  });
  expect_bad_bytes({
      {"gather", "gamble", "knows no primitive 'gamble'"},
      {"axis", "axle", "gather 'pick': this version of Spool knows no attribute 'axle'"},
      {"rank", "body", "has attribute 'body' twice"},
      {"f32", "f24", "knows no element type 'f24'"},
      {"mul", "mod", "knows no scalar operator 'mod'"},
  });
  EXPECT_REFUSED(tape::decode(Code{25}), "knows no opcode 25");
  EXPECT_REFUSED(first_result("t2 = call_import @0 t0 | return t2"), "import 'host' is not bound");
}

TEST(Malformed, Arity) {
  expect_bad_code({
      {"t2 = call @0 t0, t1, t1 | return t2", "it has 3 arguments where 2 belong"},
      {"call @0 t0, t1 | return t0", "it has 0 results where 1 belong"},
      {"t2 = call_import @0 | return t2", "it has 0 arguments where 1 belong"},
      {"return t0, t0", "it has 2 results where 1 belong"},
      {"t2 = move t0, t0 | return t2", "it has 1 results where 2 belong"},
      {"i0 = move 1, 2 | return t0", "it moves 2 integers to 1 registers"},
      {"launch @1 t0 | return t0", "it has 0 results where 1 belong"},
      {"t2 = launch @1 t0, t0 | return t2", "copy: it takes 1 tensors, not 2"},
      {"t2 = launch @0 t0, t0 | return t2", "map 'plus': 0 integers are too few for rank 1"},
  });
  expect_bad_bytes({{"mul", "neg", "neg takes 1 operands, not 2"}});
}

TEST(Malformed, RegistersThatAreUnwrittenOrOfAnotherType) {
  expect_bad_code({
      {"return t2", "instruction 0 may read t2 before it is written"},
      {"i0 = add i0, 1 | return t0", "instruction 0 may read i0"},
      {"t2 = launch @1 t0<i0; 1; 1> | i0 = move 0 | return t2", "instruction 0 may read i0"},
      {"branch @2 0 | t2 = move t0 | return t2", "instruction 2 may read t2"},
      {"jump @2 | t2 = move t0 | t0 = move t2 | jump @1", "instruction 2 may read t2"},
      {"branch @4 0 | t2 = move t0 | jump @3 | return t2 | jump @3", "instruction 3 may read t2"},
      {"i4000000000 = move 0 | return t0", "it has integer registers that it never writes"},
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
  });
}

TEST(Malformed, Sizes) {
  const std::pair<void (*)(Program&), const char*> rows[] = {
      {[](Program& p) { p.functions[0].registers[3].rank = 13; },
       "a tensor has 13 axes, and max_rank is 12"},
      {[](Program& p) { p.imports[0].inputs[0].type.axes.resize(13); }, "max_rank is 12"},
      {[](Program& p) { p.imports[0].inputs[0].type.axes[0].size = -2; }, "size -2 is negative"},
      {[](Program& p) { p.constants[1].shape = {-1}; }, "tensor 'ones': shape [-1] has a negative"},
      {[](Program& p) {
         p.constants[1].shape = {1LL << 32, 1LL << 32};
       },
       "too many elements"},
      {[](Program& p) { p.globals[0].shape = {33}; }, "'total': it lies outside the weights"},
  };
  for (const auto& [damage, message] : rows) {
    Program program = sample();
    damage(program);
    EXPECT_REFUSED(tape_of(program), message);
  }
  expect_bad_bytes({{kLastOffset, "\xc0\xff\xff\xff\xff\xff\xff\xff", "outside the weights"}});
}

TEST(Malformed, MovesThatOverlap) {
  EXPECT_EQ(first_result("t2 = move c0 | t0, t2 = move t2, t0 | return t2"), 5);
  EXPECT_EQ(first_result("i0, i1 = move 1, 2 | i0, i1 = move i1, i0 | t2 = launch @1 t0<i1; 4; 0> |"
                         "return t2"),
            6);
  expect_bad_code(
      {{"t2, t3 = move t1, t0 | return t2", "it has f32 of rank 1 where i64 of rank 0"}});
}

TEST(Malformed, WhatIsLeftToRunTime) {
  const char* sized = "i0 = read t1, 0 | t2 = launch @1 t0<0; i0; 1> | return t2";
  EXPECT_REFUSED(first_result(sized, 5), "reaches elements 0 to 4 of a tensor that has 4");
  EXPECT_REFUSED(first_result(sized, -1), "negative size");
  EXPECT_REFUSED(first_result("t2 = call @0 t0, t1 | return t2"), "max_call_depth");
  EXPECT_REFUSED(first_result("jump @0"), "max_steps");

  Program program = sample("return c0");
  program.constants[1].shape = {std::int64_t{1} << 50};
  EXPECT_REFUSED(first_result(tape_of(program)), "would take 4.0 PiB, and max_memory is 1.0 MiB");

  const ScratchDirectory folder;
  tape_of(sample("return c0")).save(folder / "a.tape");
  const Tape mapped = Tape::load(folder / "a.tape");
  std::filesystem::remove(folder / "a.tape");
  EXPECT_EQ(first_result(mapped), 1);
}

}  // namespace
}  // namespace spool::testing::tapes

#include <fstream>
#include <numeric>
#include <thread>

#include "support/scratch.hpp"
#include "vm/machines.hpp"

namespace spool::testing::machines {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Tensors = std::vector<Tensor>;

INSTANTIATE_TEST_SUITE_P(Devices, Vm, ::testing::ValuesIn(devices()),
                         [](const auto& device) { return device.param; });

TEST_P(Vm, ComputesIntegers) {
  constexpr std::pair<const char*, std::int64_t> kRows[] = {
      {"add -7, 2", -5},     {"sub -7, 2", -9},
      {"mul -7, 2", -14},    {"div -7, 2", -4},
      {"div 7, -2", -4},     {"min -7, 2", -7},
      {"max -7, 2", 2},      {"less -7, 2", 1},
      {"less 2, 2", 0},      {"equal 2, 2", 1},
      {"equal 2, 3", 0},     {"broadcast 1, 0", 0},
      {"broadcast 5, 1", 5}, {"size c1, 0", 4},
      {"read c2, 0", 1},     {"move 1 | i1 = move 10 | i0, i1 = move i1, i0 | i0 = sub i0, i1", 9},
  };
  for (const auto& [code, expected] : kRows) {
    Session session =
        open(on_number(std::string("i0 = ") + code + " | t1 = launch @4 i0 | return t1"));
    EXPECT_EQ(run(session, 0), expected) << code;
  }
}

TEST_P(Vm, ComputesTensorsAndLeavesItsInputAlone) {
  const std::pair<const char*, Floats> rows[] = {
      {"return t0", {5, 6, 7, 8}},
      {"return c1", {1, 1, 1, 1}},
      {"t1 = launch @0 c1, g1, 4 | return t1", {1, 1, 1, 1}},
      {"t0 = launch @0 t0, c0, 4 | return t0", {6, 8, 10, 12}},
      {"t1 = launch @1 t0<3; 2; -2> | return t1", {8, 6}},
      {"t1 = launch @1 t0<9; 0; 1> | return t1", {}},
      {"t1 = launch @0 t0, c0<2; ; >, 4 | return t1", {8, 9, 10, 11}},
      // A swap.
      {"t1 = move c0 | t0, t1 = move t1, t0 | t2 = launch @0 t0, t1<0; ; >, 4 | return t2",
       {6, 7, 8, 9}},
      // Updates in place, of a tensor that is still wanted or that is read in another order.
      {"t1 = launch @1 t0 | t2 = move t1 | t1 = launch @0 t1, c0, 4 | return t2", {5, 6, 7, 8}},
      {"t1 = launch @1 t0 | jump @2 | t1 = launch @0 t1, t1<3; 4; -1>, 4 | return t1",
       {13, 13, 13, 13}},
      {"t1 = move c0 | t1 = launch @0 t1, t0, 4 | t1 = launch @0 t1, c0, 4 | return t1",
       {7, 10, 13, 16}},
      // A loop that enters a run of launches in its middle.
      {"i0 = move 3 | t1 = launch @1 t0 | t1 = launch @0 t1, c0, 4 | i0 = sub i0, 1 | branch @2 i0 "
       "| return t1",
       {8, 12, 16, 20}},
  };
  for (const auto& [code, expected] : rows) {
    Session session = open(on_vector("predict", code));
    const Tensor x = vector_of({5, 6, 7, 8});
    for (int repeat = 0; repeat < 2; ++repeat) {
      Tensor y = session.run({{"x", x}}).get("y");
      EXPECT_EQ(floats(y), expected) << code;
      std::ranges::fill(y.mutable_values<float>(), -1.0F);  // The caller owns a result.
      EXPECT_THAT(floats(x), ElementsAre(5, 6, 7, 8)) << code;
    }
  }
}

TEST_P(Vm, LoopsAndBranches) {
  Session collatz = open(on_number(R"(
      i0 = read t0, 0 | i1 = move 0
      i2 = equal i0, 1 | branch @14 i2
      i1 = add i1, 1
      i3 = div i0, 2 | i2 = mul i3, 2 | i2 = less i2, i0 | branch @11 i2
      i0 = move i3 | jump @2
      i0 = mul i0, 3 | i0 = add i0, 1 | jump @2
      t1 = launch @4 i1 | return t1)"));
  EXPECT_EQ(run(collatz, 1), 0);
  EXPECT_EQ(run(collatz, 27), 111);
}

TEST_P(Vm, RefusesWhatOnlyRunningShowsAndStaysUsable) {
  const struct {
    const char* code;  ///< Has k in i0 and in t1, and sets t2.
    std::int64_t bad;
    const char* message;
  } rows[] = {
      {"t2 = launch @1 t0<i0; 3; 1>", 2,
       "copy: a view reaches elements 2 to 4 of a tensor that has 4"},
      {"t2 = launch @1 t0<0; 2; i0>", -1, "a view reaches elements -1 to 0"},
      {"t2 = launch @1 t0<0; 4; i0>", INT64_MAX, "overflows 64 bits"},
      {"t2 = launch @1 t0<0; i0; 0>", -1, "negative size"},
      {"t2 = launch @0 t0, c0<0; i0; 1>, 4", 3,
       "map 'plus': axis 0 of 'x' (4) must equal axis 0 of 'ramp' (3)"},
      {"t2 = launch @5 t0, t1<0; 1; 0>", 4, "gather 'pick': index 4 is out of range"},
      {"check @0 i0, 1 | t2 = move t0", 5, "the sizes differ (5 is not 1)"},
      {"i0 = div 1, i0 | t2 = move t0", 0, "1 is divided by zero"},
      {"i0 = add 1, i0 | t2 = move t0", INT64_MAX, "overflows 64 bits"},
      {"t3 = launch @1 t1<0; i0; 0> | i0 = read t3, 0 | t2 = move t0", 0,
       "i64[0] has no element 0 to read"},
  };
  for (const auto& row : rows) {
    Session session =
        open(function(signature("predict", "x: f32[4]; k: i64[]", "y: f32[m]"), "f32[m]; i64[m]",
                      std::string("i0 = read t1, 0 | ") + row.code + " | return t2"));
    const auto run_with = [&](std::int64_t k) {
      return floats(session.run({{"x", vector_of({5, 6, 7, 8})}, {"k", number(k)}}));
    };
    const Floats before = run_with(1);
    EXPECT_REFUSED(run_with(row.bad), row.message);
    EXPECT_EQ(run_with(1), before) << row.code;
  }
}

TEST_P(Vm, ChecksInputsAndResults) {
  Session session =
      open(function(signature("predict", "a: f32[n]; b: f32[n]", "y: f32[2]"), "", "return t1"));
  const Tensor two = vector_of({1, 2});
  const Tensor three = vector_of({1, 2, 3});
  const std::pair<NamedTensors, const char*> rows[] = {
      {{{"a", two}}, "input 'b' (f32[n]) is missing"},
      {{{"a", two}, {"a", two}}, "input 'a' is given twice"},
      {{{"c", two}}, "there is no input 'c'; the inputs are 'a', 'b'"},
      {{{"", two}, {"", two}, {"", two}}, "too many inputs"},
      {{{"a", two}, {"b", number(1)}}, "input 'b' must be f32[n], not i64[]: the element type"},
      {{{"a", two}, {"b", two.reshaped({1, 2})}}, "the number of axes differs"},
      {{{"a", two}, {"b", three}}, "axis 0 is 3, but axis 0 of 'a' has set n to 2"},
      {{{"a", three}, {"b", three}}, "result 'y' must be f32[2], not f32[3]"},
  };
  for (const auto& row : rows) EXPECT_REFUSED(session.run(row.first), row.second);
  EXPECT_THAT(floats(session.run({{"b", vector_of({8, 9})}, {"a", two}})), ElementsAre(8, 9));
}

TEST_P(Vm, TiesNoFreeSizesThatHaveNoSymbol) {
  tape::Function nameless =
      function(signature("predict", "a: f32[n]; b: f32[n]", "y: f32[n]"), "", "return t1");
  for (tape::Port& port : nameless.signature.inputs) port.type.axes[0].size = Size::symbol("");
  EXPECT_THAT(floats(open(nameless).run({{"a", vector_of({1})}, {"b", vector_of({2, 3})}})),
              ElementsAre(2, 3));
}

TEST_P(Vm, TakesMoreShapesThanItKeepsPlans) {
  Session session = open(on_vector("predict", R"(
      i0 = size t0, 0 | t1 = launch @0 t0, t0, i0 | t2 = launch @0 t1, t0, i0 | return t2)"));
  for (std::size_t turn = 0; turn < 200; ++turn) {
    Floats x(turn * turn % 53);
    std::iota(x.begin(), x.end(), static_cast<float>(turn));
    const Floats y = call(session, "predict", x);
    for (float& element : x) element *= 3;
    ASSERT_EQ(y, x);
  }
}

TEST_P(Vm, CallsImports) {
  tape::Program program = program_of({on_vector("predict", R"(
      t1 = call_import @0 t0 | t1 = launch @0 t1, c0, 4 | return t1)")});
  program.imports = {signature("host", "x: f32[4]", "y: f32[4]")};
  Session session = open(tape_of(program));
  const auto predict = [&] { return call(session, "predict", {5, 6, 7, 8}); };
  EXPECT_REFUSED(predict(), "import 'host' is not bound");
  EXPECT_REFUSED(session.bind("guest", {}), "no import 'guest'; it has 'host'");

  const std::pair<Tensors, const char*> rows[] = {
      {{}, "import 'host': there must be 1 results, not 0"},
      {{number(1)}, "result 'y' must be f32[4], not i64[]"},
      {{vector_of({1})}, "axis 0 is 1, not 4"},
  };
  for (const auto& [results, message] : rows) {
    session.bind("host", [wrong = results](const Tensors&) { return wrong; });
    EXPECT_REFUSED(predict(), message);
  }
  session.bind("host", [](const Tensors&) -> Tensors { throw std::runtime_error("no luck"); });
  EXPECT_REFUSED(predict(), "import 'host': no luck");

  session.bind("host", [](const Tensors& inputs) { return inputs; });
  EXPECT_THAT(predict(), ElementsAre(6, 8, 10, 12));
  EXPECT_REFUSED(call(session, "predict", {1}), "import 'host': input 'x' must be f32[4]");
}

TEST_P(Vm, UpdatingAGlobalChangesNothingElse) {
  const Tape tape = tape_of(accumulator());
  Session session = open(tape);
  const Session other = open(tape);
  const NamedTensors first = session.call("add", {{"x", vector_of({1, 1, 1, 1})}});
  const Tensor copy = session.get_global("total");
  EXPECT_THAT(call(session, "add", {1}), ElementsAre(12, 22, 32, 42));
  EXPECT_THAT(call(session, "add_keeping_old", {1}), ElementsAre(12, 22, 32, 42));
  EXPECT_THAT(floats(session.get_global("total")), ElementsAre(13, 23, 33, 43));

  EXPECT_THAT(floats(first), ElementsAre(11, 21, 31, 41));
  EXPECT_THAT(floats(copy), ElementsAre(11, 21, 31, 41));
  EXPECT_THAT(floats(other.get_global("total")), ElementsAre(10, 20, 30, 40));
  EXPECT_NO_THROW(tape.verify());
}

TEST_P(Vm, AGlobalKeepsNoneOfTheCallersMemory) {
  Session session = open(tape_of(accumulator()));
  Tensor x = vector_of({1, 2, 3, 4});
  session.call("keep", {{"x", x}});
  x.mutable_values<float>()[0] = 9;
  EXPECT_THAT(call(session, "add", {1}), ElementsAre(2, 3, 4, 5));
  EXPECT_THAT(floats(session.get_global("zeros")), ElementsAre(1, 2, 3, 4));

  session.set_global("total", x);
  EXPECT_THAT(call(session, "add", {1}), ElementsAre(10, 3, 4, 5));
  EXPECT_THAT(floats(x), ElementsAre(9, 2, 3, 4));
}

TEST_P(Vm, RefusesWhatTheTapeLacks) {
  Session session = open(tape_of(accumulator()));
  EXPECT_REFUSED(session.call("hidden"), "no function 'hidden'; it has 'add', ");
  EXPECT_REFUSED(session.get_global("sum"), "no global 'sum'; it has 'total', 'zeros'");
  EXPECT_REFUSED(session.set_global("total", vector_of({1})), "global 'total' must be f32[4]");
}

TEST_P(Vm, SavesItsGlobalsOverTheFileItRunsFrom) {
  const ScratchDirectory directory;
  const std::filesystem::path path = directory / "model.tape";
  tape_of(accumulator()).save(path);
  Session session = open(Tape::load(path));
  call(session, "add", {1, 2, 3, 4});
  session.set_global("zeros", vector_of({7, 7, 7, 8}));
  session.save(path);
  session.tape().verify();

  Session resumed = open(Tape::load(path));
  resumed.tape().verify();
  EXPECT_THAT(floats(resumed.get_global("zeros")), ElementsAre(7, 7, 7, 8));
  EXPECT_THAT(call(resumed, "add", {1}), ElementsAre(12, 23, 34, 45));
}

TEST_P(Vm, DoesNotSaveDamagedWeights) {
  const ScratchDirectory directory;
  const std::filesystem::path path = directory / "model.tape";
  tape_of(accumulator()).save(path);
  std::fstream(path).seekp(-1, std::ios::end).put('!');
  EXPECT_REFUSED(open(Tape::load(path)).save(path), "its weights are damaged");
}

TEST_P(Vm, ServesManyThreads) {
  constexpr int kTurns = 300;
  tape::Program program = accumulator();
  program.functions.push_back(on_vector("double", kDouble));
  Session session = open(tape_of(program), {.threads = 2});
  std::vector<std::jthread> threads;
  for (std::size_t self = 1; self <= 6; ++self) {
    threads.emplace_back([&, self] {
      for (int turn = 0; turn < kTurns; ++turn) {
        const auto x = static_cast<float>(turn);
        ASSERT_EQ(call(session, "double", Floats(self, x)), Floats(self, 2 * x));
        call(session, self % 2 == 0 ? "add" : "add_indirectly", {1});
        const Floats seen = call(session, "peek", {0, -10, -20, -30});
        ASSERT_EQ(seen, Floats(4, seen[0])) << "half of an update shows";
      }
    });
  }
  threads.clear();
  EXPECT_EQ(floats(session.get_global("total"))[0], 10 + 6 * kTurns);
}

TEST_P(Vm, FillsTheCallersBuffersOrNone) {
  Session session =
      open(function(signature("predict", "", "a: f32[4]; b: i64[]"), "", "return c0, c2"));
  std::array<float, 4> a{};
  std::int64_t b = 0;
  spool_buffer buffers[] = {{"b", &b, sizeof(b), 0, 0, 0, {}},
                            {"a", a.data(), sizeof(a) - 1, 0, 0, 0, {}}};
  const auto fill = [&] {
    return spool_call_into(session.handle(), nullptr, nullptr, 0, buffers, 2);
  };

  EXPECT_EQ(fill(), SPOOL_ERROR);
  EXPECT_STREQ(spool_error(), "result 'a' (f32[4]) takes 16 bytes, and its buffer has 15");
  EXPECT_EQ(std::tuple(buffers[1].size, buffers[1].dtype, buffers[1].rank, buffers[1].shape[0]),
            std::tuple(sizeof(a), SPOOL_F32, 1, 4));
  EXPECT_EQ(b, 0);

  buffers[1].capacity = sizeof(a);
  EXPECT_EQ(fill(), SPOOL_OK);
  EXPECT_THAT(a, ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(b, 1);

  buffers[0].name = "c";
  EXPECT_EQ(fill(), SPOOL_ERROR);
  EXPECT_THAT(spool_error(), HasSubstr("there is no result 'c'"));
}

}  // namespace
}  // namespace spool::testing::machines

// What only running shows, and how a host bounds it.
#include "support/limits.hpp"

#include <atomic>
#include <thread>

#include "core/cancel.hpp"
#include "vm/machines.hpp"

namespace spool::testing::machines {
namespace {

constexpr const char* kFactorial = R"(
    i0 = read t0, 0
    branch @3 i0
    return c2
    t1 = launch @2 t0, c2
    t1 = call @0 t1
    t1 = launch @3 t0, t1
    return t1)";

TEST_P(Vm, RecursesUpToTheDepthLimit) {
  Session session = open(on_number(kFactorial), {.max_call_depth = 11});
  EXPECT_EQ(run(session, 10), 3628800);
  EXPECT_REFUSED(run(session, 11), "passed max_call_depth, 11");
  EXPECT_EQ(run(session, 5), 120);

  Session endless = open(on_number("t1 = call @0 t0 | return t1"));
  EXPECT_REFUSED(run(endless, 0), "passed max_call_depth, 1024");
}

TEST_P(Vm, StopsAtTheStepLimit) {
  // Two instructions for each turn, and two more.
  Session session = open(on_number("i0 = read t0, 0 | i0 = sub i0, 1 | branch @1 i0 | return t0"),
                         {.max_steps = 22});
  EXPECT_REFUSED(run(session, 11), "passed max_steps, 22");
  EXPECT_EQ(run(session, 10), 10);
  EXPECT_EQ(run(session, 10), 10);
}

TEST_P(Vm, StopsAtTheMemoryLimit) {
  const SessionOptions options{.max_memory = 2000};
  const char* spread =
      "i0 = size t0, 0 | i0 = mul i0, 256 | t1 = launch @1 t0<0; i0; 0> | return t1";
  Session session = open(on_vector("predict", spread), options);
  EXPECT_REFUSED(call(session, "predict", {7, 7}),
                 "its result would take 2048 B, and max_memory is 2000 B");
  EXPECT_EQ(call(session, "predict", {7}), Floats(256, 7));

  const char* two_temporaries = R"(
      t1 = launch @1 t0<0; 256; 0> | t2 = launch @1 t0<0; 256; 0>
      t3 = launch @0 t1, t2, 256 | return t3)";
  session = open(on_vector("predict", two_temporaries), options);
  EXPECT_REFUSED(call(session, "predict", {7}), "the call would take");

  tape::Program program = program_of({});
  program.constants[1].shape = {std::int64_t{1} << 50};
  EXPECT_REFUSED(open(tape_of(program)), "the tape's tensors would take 4.0 PiB");
}

TEST_P(Vm, CountsAllThatACallHolds) {
  const SessionOptions options{.max_memory = 1 << 20, .max_steps = 1'000'000};
  const auto with_list = [](std::string_view code) {
    return function(signature("predict", "x: f32[n]", "y: f32[m]"), "f32[n]; list f32[n]", code);
  };
  constexpr std::pair<const char*, const char*> kRows[] = {
      {"a list of new tensors",
       "t2 = list | t1 = launch @1 t0<0; 9000; 0> | t2 = insert @0 t2, t1, 0 | jump @1"},
      {"a list of one tensor", "t2 = list | t2 = insert @0 t2, t0, 9223372036854775807 | jump @1"},
      {"frames", "t1 = launch @1 t0<0; 9000; 0> | t0 = call @0 t0 | return t1"},
      {"globals", "g0 = launch @1 t0<0; 200000; 0> | jump @2 | g1 = launch @1 g0 | return t0"},
  };
  for (const auto& [what, code] : kRows) {
    Session session = open(with_list(code), options);
    EXPECT_REFUSED(call(session, "predict", {7}), "the call would take") << what;
  }

  // What has been let go does not count, however much that comes to.
  Session session = open(with_list(R"(
      i0 = move 50
      t1 = launch @1 t0<0; 100000; 0> | t2 = list t1 | i0 = sub i0, 1 | branch @1 i0
      return t0)"),
                         options);
  EXPECT_EQ(floats(session.run({{"x", vector_of({7})}})[0].tensor), Floats{7});
}

TEST_P(Vm, CountsResultsThatShareATensorAndGlobalsThatGrowCallByCall) {
  const SessionOptions options{.max_memory = 1 << 20};
  Session thrice =
      open(function(signature("predict", "x: f32[1]", "a: f32[n]; b: f32[n]; c: f32[n]"), "f32[n]",
                    "t1 = launch @1 t0<0; 100000; 0> | return t1, t1, t1"),
           options);
  EXPECT_REFUSED(call(thrice, "predict", {7}), "the results would take 1.1 MiB");

  Session session = open(
      tape_of(program_of({on_vector("first", "g0 = launch @1 t0<0; 200000; 0> | return t0"),
                          on_vector("second", "g1 = launch @1 t0<0; 200000; 0> | return t0")})),
      options);
  call(session, "first", {7});
  EXPECT_THROW(call(session, "second", {7}), LimitExceeded);
}

/// A product of 2^50 terms, from one element and with a small result.
tape::Program endless_launch() {
  tape::Program program = program_of({function(
      signature("predict", "x: f32[1]", "y: f32[a, b]"), "f32[a, b]",
      "t1 = launch @6 t0<0; 1024, 1073741824; 0, 0>, t0<0; 1073741824, 1024; 0, 0> | return t1")});
  program.kernels.push_back({&primitives::kMatmul});
  return program;
}

TEST_P(Vm, CountsTheWorkOfALaunchAsSteps) {
  Session session = open(tape_of(endless_launch()), {.max_steps = 1'000'000});
  EXPECT_REFUSED(call(session, "predict", {7}), "passed max_steps, 1000000");
}

TEST_P(Vm, TakesItsLimitsFromTheProcessWhenItOpens) {
  std::optional<ScopedLimit> limit(std::in_place, "max_call_depth", 3);
  Session shallow = open(on_number(kFactorial));
  Session deeper = open(on_number(kFactorial), {.max_call_depth = 4});
  limit.reset();
  EXPECT_REFUSED(run(shallow, 3), "passed max_call_depth, 3");
  EXPECT_EQ(run(deeper, 3), 6);
  EXPECT_EQ(limits().at("max_call_depth"), 1024);
}

/// Whether `work` throws `Cancelled`, when another thread keeps cancelling the session.
template <class Work>
bool is_cancelled(Session& session, const Work& work) {
  const std::jthread canceller([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); session.cancel())
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
  });
  try {
    work();
    return false;
  } catch (const Cancelled&) {
    return true;
  }
}

TEST_P(Vm, CancelEndsAnEndlessCallAndSparesTheNext) {
  for (const char* loop :
       {"jump @2", "t1 = launch @2 t0, c2 | jump @2", "g0 = move c0 | jump @2"}) {
    Session session =
        open(on_number(std::string("i0 = read t0, 0 | branch @") +
                       (loop[0] == 'j' ? "3 i0 | " : "4 i0 | ") + loop + " | return t0"));
    EXPECT_TRUE(is_cancelled(session, [&] { run(session, 0); })) << loop;
    session.cancel();
    EXPECT_EQ(run(session, 5), 5);
  }
}

/// Says so from its second poll on.
class Impatient final : CancelScope {
  bool is_cancelled() override { return std::exchange(has_polled_, true); }

  bool has_polled_ = false;
};

TEST(Cancel, EndsTheWaitForACallThatHasTheSession) {
  tape::Program program =
      program_of({on_vector("predict", "call_import @0 | g0 = move c0 | return t0")});
  program.imports = {signature("host", "", "")};
  Session session(tape_of(program));
  int cancelled = 0;
  const auto attempt = [&](const auto& work) {
    const Impatient impatient;
    EXPECT_THROW(work(), Cancelled);
    ++cancelled;
  };
  session.bind("host", [&](const std::vector<Tensor>&) {
    std::jthread([&] {
      attempt([&] { session.run({{"x", vector_of({1})}}); });
      attempt([&] { session.get_global("total"); });
    }).join();
    return std::vector<Tensor>();
  });
  EXPECT_EQ(floats(session.run({{"x", vector_of({7})}})[0].tensor), Floats{7});
  EXPECT_EQ(cancelled, 2);
}

TEST(Cancel, EndsALongLaunch) {
  tape::Program program = endless_launch();
  program.functions[0].code =
      assemble("t1 = launch @6 t0<0; 4096, 1024; 0, 0>, t0<0; 1024, 4096; 0, 0> | return t1");
  const Tensor x = vector_of({1});
  for (const char* device : {"cpu", "reference"}) {
    Session session(tape_of(program), {.device = device, .threads = 2});
    EXPECT_TRUE(is_cancelled(session, [&] { session.run({{"x", x}}); })) << device;
  }
}

TEST_P(Vm, CancelLeavesAnUpdateUndoneOrWhole) {
  // The import cancels the call, before its first assignment or after it.
  const auto totals_after = [](std::string_view code) {
    tape::Program program = program_of({on_vector("predict", code)});
    program.imports = {signature("host", "", "")};
    Session session = open(tape_of(program));
    session.bind("host", [&](const std::vector<Tensor>&) {
      session.cancel();
      return std::vector<Tensor>();
    });
    bool has_returned = true;
    try {
      call(session, "predict", {1});
    } catch (const Cancelled&) {
      has_returned = false;
    }
    return std::tuple(has_returned, floats(session.get_global("total"))[0],
                      floats(session.get_global("zeros"))[0]);
  };
  EXPECT_EQ(totals_after(
                "call_import @0 | g0 = launch @0 g0, t0, 4 | g1 = launch @0 g1, t0, 4 | return t0"),
            std::tuple(false, 10.0F, 0.0F));
  EXPECT_EQ(totals_after(
                "g0 = launch @0 g0, t0, 4 | call_import @0 | g1 = launch @0 g1, t0, 4 | return t0"),
            std::tuple(true, 11.0F, 1.0F));
}

}  // namespace
}  // namespace spool::testing::machines

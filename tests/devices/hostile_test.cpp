// Launches that pass their shape rules, and that no compiler would write.
#include <fmt/ranges.h>

#include <random>

#include "core/cancel.hpp"
#include "devices/fences.hpp"
#include "devices/host/host_device.hpp"
#include "inspect/assemble.hpp"
#include "support/limits.hpp"
#include "support/refusal.hpp"
#include "support/tensors.hpp"

namespace spool::testing::hostile {
namespace {

constexpr std::int64_t kElements = 1 << 14;

/// The code views these vectors, and leaves a result of type `result` in y. BIG stands for 2^40.
Tape tape_for(std::string_view result, std::string code, std::string_view constants = "") {
  for (std::size_t at = 0; (at = code.find("BIG")) != std::string::npos;)
    code.replace(at, 3, "1099511627776");
  return spool::assemble(
      fmt::format("tape 1\n{}\nfunction predict(f: f32[n], d: f64[n], k: i32[n], s: i8[n], "
                  "u: u8[n]) -> (y: {})\n{}\nreturn y",
                  constants, result, code),
      "hostile");
}

const NamedTensors& vectors() {
  static const NamedTensors all{{"f", random_tensor(DType::kF32, {kElements}, 1)},
                                {"d", random_tensor(DType::kF64, {kElements}, 2)},
                                {"k", random_tensor(DType::kI32, {kElements}, 3)},
                                {"s", random_tensor(DType::kI8, {kElements}, 4)},
                                {"u", random_tensor(DType::kU8, {kElements}, 5)}};
  return all;
}

Tensor result_of(const Tape& tape, const SessionOptions& options) {
  return Session(tape, options).run(vectors()).get("y");
}

struct Row {
  const char* result;
  const char* code;
};

/// Cancels this thread's work when it is asked for the nth time.
class CancelAt final : CancelScope {
 public:
  explicit CancelAt(int polls) : left_(polls) {}

 private:
  bool is_cancelled() override { return --left_ <= 0; }

  mutable int left_;
};

class Hostile : public ::testing::TestWithParam<std::string> {
 protected:
  static Tensor run(const Row& row, std::uint64_t max_steps = 0) {
    return result_of(tape_for(row.result, row.code),
                     {.device = GetParam(), .threads = 1, .max_steps = max_steps});
  }
};

TEST_P(Hostile, DoesNotWalkTheOtherAxesOfAnEmptyTensor) {
  const std::pair<Row, std::vector<double>> rows[] = {
      {{"f32[a, b]", "y = launch softmax f<0; BIG, 0; 0, 0>"}, {}},
      {{"f32[a, b]", "y = launch normalize f<0; BIG, 0; 0, 0>, f<0; 0; 0> epsilon=0.1"}, {}},
      {{"f32[a, b]",
        "y = launch cross_entropy_grad f<0; BIG, 0; 0, 0>, k<0; BIG; 0>, f<0; BIG; 0>"},
       {}},
      {{"f32[a, b, c]",
        "y = launch conv f<0; 1, BIG, 0; 0, 0, 0>, f<0; BIG, 0, 2; 0, 0, 0>, 0, 0 "
        "strides=[1] dilations=[1] groups=1"},
       {0, 0}},
      {{"f32[a, b, c]", "y = launch reduce f<0;;>, 0, BIG, 2, 1, 1, 2 body={x0} rank=3 fold=sum"},
       {0, 0}},
      {{"f32[a, b, c]", "y = launch reduce f<0;;>, 2, 0, 2, 1, 1, 1 body={x0} rank=3 fold=sum"},
       {0}},
  };
  for (const auto& [row, expected] : rows) EXPECT_EQ(doubles_of(run(row)), expected) << row.code;
}

TEST_P(Hostile, HoldsAKernelsOwnMemoryToTheLimit) {
  const ScopedLimit limit("max_memory", 64 << 20);
  const Row rows[] = {
      {"f64[a, b]", "y = launch matmul d<0; 1, BIG; 0, 0>, d<0; BIG, 1; 0, 0>"},
      {"i64[a]", "y = launch sort f<0; BIG; 0>, 1"},
      {"f32[a]", "y = launch cross_entropy f<0; 1, BIG; 0, 0>, k<0; 1; 0>"},
      {"f32[a, b, c, d]",
       "y = launch attention f<0; 1, 8, 1, 2; 0, 0, 0, 1>, f<0; 1, BIG, 1, 2; 0, 0, 0, 1>, "
       "f<0; 1, BIG, 1, 2; 0, 0, 0, 1> scale=1.0"},
  };
  for (const Row& row : rows) EXPECT_REFUSED(run(row), "max_memory is 64") << row.code;
}

TEST_P(Hostile, CountsWorkThatTheTextbookDoesNot) {
  const Row rows[] = {
      // Nearly all the queries see no key.
      {"f32[a, b, c, d]",
       "y = launch attention f<0; 1, 65536, 1, 1; 0, 0, 0, 0>, f<0; 1, 64, 1, 1; 0, 0, 0, 0>, "
       "f<0; 1, 64, 1, 1; 0, 0, 0, 0> scale=1.0 causal=1"},
      // One window, in a vast padded image.
      {"f32[a, b, c, d]",
       "y = launch conv f<0; 1, 1, 1, 1; 0, 0, 0, 0>, f<0; 1, 1, 1, 1; 0, 0, 0, 0>, 0, 0, 8191, "
       "8191 "
       "strides=[8192, 8192] dilations=[1, 1] groups=1"},
      // One term, in long blocks.
      {"f32[a, b]",
       "y = launch matmul_blocks f<0; 1024, 1; 0, 0>, u<0; 1, 128, 8, 16, 4; 0, 0, 0, 0, 0>, "
       "f<0; 1, 128, 16; 0, 0, 0>, f<0;;>, 16 bits=8 may_round=1"},
      {"f32[a]",
       "y = launch reduce 4194304, 1 body={f32(f16(f32(f64(i32(i16(index(0)))))))} rank=1 "
       "fold=sum"},
  };
  for (const Row& row : rows) EXPECT_REFUSED(run(row, 16), "max_steps") << row.code;
}

TEST_P(Hostile, CancelsALaunchThatHasOneResult) {
  const Row rows[] = {
      {"f32[a]", "y = launch reduce f<0;;>, BIG, 1 body={x0} rank=1 fold=max"},
      {"f32[a, b]", "y = launch reduce f<0; 16; 1>, BIG, 16, 1, 16 body={x0} rank=2 fold=sum"},
      {"f32[a, b, c, d]",
       "y = launch pool f<0; 1, 1, 1, 1; 0, 0, 0, 0>, 0, 0, 262143, 262143 kernel=[262144, 262144] "
       "strides=[1, 1] dilations=[1, 1] pooling=max"},
  };
  for (const Row& row : rows) {
    const CancelAt scope(100);
    EXPECT_THROW(run(row), Cancelled) << row.code;
  }
}

TEST_P(Hostile, ReadsOnlyTheBitsThatAnElementHas) {
  const auto cast_of = [](std::string_view constant) {
    const Tape tape = tape_for("i32[a]", "y = launch map c, 3 body={i32(x0)} rank=1", constant);
    return doubles_of(result_of(tape, {.device = GetParam()}));
  };
  // The bytes are 0x00, 0x72 and 0xff.
  EXPECT_EQ(cast_of("constant c: bool[3] = base64 {AHL/}"), (std::vector<double>{0, 1, 1}));
  EXPECT_EQ(cast_of("constant c: i4[3] = base64 {AHL/}"), (std::vector<double>{0, 2, -1}));
}

TEST_P(Hostile, RefusesTheLeastAndGreatestIndices) {
  for (const std::int64_t index : {INT64_MIN, INT64_MAX}) {
    const std::string constant = fmt::format("constant c: i64[] = {}", index);
    for (const char* code :
         {"y = launch gather f, c<0; 2; 0> axis=0",
          "y = launch scatter f, c<0; 2; 0>, f<0; 2; 1> axis=0 fold=sum",
          "row = launch gather f<0; 4, 4; 4, 1>, c axis=0\ny = launch copy row"}) {
      EXPECT_REFUSED(result_of(tape_for("f32[a]", code, constant), {.device = GetParam()}),
                     "is out of range")
          << code;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, Hostile, ::testing::Values("cpu", "reference"),
                         [](const auto& row) { return row.param; });

TEST(HostileLaunches, MayNotHaveMoreInputsThanAnExpressionCanRead) {
  const auto with_inputs = [](std::size_t count) {
    const std::vector<std::string> inputs(count, "f<0;;>");
    return tape_for("f32[]",
                    fmt::format("y = launch map {} body={{x0}} rank=0", fmt::join(inputs, ", ")));
  };
  EXPECT_EQ(doubles_of(result_of(with_inputs(256), {}))[0], doubles_of(vectors().get("f"))[0]);
  EXPECT_REFUSED(with_inputs(257), "at most 256 tensors, not 257");
}

TEST(HostileLaunches, AreRefusedOnTheCpuIfTheyWouldNeverEnd) {
  const Tape tape = tape_for(
      "f32[a, b]", "y = launch matmul f<0; 1024, BIG; 0, 0>, f<0; BIG, 1024; 0, 0> from 'endless'");
  EXPECT_REFUSED(result_of(tape, {}), "matmul 'endless': it would take 2.3e+18 operations");
}

TEST(HostileLaunches, AreCancelledWithinAProductOnOneThread) {
  const Tape tape =
      tape_for("f32[a, b]", "y = launch matmul f<0; 2, BIG; 0, 0>, f<0; BIG, 2; 0, 0>");
  const CancelAt scope(100);
  EXPECT_THROW(result_of(tape, {.threads = 1}), Cancelled);
}

TEST(HostileLaunches, LeaveDerivedWeightsWholeWhereverTheyAreCancelled) {
  const Value x = input("x", "f32[1, 64, 16, 16]");
  const Graph graph{{x}, {{"y", conv(x, random_weight("w", {64, 64, 3, 3}))}}};
  const Tape tape = compile(graph);
  const NamedTensors inputs = random_inputs(graph);
  const Tensor expected = Session(tape).run(inputs).get("y");
  for (int polls = 1; polls < 12; ++polls) {
    Session session(tape, {.threads = 2});
    try {
      const CancelAt scope(polls);
      session.run(inputs);
    } catch (const Cancelled&) {  // NOLINT(bugprone-empty-catch)
    }
    EXPECT_TRUE(has_same_bits(session.run(inputs).get("y"), expected)) << polls;
  }
}

/// Gives each "[sizes]" after a vector's name strides that repeat, overlap or run backwards.
std::string with_odd_strides(std::string code, std::mt19937& random) {
  constexpr std::int64_t kStrides[] = {0, 1, 1, -1, 2, 16, -17, 65};
  for (std::size_t open = 0; (open = code.find("<[")) != std::string::npos;) {
    const std::size_t close = code.find("]>", open);
    const std::string sizes = code.substr(open + 2, close - open - 2);
    std::vector<std::int64_t> strides(std::ranges::count(sizes, ',') + 1);
    for (std::int64_t& stride : strides) stride = kStrides[random() % std::size(kStrides)];
    code.replace(open + 1, close - open,
                 fmt::format("{}; {}; {}", kElements / 4 + 1, sizes, fmt::join(strides, ", ")));
  }
  return code;
}

TEST(HostileLaunches, AgreeWithTheReferenceOnAnyStrides) {
  const Row rows[] = {
      {"f32[a, b, c]",
       "y = launch matmul f<[2, 17, 9]>, f<[2, 9, 32]>, f<[32]> epilogue={tanh(add(x0, x1))}"},
      {"f64[a, b]", "y = launch matmul d<[5, 9]>, d<[9, 6]>"},
      // The last word of each column has weights that meet no term.
      {"i32[a, b]",
       "y = launch matmul_integer u<[7, 3, 3]>, s<[2, 3, 16, 4]>, two, 20 depth_axes=2"},
      {"f32[a, b]",
       "y = launch matmul_blocks f<[2, 50]>, u<[2, 2, 4, 16, 4]>, f<[2, 2, 16]>, f<[16]>, 20 "
       "bits=4"},
      {"f32[a, b, c, d]",
       "y = launch conv f<[2, 5, 6, 4]>, f<[3, 2, 2, 6]>, 0, 7, 1, 0 strides=[1, 2] "
       "dilations=[2, 1] groups=2"},
      {"f32[a, b, c, d]",
       "y = launch conv_weight_grad f<[2, 5, 6, 3]>, f<[2, 3, 5, 4]>, 0, 0, 0, 0 kernel=[3, 2] "
       "strides=[1, 1] dilations=[1, 1] groups=1"},
      {"f32[a, b, c]",
       "y = launch pool_grad f<[2, 9, 3]>, f<[2, 7, 3]>, 4, 3 kernel=[3] strides=[2] dilations=[1] "
       "pooling=max"},
      {"f32[a, b, c, d]",
       "y = launch attention f<[1, 7, 4, 5]>, f<[1, 20, 2, 5]>, f<[1, 20, 2, 3]>, f<[7, 20]> "
       "scale=0.5 causal=1"},
      {"f32[a, b, c]",
       "y = launch reduce f<[9, 3, 30]>, f<[30]>, 9, 3, 30, 1, 3, 30 body={mul(x0, x1)} rank=3 "
       "fold=sum"},
      {"f32[a, b]",
       "y = launch scatter f<[3, 5]>, k<[6, 4]>, f<[6, 4]> axis=0 elements=1 fold=sum"},
  };
  std::mt19937 random(1);
  for (const Row& row : rows) {
    for (int trial = 0; trial < 20; ++trial) {
      const std::string code = with_odd_strides(row.code, random);
      const Tape tape = tape_for(row.result, code, "constant two: u8[] = 2");
      EXPECT_TRUE(is_close(result_of(tape, {}), result_of(tape, {.device = "reference"}), 1e-4))
          << code;
    }
  }
}

#ifdef __has_feature
#if __has_feature(address_sanitizer)
TEST(Fences, LeaveAStepOnlyItsOwnTensors) {
  const Slot temporary{Slot::Role::kTemporary, DType::kF32, {3}};
  const Kernel kernel;
  const View whole{0, {3}, {1}};
  std::vector<host::Step> steps(3);
  steps[0].launch = {&kernel, {}, {}, {0}};
  steps[1].launch = {&kernel, {}, {}, {1}};
  steps[2].launch = {&kernel, {{0, whole}, {1, whole}}, {}, {2}};
  const float* first = nullptr;
  std::vector<bool> are_fenced;
  const auto probe = [&](const float* at) {
    are_fenced.push_back(__asan_address_is_poisoned(at) != 0);
  };
  steps[0].body = [&](const host::Buffers& buffers) { first = buffers.result(0); };
  steps[1].body = [&](const host::Buffers& buffers) {
    for (const float* at :
         {first, buffers.result<const float>(0) + 2, buffers.result<const float>(0) + 3})
      probe(at);
  };
  steps[2].body = [&](const host::Buffers&) { probe(first); };
  const auto plan = host::make_plan({temporary, temporary, temporary}, std::move(steps));
  plan->execute({}, Tensor::zeros(DType::kF32, {1024}).bytes());
  EXPECT_THAT(are_fenced, ::testing::ElementsAre(true, false, true, false));
}
#endif
#endif

}  // namespace
}  // namespace spool::testing::hostile

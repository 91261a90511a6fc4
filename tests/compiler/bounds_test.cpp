// A compilation keeps to the process's limits, and can be cancelled.
#include "core/cancel.hpp"
#include "graph/rewrite.hpp"
#include "ops/views.hpp"
#include "support/limits.hpp"
#include "support/refusal.hpp"
#include "support/tensors.hpp"

namespace spool::testing {
namespace {

/// Lets so many polls pass, and cancels at the next.
class CancelAtPoll final : CancelScope {
 public:
  explicit CancelAtPoll(std::size_t spared) : spared_(spared) {}

 private:
  bool is_cancelled() override { return polls_++ >= spared_; }

  std::size_t spared_;
  std::size_t polls_ = 0;
};

Value within_branches(const Value& x, int depth) {
  if (depth == 0) return x * 2;
  return cond(
      greater(x, depth), [&] { return within_branches(x, depth - 1); }, [&] { return x; });
}

TEST(Compiling, IsCancelledWithinAPass) {
  const Value x = input("x", "f32[2]");
  Value y = x;
  for (int i = 0; i < 1000; ++i) y = sin(y);
  const Graph graph{{x}, {{"y", y}}};

  std::size_t visited = 0;
  const auto count = [&](const Node&) {
    ++visited;
    return Replacement();
  };
  CancelAtPoll scope(100);
  EXPECT_THROW(static_cast<void>(rewrite(graph, count)), Cancelled);
  EXPECT_EQ(visited, 100U);
  EXPECT_THROW(compile(graph), Cancelled);
  EXPECT_THROW(grad(y, {x}, x), Cancelled);
}

TEST(Compiling, LeavesNothingWrongWhereverItIsCancelled) {
  const Value x = constant(tensor_of<float>({1, 2, 3}, {3}));
  const Value y = sum(x * x + ones({3})) + 0.25;
  std::vector<Tensor> results;
  std::size_t spared = 0;
  for (; results.empty(); ++spared) {
    try {
      CancelAtPoll scope(spared);
      results = evaluate({y});
    } catch (const Cancelled&) {
    }
  }
  EXPECT_GT(spared, 10U);
  EXPECT_EQ(results[0].values<float>()[0], 17.25F);
  EXPECT_EQ(evaluate({y})[0].values<float>()[0], 17.25F);
}

TEST(Compiling, AtOnceHeedsALimitThatIsSetLater) {
  const Value y = cumsum(iota({1 << 18}));
  EXPECT_EQ(evaluate({y})[0].count(), 1 << 18);
  const ScopedLimit limit("max_memory", 1 << 20);
  EXPECT_REFUSED(evaluate({y}), "max_memory is");
}

TEST(Compiling, LeavesAHugeConstantUnfolded) {
  const Value x = input("x", "u8[1]");
  Value table = random_weight("table", {16}, DType::kU8);
  for (int i = 0; i < 10; ++i) table = concatenate(Values(8, table));  // 16 GiB in the end.
  const Graph graph{{x}, {{"y", amax(table) + x}}};
  {
    const ScopedLimit limit("max_memory", 1 << 16);
    EXPECT_REFUSED(compile(graph), "folding constants: ");
    EXPECT_REFUSED(compile(graph), "max_memory is");
  }
  const ScopedLimit limit("max_memory", 1 << 26);
  EXPECT_NO_THROW(compile(graph));
}

TEST(Compiling, RefusesBodiesBeyondMaxNesting) {
  const ScopedLimit limit("max_nesting", 5);
  const auto nested = [](int depth) {
    return trace([&](const Value& x) { return grad(within_branches(x, depth), {x})[0]; },
                 input("x", "f32[]"));
  };
  const NamedTensors slope = Session(compile(nested(5))).run({{"x", Tensor::scalar(9.0F)}});
  EXPECT_EQ(slope.get("output").values<float>()[0], 2);
  EXPECT_REFUSED(nested(1'000'000), "a branch or a loop is nested 6 deep, and max_nesting is 5");
  EXPECT_REFUSED(within_branches(input("x", "f32[]"), 1), "needs a trace");
}

TEST(Compiling, UndoesAChainOfTranspositionsOfAnyLength) {
  const Value x = input("x", "f32[2, 3, 4]");
  Value y = x;
  for (int i = 0; i < 100'000; ++i) y = make(ops::kTranspose, {y}, {{"order", Ints{1, 0, 2}}});
  EXPECT_TRUE(transpose(y, {0, 2, 1}).node().inputs[0] == x);
}

}  // namespace
}  // namespace spool::testing

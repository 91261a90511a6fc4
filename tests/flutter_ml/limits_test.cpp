#include "support/limits.hpp"

#include "flutter_ml/executor.hpp"
#include "flutter_ml/replay.hpp"
#include "support/refusal.hpp"

namespace spool::flutter_ml::limits_test {
namespace {

using spool::testing::ScopedLimit;

void play(const std::string& calls) {
  const std::string recording = "[" + calls + "]";
  const Replay replay(std::as_bytes(std::span(recording)), Replay::kShapesOnly);
}

std::string running(const std::string& hex) { return R"({"call":"run","tape":")" + hex + "\"}"; }

TEST(FlutterMlLimits, InstructionsAndTheItemsOfListsAreNodes) {
  const std::string zero_grad = "0a000000010061";
  const std::string stack_three = "c00200000300000001006101006101006101007900000000";
  const ScopedLimit limit("max_nodes", 3);
  play(running(zero_grad + zero_grad + zero_grad));
  EXPECT_REFUSED(play(running(zero_grad + zero_grad + zero_grad + zero_grad)), "max_nodes is 3");
  EXPECT_REFUSED(play(running(stack_three)), "max_nodes is 3");
}

TEST(FlutterMlLimits, ACallHoldsOnlyShallowLists) {
  const ScopedLimit limit("max_nesting", 4);
  play(R"({"call":"names","expect":[[]]})");
  EXPECT_REFUSED(play(R"({"call":"names","expect":[[[]]]})"), "max_nesting is 4");
  EXPECT_REFUSED(play(R"({"call":"names","expect":[{}]})"), "call 1: it holds a JSON object");
}

TEST(FlutterMlLimits, BoundATensorThatIsLoaded) {
  Executor executor({.threads = 1});
  const Tensor large = Tensor::zeros(DType::kF32, {1024});
  const Tensor cube = Tensor::zeros(DType::kF32, {1, 1, 1});
  const ScopedLimit memory("max_memory", 1024);
  const ScopedLimit rank("max_rank", 2);
  EXPECT_REFUSED(executor.load("a", large), "'a' would take 4.0 KiB, and max_memory is 1.0 KiB");
  EXPECT_REFUSED(executor.load("a", cube), "'a' has 3 axes, and max_rank is 2");
}

}  // namespace
}  // namespace spool::flutter_ml::limits_test

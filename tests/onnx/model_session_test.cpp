// What only C++ can ask of a ModelSession: tests/python/test_onnx_sessions.py has the rest.
#include <spool/model_session.hpp>

#include "core/cancel.hpp"
#include "model_bytes.hpp"
#include "onnx/model_tape.hpp"
#include "support/refusal.hpp"

namespace spool::testing::model_bytes {
namespace {

using ::testing::ElementsAre;

/// y = Unsqueeze(x: f32[n], axes: i64[k]).
const std::string kModel =
    model_of(node("Unsqueeze", {"x", "axes"}, "y") + takes("x", kFloat, {"n"}) +
             takes("axes", kInt64, {"k"}) + gives("y"));
const std::span<const std::byte> kBytes = span_of(kModel);
constexpr std::array<float, 3> kX{1, 2, 3};

TEST(ModelSession, NeedsBindingNamesWhatToBindAndKeepsItsContext) {
  try {
    open_model(kBytes);
    FAIL() << "it compiled";
  } catch (const NeedsBinding& needs) {
    EXPECT_THAT(needs.constants, ElementsAre("axes"));
    EXPECT_THAT(needs.what(), ::testing::StartsWith("cannot import the model: Unsqueeze"));
  }
}

TEST(ModelSession, KeepsFixedSizesWhileItBinds) {
  ModelSession session(kBytes, {}, {.dims = {{"n", 3}, {"k", 1}}});
  EXPECT_EQ(to_string(session.inputs()[0]), "f32[3]");
  const std::array<std::int64_t, 1> axes{1};
  EXPECT_EQ(session.run({{"x", view(kX, {3})}, {"axes", view(axes, {1})}}).get("y").shape(),
            Shape({3, 1}));
  EXPECT_REFUSED(session.run({{"x", Tensor::zeros(DType::kF32, {2})}, {"axes", view(axes, {1})}}),
                 "axis 0 is 2, not 3");
  EXPECT_REFUSED(ModelSession(kBytes, {}, {.dims = {{"m", 3}}}), "no input has a free size 'm'");
}

TEST(ModelSession, DoesNotTakeWhatTheOptionsFix) {
  const std::array<std::int64_t, 2> axes{0, 1};
  ModelSession session(kBytes, {},
                       {.constants = {{"axes", view(axes, {2})}}, .metadata = {{"a", "b"}}});
  EXPECT_EQ(session.inputs().size(), 1);
  EXPECT_EQ(session.run({{"", view(kX, {3})}}).get("y").shape(), Shape({1, 1, 3}));
  EXPECT_EQ(session.tape().metadata().at("a"), "b");
}

TEST(ModelSession, GivesTheTapeForACall) {
  ModelSession session(kBytes);
  const std::array<std::int64_t, 1> axes{0};
  NamedTensors inputs{{"", view(kX, {3})}, {"", view(axes, {1})}};
  Session bound(onnx::tape_for(session, inputs));
  EXPECT_EQ(bound.run(inputs).get("y").shape(), Shape({1, 3}));
}

/// Cancels a session when this thread polls for the nth time, as a signal handler might.
class CancelAtPoll final : public CancelScope {
 public:
  CancelAtPoll(ModelSession& session, int nth) : session_(session), left_(nth) {}

  bool is_cancelled() override {
    if (--left_ == 0) session_.cancel();
    return false;
  }

 private:
  ModelSession& session_;
  int left_;
};

TEST(ModelSession, ACallThatIsCancelledAnywhereLeavesNoTrace) {
  // Each new axis is compiled for, and the state then moves to that tape.
  const std::string model =
      model_of(node("Add", {"total", "x"}, "next") + node("Unsqueeze", {"next", "axes"}, "y") +
               takes("total", kFloat, {"3"}) + takes("x", kFloat, {"3"}) +
               takes("axes", kInt64, {"1"}) + gives("y") + gives("next"));
  for (int nth = 1;; nth += 1 + nth / 16) {
    ModelSession session(span_of(model), {.threads = 1, .state = {{"next", "total"}}});
    const auto add = [&](std::int64_t axis) {
      const std::array axes{axis};
      return session.run({{"x", view(kX, {3})}, {"axes", view(axes, {1})}})
          .get("y")
          .values<float>()[2];
    };
    session.cancel();  // It has no call to end.
    EXPECT_EQ(add(0), 3);
    try {
      const CancelAtPoll cancel(session, nth);
      EXPECT_EQ(add(1), 6);
      EXPECT_GT(nth, 4) << "compiling did not poll";
      break;
    } catch (const Cancelled&) {
      EXPECT_EQ(add(1), 6) << nth;
      EXPECT_EQ(add(0), 9) << nth;
    }
  }
}

}  // namespace
}  // namespace spool::testing::model_bytes

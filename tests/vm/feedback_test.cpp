// Session state, where Python does not reach: tests/python/test_state.py has the rest.
#include <gmock/gmock.h>

#include "support/programs.hpp"
#include "vm/handles.hpp"

namespace spool::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr std::array<float, 4> kX{1, 2, 3, 4};

/// "predict" adds x to the sum and gives the sum from before; "start" sets it; "peek" reads it.
Tape summing() {
  return tape_of(program_of({
      function(signature("predict", "sum: f32[4]; x: f32[4]", "next: f32[4]; y: f32[4]"), "f32[4]",
               "t2 = launch @0 t0, t1, 4 | return t2, t0"),
      function(signature("start", "x: f32[4]", "next: f32[4]"), "", "return t0"),
      function(signature("peek", "sum: f32[4]", "next: f32[4]; y: f32[4]"), "", "return t0, t0"),
  }));
}

const SessionOptions kOptions{.state = {{"next", "sum"}}};

TEST(Feedback, SpansTheFunctionsOfATape) {
  Session session(summing(), kOptions);
  EXPECT_THAT(session.call("start", {{"x", view(kX, {4})}}), ElementsAre());
  session.run({{"x", view(kX, {4})}});
  EXPECT_THAT(session.call("peek").get("y").values<float>(), ElementsAre(2, 4, 6, 8));
  session.reset();
  EXPECT_THAT(session.call("peek").get("y").values<float>(), ElementsAre(0, 0, 0, 0));
}

TEST(Feedback, StaysWhereItIs) {
  Session session(summing(), kOptions);
  session.run({{"x", view(kX, {4})}});
  const Tensor before = session.handle()->feedback.held().get("sum");
  EXPECT_NE(session.call("peek", {}, {"next"}).get("next").bytes(), before.bytes());
  EXPECT_EQ(session.handle()->feedback.held().get("sum").bytes(), before.bytes());
}

TEST(Feedback, IsNotCountedInPositions) {
  Session session(summing(), kOptions);
  const std::int64_t size = 4;
  const spool_tensor x{nullptr, SPOOL_F32, 1, &size, kX.data()};
  std::array<float, 4> y{};
  std::array<float, 4> next{};
  std::array<spool_buffer, 2> buffers{{{nullptr, y.data(), sizeof(y), 0, 0, 0, {}},
                                       {"next", next.data(), sizeof(next), 0, 0, 0, {}}}};
  for (int call = 0; call < 2; ++call) {
    ASSERT_EQ(spool_call_into(session.handle(), nullptr, &x, 1, buffers.data(), 2), SPOOL_OK);
  }
  EXPECT_EQ(y, kX);
  EXPECT_THAT(next, ElementsAre(2, 4, 6, 8));
}

TEST(Feedback, IsListedByTheCApiAndUnseenByOlderCallers) {
  const Tape tape = summing();
  spool_feedback link{"n*t", "sum*"};
  spool_session_options options{sizeof(options), nullptr, 0, 0, 0, 0, &link, 1, 0};
  spool_session* session = nullptr;
  EXPECT_EQ(spool_session_create(tape.handle(), &options, &session), SPOOL_ERROR);
  EXPECT_THAT(spool_error(), HasSubstr("'sumex', which is not an input"));

  link = {"next*", nullptr};
  EXPECT_EQ(spool_session_create(tape.handle(), &options, &session), SPOOL_ERROR);
  EXPECT_THAT(spool_error(), HasSubstr("the state's input is NULL"));

  link = {"next*", "sum*"};
  ASSERT_EQ(spool_session_create(tape.handle(), &options, &session), SPOOL_OK);
  EXPECT_STREQ(spool_session_feedback(session, 0)->input, "sum");
  EXPECT_EQ(spool_session_feedback(session, 1), nullptr);
  spool_session_free(session);

  options.struct_size = offsetof(spool_session_options, state);
  ASSERT_EQ(spool_session_create(tape.handle(), &options, &session), SPOOL_OK);
  EXPECT_EQ(spool_session_feedback(session, 0), nullptr);
  spool_session_free(session);
}

}  // namespace
}  // namespace spool::testing

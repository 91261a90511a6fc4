#include <gmock/gmock.h>

#include "support/programs.hpp"
#include "vm/module.hpp"

namespace spool::testing {
namespace {

using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;

vm::Module module_of(std::string_view code) {
  return vm::Module(tape::serialize(program_of(
      {function(signature("predict", "x: f32[4]", "y: f32[4]"), "f32[4]; f32[4]; f32[4]", code)})));
}

TEST(Liveness, EachArmLetsGoOfWhatOnlyTheOtherNeeds) {
  const vm::Module module = module_of(R"(
      t1 = launch @1 t0 | t2 = launch @1 t0
      branch @5 1
      t3 = move t1 | jump @6
      t3 = move t2
      return t3)");
  const auto released = [&](std::size_t at) {
    return std::vector(module.released_at(0, at).begin(), module.released_at(0, at).end());
  };
  EXPECT_THAT(released(2), UnorderedElementsAre(0));
  EXPECT_THAT(released(3), UnorderedElementsAre(2));
  EXPECT_THAT(released(4), UnorderedElementsAre(1));
  EXPECT_THAT(released(5), UnorderedElementsAre(1));
  EXPECT_THAT(released(6), UnorderedElementsAre(2));
}

TEST(Liveness, NotesNoMoreReleasesThanTheCodeIsLong) {
  constexpr std::size_t kCount = 500;
  std::string registers = "f32[4]", all = "t1", sources = "t0", code;
  for (std::size_t i = 2; i <= kCount; ++i) {
    registers += "; f32[4]";
    all += ", t" + std::to_string(i);
    sources += ", t0";
    code += "branch @" + std::to_string(kCount + 1) + " 0 | ";
  }
  const vm::Module module(tape::serialize(program_of({function(
      signature("predict", "x: f32[4]", "y: f32[4]"), registers,
      all + " = move " + sources + " | " + code + all + " = move " + all + " | return t0")})));
  EXPECT_LT(module.released_at(0, kCount + 1).size(), 20 * kCount);
}

TEST(Liveness, ALoopMayOverwriteWhatItCarriesAndNotWhatItCaptures) {
  const vm::Module module = module_of(R"(
      t1 = move c0 | jump @2
      t2 = launch @0 t0, t1, 4 | t3 = launch @1 t2
      t1 = move t3
      branch @2 0
      return t1)");
  const vm::LaunchRun& body = module.run_at(0, 2);
  ASSERT_EQ(body.inputs.size(), 2);
  EXPECT_FALSE(body.inputs[0].is_last_use);
  EXPECT_TRUE(body.inputs[1].is_last_use);
  ASSERT_EQ(body.outputs.size(), 1);
  EXPECT_EQ(body.outputs[0].place.index, 3);
  EXPECT_THAT(module.released_at(0, 2), IsEmpty());
}

}  // namespace
}  // namespace spool::testing

// The commands on damaged and hostile tapes. tests/python/test_command_line.py has the rest.
#include <gmock/gmock.h>

#include <fstream>

#include "core/error.hpp"
#include "core/file.hpp"
#include "inspect/assemble.hpp"
#include "support/command.hpp"
#include "support/limits.hpp"
#include "support/scratch.hpp"

namespace spool::testing {
namespace {

class Commands : public ::testing::Test {
 protected:
  void save(const std::string& lines) const { assemble("tape 1\n" + lines, "test").save(path_); }

  /// Of a command on the saved tape, which must end with `status`.
  std::string printed(int status, std::vector<std::string> words) const {
    words.insert(words.begin() + 1, path_);
    const CommandOutcome outcome = spool_command(words);
    EXPECT_EQ(outcome.status, status) << outcome.text;
    return outcome.text;
  }

  std::string drawn() const {
    printed(0, {"graph", "-o", folder_ / "g.dot"});
    std::ifstream file(folder_ / "g.dot");
    return {std::istreambuf_iterator<char>(file), {}};
  }

  ScratchDirectory folder_;
  std::string path_ = folder_ / "m.tape";
};

TEST_F(Commands, VerifyNoticesAChangeToAnyOneByte) {
  save("constant c: f32[2] = [1, 2]\nfunction predict() -> (y: f32[2])\nreturn c");
  const SharedBytes sound = copy_bytes(map_file(path_).bytes);
  std::fstream file(path_, std::ios::in | std::ios::out | std::ios::binary);
  for (std::size_t at = 0; at < sound.bytes.size(); ++at) {
    const auto write = [&](std::byte byte) {
      file.seekp(static_cast<std::streamoff>(at)).put(static_cast<char>(byte)).flush();
    };
    write(sound.bytes[at] ^ (std::byte{1} << at % 8));
    ASSERT_EQ(spool_command({"verify", path_}).status, 1) << "byte " << at;
    write(sound.bytes[at]);
  }
  EXPECT_THAT(printed(0, {"verify"}), ::testing::EndsWith(": ok\n"));
}

TEST_F(Commands, NothingIsMadeUpBeyondMaxMemory) {
  const ScopedLimit limit("max_memory", 1 << 20);
  const char* const tapes[] = {
      "function predict(x: f32[1000000000000])\nreturn",
      "function predict(x: u8[600000], y: u8[600000])\nreturn",
      "import f() -> (y: f32[1000000000000])\nfunction predict()\ny = call_import f\nreturn",
      "global g: f32[1000000000000] = splat 0\nfunction predict()\nreturn",
  };
  for (const char* text : tapes) {
    save(text);
    for (const char* command : {"profile", "check"})
      EXPECT_THAT(printed(1, {command}), ::testing::HasSubstr("max_memory is 1.0 MiB")) << text;
    EXPECT_THAT(printed(0, {"info"}), ::testing::HasSubstr("unknown")) << text;
  }
}

TEST_F(Commands, InfoEndsThoughTheProgramDoesNot) {
  const ScopedLimit limit("max_steps", 1000);
  save("function predict()\n@again: jump @again");
  EXPECT_THAT(printed(0, {"info"}), ::testing::HasSubstr("unknown"));
}

TEST_F(Commands, InfoDescribesACheckpointWhoseRecordIsDamaged) {
  save("metadata spool.training.loss 'mse'\nmetadata spool.training.run '[[[\\x1b'");
  EXPECT_THAT(printed(0, {"info"}), ::testing::AllOf(::testing::HasSubstr("is damaged"),
                                                     ::testing::Not(::testing::HasSubstr("\x1b"))));
}

TEST_F(Commands, APictureLeavesOutASizeThatDoublesInLength) {
  std::string text = "function predict(x: f32[n]) -> (y: f32[m])\ni0 = size x, 0\n";
  for (int i = 0; i < 100; ++i) text += fmt::format("i{0} = mul i{1}, i{1}\n", i + 1, i);
  save(text + "z = launch copy x<0; i100; 0>\ny = launch copy z\nreturn y");
  EXPECT_THAT(drawn(), ::testing::HasSubstr("f32[?]"));
}

TEST_F(Commands, APictureHasNoFramesBeyondMaxNesting) {
  const ScopedLimit limit("max_nesting", 3);
  std::string text = "function predict()\n";
  for (int i = 0; i < 9; ++i) text += fmt::format("@{}: check 0, 0\n", i);
  for (int i = 9; i-- > 0;) text += fmt::format("branch @{} 0\n", i);
  save(text + "return");
  EXPECT_THAT(drawn(), ::testing::AllOf(::testing::HasSubstr("cluster2"),
                                        ::testing::Not(::testing::HasSubstr("cluster3"))));
}

}  // namespace
}  // namespace spool::testing

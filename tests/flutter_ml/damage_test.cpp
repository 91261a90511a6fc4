// Damaged tapes, run on the tensors that the whole ones had. The sanitizers make this test sharp.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <numeric>
#include <random>

#include "core/file.hpp"
#include "flutter_ml/executor.hpp"
#include "flutter_ml/listing.hpp"
#include "flutter_ml/replay.hpp"

namespace spool::flutter_ml {
namespace {

using Bytes = std::vector<std::byte>;

/// With SPOOL_TEST_EVERY_BYTE set, each test does all that it samples otherwise.
bool is_thorough() { return std::getenv("SPOOL_TEST_EVERY_BYTE") != nullptr; }

std::vector<DistinctTape> tapes_of(const std::filesystem::path& trace) {
  return Replay(map_file(trace).bytes, Replay::kValues).tapes;
}

std::vector<DistinctTape> all_tapes() {
  const std::filesystem::directory_iterator folder(FLUTTER_ML_TRACES);
  std::vector<DistinctTape> tapes;
  for (const std::filesystem::path& path : std::set(begin(folder), end(folder))) {
    if (path.extension() == ".json") std::ranges::move(tapes_of(path), std::back_inserter(tapes));
  }
  return tapes;
}

class Victim {
 public:
  explicit Victim(const DistinctTape& tape) : tape_(tape), executor_({.threads = 1}) { restore(); }

  /// Whether it ran. A refusal must say where, and leave every tensor as it was.
  bool runs(const Bytes& bytes) {
    try {
      executor_.run(read_script(bytes));
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), ::testing::StartsWith("byte "));
      for (const auto& [name, before] : tape_.before) {
        const Tensor after = executor_.retrieve(name);
        EXPECT_EQ(std::memcmp(after.bytes(), before.bytes(), before.byte_size()), 0) << name;
      }
      return false;
    }
    list(bytes, Paint(),
         [](const std::string& line) { EXPECT_EQ(line.find('\n'), line.size() - 1); });
    restore();
    return true;
  }

 private:
  void restore() {
    for (const auto& [name, tensor] : tape_.before) executor_.load(name, tensor);
  }

  const DistinctTape& tape_;
  Executor executor_;
};

/// Each byte in turn gets its neighbours, the ends of the signed range and a random value; or all.
void change_each_byte(Victim& victim, const Bytes& whole, bool to_every_value) {
  std::mt19937 random(whole.size());
  for (std::size_t at = 0; at < whole.size(); ++at) {
    const auto old = std::to_integer<unsigned>(whole[at]);
    std::vector<unsigned> values{old + 1, old - 1, 0x7F, 0x80, static_cast<unsigned>(random())};
    if (to_every_value) {
      values.resize(256);
      std::iota(values.begin(), values.end(), 0);
    }
    Bytes changed = whole;
    for (const unsigned value : values) {
      changed[at] = static_cast<std::byte>(value);
      SCOPED_TRACE(::testing::Message() << "byte " << at << " as " << value % 256);
      victim.runs(changed);
    }
  }
}

TEST(FlutterMlDamage, ACutTapeRunsJustIfItEndsBetweenInstructions) {
  for (const DistinctTape& tape : all_tapes()) {
    if (tape.bytes.size() > 450 && !is_thorough()) continue;
    std::set<std::size_t> boundaries;
    for (const Instruction& each : read_script(tape.bytes).instructions)
      boundaries.insert(each.offset);
    Victim victim(tape);
    for (std::size_t size = 0; size < tape.bytes.size(); ++size)
      ASSERT_EQ(victim.runs({tape.bytes.data(), tape.bytes.data() + size}),
                boundaries.contains(size));
  }
}

TEST(FlutterMlDamage, EachOpcodeSurvivesAChangeToAnyByte) {
  std::set<std::int32_t> seen;
  for (const DistinctTape& tape : all_tapes()) {
    const std::vector<Instruction> instructions = read_script(tape.bytes).instructions;
    Victim victim(tape);
    for (std::size_t i = 0; i < instructions.size(); ++i) {
      if (!seen.insert(instructions[i].opcode->number).second) continue;
      const std::size_t end =
          i + 1 < instructions.size() ? instructions[i + 1].offset : tape.bytes.size();
      SCOPED_TRACE(instructions[i].where());
      change_each_byte(victim,
                       {tape.bytes.data() + instructions[i].offset, tape.bytes.data() + end},
                       is_thorough());
    }
  }
  EXPECT_EQ(seen.size(), 101);
}

TEST(FlutterMlDamage, AWholeTapeSurvivesAChangeToAnyByte) {
  for (const DistinctTape& tape : tapes_of(FLUTTER_ML_TRACES "/mlp-adam.json")) {
    Victim victim(tape);
    change_each_byte(victim, tape.bytes, is_thorough());
    EXPECT_TRUE(victim.runs(tape.bytes));
  }
}

}  // namespace
}  // namespace spool::flutter_ml

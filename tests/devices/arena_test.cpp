#include "devices/arena.hpp"

#include <gtest/gtest.h>
#include <spool/tensor.hpp>

#include <random>

namespace spool {
namespace {

TEST(Arena, LiveBlocksNeverOverlapAndFreedOnesJoin) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Arena arena;
    std::vector<std::pair<std::size_t, std::size_t>> live;
    for (int turn = 0; turn < 400 || !live.empty(); ++turn) {
      if (turn >= 400 || (!live.empty() && random() % 9 < 4)) {
        std::swap(live[random() % live.size()], live.back());
        arena.give_back(live.back().first, live.back().second);
        live.pop_back();
        continue;
      }
      const std::size_t bytes = random() % 8 == 0 ? 0 : random() % 1000;
      const std::size_t start = arena.take(bytes);
      ASSERT_EQ(start % kAlignment, 0);
      ASSERT_LE(start + bytes, arena.size());
      for (const auto& [other, length] : live) {
        ASSERT_GE(std::max(start, other), std::min(start + bytes, other + length));
      }
      live.emplace_back(start, bytes);
    }
    ASSERT_EQ(arena.take(arena.size()), 0);
  }
}

TEST(Arena, TakesTheTightestGapAndGrowsFromTheLast) {
  Arena arena;
  for (const std::size_t bytes : {256, 64, 128, 64, 64}) arena.take(bytes);
  arena.give_back(0, 256);
  arena.give_back(320, 128);
  arena.give_back(512, 64);
  EXPECT_EQ(arena.take(100), 320);
  EXPECT_EQ(arena.take(512), 512);
  EXPECT_EQ(arena.size(), 1024);
}

}  // namespace
}  // namespace spool

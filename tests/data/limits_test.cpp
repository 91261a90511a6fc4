#include "support/limits.hpp"
#include "core/cancel.hpp"
#include "files.hpp"
#include "support/refusal.hpp"

namespace spool::testing::files {
namespace {

TEST(DataLimits, RefuseByNameWhatIsReadWithoutThem) {
  const Bytes half = npy("1000,", blank(1000)), image = png(50, 40, blank(51 * 40));
  const struct {
    std::string limit;
    std::uint64_t value;
    std::string name;
    Bytes bytes;
  } rows[] = {
      {"max_rank", 2, "a.npy", npy("1, 1, 1", "a")},
      {"max_rank", 2, "a.idx", idx({1, 1, 1}, "a")},
      {"max_rank", 2, "a.safetensors", safetensors("1, 1, 1", "a")},
      {"max_nesting", 3, "a.safetensors", safetensors("1", "a", "U8", "[[[]]]")},
      {"max_decompressed_size", 1500, "a.npz", zip({{"x.npy", half, true}, {"y.npy", half, true}})},
      {"max_decompressed_size", 1500, "a.idx", gzip(idx({2000}, "")) + times(20, gzip(blank(100)))},
      {"max_decompressed_size", 1500, "a.png", image},
      {"max_decompressed_size", 50'000, "a.png", png(1, 1, blank(100'000))},
      {"max_memory", 1500, "a.npy", npy("2000,", blank(2000))},
      {"max_memory", 1500, "a.npz", zip({{"x.npy", half}, {"y.npy", half}})},
      {"max_memory", 1500, "a.safetensors", safetensors("2000", blank(1000), "F4")},
      {"max_memory", 5000, "a.safetensors",
       safetensors("1", "a", "U8", "[" + times(99, "0,") + "0]")},
      {"max_memory", 1500, "a.png", image},
      {"max_memory", 1500, "a.csv", times(200, "1,2\n")},
      {"max_memory", 1 << 20, "a.csv", times(2, times(1100, "1,") + "1\n")},
  };
  for (const auto& row : rows) {
    SCOPED_TRACE(fmt::format("row {}, {}", &row - rows, row.name));
    const File file(row.name, row.bytes);
    EXPECT_GT(file.read().count(), 0);
    const ScopedLimit limit(row.limit, row.value);
    EXPECT_REFUSED(file.read(), row.limit);
  }
}

TEST(DataLimits, SpareWhatIsOnlyMapped) {
  const Bytes bytes = npy("100, 20", blank(2000)), labels = npy("100,", blank(100));
  const File file("a.npz", zip({{"x.npy", bytes}, {"y.npy", labels}}));
  const ScopedLimit decompressed("max_decompressed_size", 100), memory("max_memory", 1000);
  const SharedDataset data = file.open();
  EXPECT_EQ(to_string(data->take(std::vector<std::int64_t>(2)).inputs.get("x")), "f32[2, 20]");
  EXPECT_REFUSED(data->take(std::vector<std::int64_t>(20)), "max_memory");
}

TEST(DataLimits, CountNoBracketsInStrings) {
  const std::string name = "\"" + times(99, "[");
  const Preparation preparation{.classes = {"\\", name}};
  EXPECT_EQ(Preparation::from_metadata(preparation.to_metadata()), preparation);
  EXPECT_REFUSED(Preparation::from_metadata({{"spool.data.classes", times(99, "[")}}),
                 "max_nesting");
}

TEST(DataLimits, BoundTheSizeThatATapeAsksOfAnImage) {
  const File file("a.png", png(1, 1, blank(2)));
  const ScopedLimit limit("max_memory", 1 << 20);
  const Port open = port(DType::kU8, {-1, 1, -1, -1});
  EXPECT_REFUSED(read_input(file.path(), open, {.image_size = {10'000}}), "max_memory");
  EXPECT_REFUSED(read_input(file.path(), open, {.image_size = {1, 100'000}}), "max_memory");
  const std::int64_t side = std::int64_t{1} << 40;
  EXPECT_REFUSED(read_input(file.path(), port(DType::kF32, {-1, 3, side, side})), "too many");
}

TEST(DataLimits, ReadingCanBeCancelled) {
  const File files[] = {{"a.idx", gzip(idx({}, "a"))},
                        {"a.npz", zip({{"x.npy", npy("", "a"), true}})},
                        {"a.csv", "1,2\n"}};
  Canceller canceller;
  const Canceller::Scope scope(canceller);
  canceller.cancel();
  for (const File& file : files) EXPECT_THROW(file.read(), Cancelled) << file.path();
}

}  // namespace
}  // namespace spool::testing::files

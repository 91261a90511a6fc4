#include <spool/data.hpp>
#include <spool/dataset.hpp>

#include <numeric>

#include "core/scalar.hpp"
#include "data/examples.hpp"
#include "files.hpp"
#include "support/refusal.hpp"
#include "support/scratch.hpp"
#include "support/tensors.hpp"

namespace spool::testing::files {
namespace {

using ::testing::ElementsAre;
using Numbers = std::vector<std::int64_t>;

Numbers up_to(std::int64_t count) {
  Numbers numbers(static_cast<std::size_t>(count));
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

/// Each example's input and label are its number.
SharedDataset numbered(std::int64_t count) {
  const Tensor numbers = tensor_of(up_to(count), {count});
  return make_dataset({{"x", numbers}}, numbers);
}

std::vector<double> labels_of(const SharedDataset& data) {
  return doubles_of(data->targets(up_to(data->size())));
}

TEST(Dataset, TakesAlongTheAxisCalledBatch) {
  Port input = port(DType::kI64, {2, -1});
  input.axis_names[1] = "batch";
  const std::vector ports{input, port(DType::kI64, {-1})};
  const SharedDataset data =
      make_dataset({{"x", tensor_of(up_to(6), {2, 3})}}, tensor_of(up_to(3), {3}), ports);
  EXPECT_THAT(doubles_of(data->take(Numbers{2, 0}).inputs.get("x")), ElementsAre(2, 0, 5, 3));
  EXPECT_REFUSED(data->take(Numbers{3}), "no example 3");
}

TEST(Dataset, HoldsOutEachExampleOrKeepsIt) {
  for (const auto& [count, share, held] :
       {std::tuple{1000, 0.1, 100}, {2, 0.01, 1}, {2, 0.99, 1}, {7, 0.3, 2}}) {
    const auto [training, validation] = hold_out(numbered(count), share, 1);
    EXPECT_EQ(validation->size(), held);
    std::vector<double> all = labels_of(training);
    std::ranges::copy(labels_of(validation), std::back_inserter(all));
    std::ranges::sort(all);
    EXPECT_EQ(all, labels_of(numbered(count)));
  }
  const auto held_out = [](int seed) {
    return labels_of(hold_out(numbered(99), 0.5, seed).validation);
  };
  EXPECT_EQ(held_out(1), held_out(1));
  EXPECT_NE(held_out(1), held_out(2));
  EXPECT_REFUSED(hold_out(numbered(1), 0.5), "2 examples");
  EXPECT_REFUSED(hold_out(numbered(9), 1), "between 0 and 1");
  EXPECT_REFUSED(hold_out(nullptr, 0.5), "no dataset");
}

TEST(Dataset, ChecksEveryLabel) {
  const SharedDataset data = numbered(20'000);
  EXPECT_EQ(count_classes(*data), 20'000);
  check_labels(*data, 19'999, /*ignored=*/19'999);
  EXPECT_REFUSED(check_labels(*data, 19'999, -100), "example 19999: the label 19999 is out");
}

TEST(Preparation, SurvivesMetadata) {
  const Preparation preparation{.target = {"a \"b\"\n"},
                                .columns = {"größe", std::string("\0", 1), ""},
                                .classes = {"caf\xe9"},
                                .image_size = {3, 4},
                                .mean = {0.1, 1.0 / 3},
                                .std = {2}};
  EXPECT_EQ(Preparation::from_metadata(preparation.to_metadata()), preparation);
  EXPECT_TRUE(Preparation{}.to_metadata().empty());
  for (const char* damaged : {"", "3", "[\"a\"]", "[[1]]"})
    EXPECT_REFUSED(Preparation::from_metadata({{"spool.data.mean", damaged}}), "is damaged");
}

TEST(ReadInput, FitsAnArrayToThePort) {
  const ScratchDirectory folder;
  const auto read = [&](DType dtype, const Shape& shape, const Port& input) {
    write_npy(folder / "x.npy", filled(dtype, shape, Scalar::of(dtype, 51)));
    return read_input(folder / "x.npy", input, {.image_size = {8}, .mean = {0.1}, .std = {0.5}});
  };
  const auto full = [](const Shape& shape, double value) {
    return filled(DType::kF32, shape, Scalar::of(DType::kF32, value));
  };
  const Port images = port(DType::kF32, {-1, 1, -1, -1});
  EXPECT_TRUE(has_same_bits(read(DType::kF32, {2, 1, 9, 9}, images), full({2, 1, 9, 9}, 51)));
  EXPECT_TRUE(has_same_bits(read(DType::kF64, {2, 9, 9}, images), full({2, 1, 9, 9}, 51)));
  EXPECT_TRUE(has_same_bits(read(DType::kI64, {}, port(DType::kF32, {})), full({}, 51)));
  EXPECT_TRUE(is_close(read(DType::kU8, {2, 9, 9}, images), full({2, 1, 8, 8}, 0.2), 1e-6));
  EXPECT_TRUE(is_close(read(DType::kU8, {9, 9}, images), full({1, 1, 8, 8}, 0.2), 1e-6));
  EXPECT_REFUSED(read(DType::kF32, {2, 3, 9, 9}, images), "does not fit input 'x'");
}

}  // namespace
}  // namespace spool::testing::files

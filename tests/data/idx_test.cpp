#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>
#include <spool/data.hpp>

#include <algorithm>

#include "core/file.hpp"

namespace spool {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Bytes = std::vector<std::uint8_t>;

/// u8[3], holding 7, 8 and 9.
const Bytes kPlain{0, 0, 0x08, 1, 0, 0, 0, 3, 7, 8, 9};
/// `kPlain`, through gzip.
const Bytes kGzipped{0x1f, 0x8b, 0x08, 0x00, 0x00, 0x00, 0x00, 0x00, 0x02, 0x03, 0x63,
                     0x60, 0xe0, 0x60, 0x64, 0x60, 0x60, 0x60, 0x66, 0xe7, 0xe0, 0x04,
                     0x00, 0xad, 0x98, 0x0a, 0xba, 0x0b, 0x00, 0x00, 0x00};

class Idx : public testing::Test {
 protected:
  ~Idx() override { std::filesystem::remove(path_); }

  Tensor read(const Bytes& bytes) const {
    write_file(path_, std::as_bytes(std::span(bytes)));
    return read_idx(path_);
  }

  void expect_refused(const Bytes& bytes, const std::string& cause) const {
    EXPECT_THAT([&] { read(bytes); },
                ThrowsMessage<Error>(AllOf(HasSubstr(path_.string()), HasSubstr(cause))));
  }

 private:
  std::filesystem::path path_ = testing::TempDir() + std::to_string(::getpid()) + ".idx";
};

TEST_F(Idx, ReadsPlainAndGzippedFilesAlike) {
  for (const Bytes& bytes : {kPlain, kGzipped}) {
    const Tensor tensor = read(bytes);
    EXPECT_EQ(tensor.shape(), Shape{3});
    EXPECT_THAT(tensor.values<std::uint8_t>(), ElementsAre(7, 8, 9));
  }
}

TEST_F(Idx, NumbersAreBigEndian) {
  const Tensor shorts = read({0, 0, 0x0b, 2, 0, 0, 0, 1, 0, 0, 0, 2, 0x01, 0x02, 0xff, 0xfe});
  EXPECT_EQ(shorts.shape(), (Shape{1, 2}));
  EXPECT_THAT(shorts.values<std::int16_t>(), ElementsAre(258, -2));
  EXPECT_EQ(read({0, 0, 0x0d, 0, 0xbf, 0xc0, 0, 0}).item<float>(), -1.5F);
}

TEST_F(Idx, RefusesAFileCutAtAnyByte) {
  for (const Bytes& whole : {kPlain, kGzipped}) {
    for (auto end = whole.begin(); end != whole.end(); ++end) {
      expect_refused({whole.begin(), end}, end - whole.begin() < 4 ? "" : "cut short");
    }
  }
}

TEST_F(Idx, NamesWhatIsWrong) {
  expect_refused({'<', 'h', 't', 'm', 'l', '>'}, "not an IDX file");
  expect_refused({0, 0, 0x0a, 0, 1}, "not an IDX file");
  expect_refused({0, 0, 0x08, 0, 1, 2}, "too long");
  expect_refused({0, 0, 0x08, 2, 255, 255, 255, 255, 255, 255, 255, 255}, "too many elements");

  Bytes wrong_checksum = kGzipped;
  wrong_checksum[wrong_checksum.size() - 8] ^= 1;
  expect_refused(wrong_checksum, "damaged");
}

TEST(FashionMnist, HasTenThousandTestImagesInEqualClasses) {
  const std::filesystem::path folder = "/usr/share/datasets/fashion-mnist";
  if (!exists(folder)) GTEST_SKIP() << "dataset-fashion-mnist is not installed";
  EXPECT_EQ(to_string(read_idx(folder / "t10k-images-idx3-ubyte.gz")), "u8[10000, 28, 28]");
  const Tensor labels = read_idx(folder / "t10k-labels-idx1-ubyte.gz");
  for (int label = 0; label < 10; ++label) {
    EXPECT_EQ(std::ranges::count(labels.values<std::uint8_t>(), label), 1000);
  }
}

}  // namespace
}  // namespace spool

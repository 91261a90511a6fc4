#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <limits>
#include <random>

#include "core/expression.hpp"
#include "core/file.hpp"
#include "core/size.hpp"
#include "core/text.hpp"
#include "core/type.hpp"
#include "core/view.hpp"
#include "support/refusal.hpp"
#include "support/scratch.hpp"

namespace spool::testing {
namespace {

using enum DType;

constexpr std::int64_t kHighest = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// Makes random sizes over the symbols a, b and c, beside their values by plain arithmetic.
class RandomSizes {
 public:
  struct Sample {
    Size size;
    std::int64_t value;
  };

  explicit RandomSizes(unsigned seed) : random_(seed) {
    for (std::int64_t& value : symbols_) value = below(6);
  }

  Sample make(int depth) {
    if (depth == 0 || below(5) == 0) {
      const std::int64_t constant = below(8) - 2;
      if (below(3) == 0) return {constant, constant};
      const std::string name(1, "abc"[below(3)]);
      return {Size::symbol(name), value_of(name)};
    }
    const auto [a, x] = make(depth - 1);
    const auto [b, y] = make(depth - 1);
    const std::int64_t op = below(10);
    if (op == 0) return {a - b, x - y};
    if (op == 1) return {a * b, x * y};
    if (op == 2) return {min(a, b), std::min(x, y)};
    if (op == 3) return {max(a, b), std::max(x, y)};
    if (op == 4 && y != 0) {
      return {a / b, std::llround(std::floor(static_cast<double>(x) / static_cast<double>(y)))};
    }
    if (op == 5 && x >= 0 && y >= 0 && (x == y || x == 1 || y == 1)) {
      return {broadcast(a, b), x == 1 ? y : x};
    }
    if (op == 6) return {is_less(a, b), x < y ? 1 : 0};
    if (op == 7) return {is_equal(a, b), x == y ? 1 : 0};
    if (op == 8) return {choose(is_less(a, 2), a, b), x < 2 ? x : y};
    return {a + b, x + y};
  }

  std::map<std::string, Size> values() const {
    return {{"a", value_of("a")}, {"b", value_of("b")}, {"c", value_of("c")}};
  }
  std::int64_t value_of(const std::string& symbol) const { return symbols_[symbol[0] - 'a']; }

 private:
  std::int64_t below(unsigned count) { return static_cast<std::int64_t>(random_() % count); }

  std::mt19937 random_;
  std::array<std::int64_t, 3> symbols_{};
};

TEST(Size, SimplifyingKeepsTheValue) {
  for (unsigned seed = 0; seed < 10000; ++seed) {
    RandomSizes sizes(seed);
    const auto [size, value] = sizes.make(4);
    const Size known = substitute(size, sizes.values());
    ASSERT_EQ(known.value(), value) << "seed " << seed << ": " << to_string(size);
  }
}

TEST(Size, WhatIsSureHolds) {
  int proofs = 0;
  for (unsigned seed = 0; seed < 10000; ++seed) {
    RandomSizes sizes(seed);
    const auto [a, x] = sizes.make(3);
    const auto [b, y] = sizes.make(2);
    ASSERT_TRUE((!surely_at_most(a, b) || x <= y) && (!surely_less(a, b) || x < y) &&
                (!surely_differ(a, b) || x != y) && (a != b || x == y))
        << "seed " << seed << ": " << to_string(a) << " against " << to_string(b);
    if (!(a - b).is_constant() && surely_differ(a, b)) ++proofs;
  }
  EXPECT_GT(proofs, 500);
}

TEST(Size, RefusesAProductThatGrowsExponentially) {
  const auto squared_often = [](Size size) {
    for (int i = 0; i < 40; ++i) size = size * size;
  };
  const Size n = Size::symbol("n");
  EXPECT_REFUSED(squared_often(n), "over 64 factors");
  EXPECT_REFUSED(squared_often(n + Size::symbol("m") + Size::symbol("k") + 1), "over 4096 terms");
}

TEST(Size, HasOneCanonicalForm) {
  const Size n = Size::symbol("n");
  const Size m = Size::symbol("m");
  const std::pair<Size, Size> rows[] = {
      {n * 12 * 32, 384 * n},
      {(n + m) * (n - m), n * n - m * m},
      {(n - 1) / 2 + 1, (n + 1) / 2},
      {n * m * 6 / (m * 2), 3 * n},
      {min(n, n + 1), n},
      {max(min(n, m), n), n},
      {min(min(n, 5), m), min(n, min(m, 5))},
      {broadcast(n, min(n, 512)), n},
      {broadcast(broadcast(n, m), n), broadcast(m, n)},
  };
  for (const auto& [a, b] : rows) EXPECT_TRUE(a == b) << to_string(a) << " is not " << to_string(b);
  EXPECT_EQ(to_string(2 * n * m - 3), "2*m*n - 3");
  EXPECT_REFUSED(n.value(), "the size n must be known when compiling");
  EXPECT_REFUSED(n * kHighest * 2, "overflows 64 bits");
  EXPECT_REFUSED(Size(kLowest) / -1, "overflows 64 bits");
  EXPECT_REFUSED(n / 0, "divided by zero");
}

TEST(Type, ReadsWhatItPrints) {
  for (const char* text : {"bool[]", "i64[0]", "f32[batch, pixel=784, 3]", "bf16[row=n, größe]"}) {
    EXPECT_EQ(to_string(Type::parse(text)), text);
  }
  const Size n = Size::symbol("n");
  EXPECT_TRUE(Type::parse(" u8[ n,row = n , 3 ] ") == (Type{kU8, {{n, "n"}, {n, "row"}, {3}}}));
}

TEST(Type, RefusesMalformedText) {
  constexpr std::pair<const char*, const char*> kRows[] = {
      {"", "expected the form"},
      {"f32[3", "type 'f32[3': expected the form"},
      {"f33[3]", "the element type must be one of bool, i8"},
      {"f32[-1]", "'-1' is neither a size nor a name"},
      {"f32[3,]", "'' is neither"},
      {"f32[3x]", "'3x' is neither"},
      {"f32[9223372036854775808]", "is neither"},
      {"f32[3=4]", "'3' is not a name"},
  };
  for (const auto& row : kRows) EXPECT_REFUSED(Type::parse(row.first), row.second);
}

TEST(Shape, RefusesImpossibleSizes) {
  EXPECT_REFUSED(element_count({0, -1}), "negative size");
  EXPECT_REFUSED(element_count({0, 1LL << 32, 1LL << 32}), "too many elements");
  EXPECT_REFUSED(Shape::filled(kMaxRank + 1, 1), "at most 12 axes");
  EXPECT_REFUSED(resolve_axis(2, 2), "axis 2 is out of range for rank 2");
  EXPECT_REFUSED(resolve_axis(-3, 2), "axis -3 is out of range");
}

double decode(DType dtype, unsigned bits) {
  const auto narrow = static_cast<std::uint16_t>(bits);
  return load(dtype, &narrow, 0).real();
}

unsigned encode(DType dtype, double value) {
  std::uint16_t bits = 0;
  store(dtype, &bits, 0, Scalar::of(kF64, value));
  return bits;
}

TEST(NarrowFloats, EveryPatternSurvivesARoundTrip) {
  for (const auto& [dtype, infinity] : {std::pair{kF16, 0x7c00U}, std::pair{kBF16, 0x7f80U}}) {
    for (unsigned bits = 0; bits <= 0xffff; ++bits) {
      const double value = decode(dtype, bits);
      ASSERT_EQ(std::isnan(value), (bits & 0x7fff) > infinity) << bits;
      const unsigned again = encode(dtype, value);
      ASSERT_TRUE(std::isnan(value) ? (again & 0x7fff) > infinity : again == bits) << bits;
    }
  }
}

TEST(NarrowFloats, RoundToNearestAndTiesToEven) {
  for (const DType dtype : {kF16, kBF16}) {
    for (unsigned bits = 0; !std::isinf(decode(dtype, bits + 1)); ++bits) {
      const double tie = (decode(dtype, bits) + decode(dtype, bits + 1)) / 2;
      ASSERT_EQ(encode(dtype, tie), bits + bits % 2);
      ASSERT_EQ(encode(dtype, std::nextafter(tie, 0)), bits);
      ASSERT_EQ(encode(dtype, std::nextafter(tie, kInfinity)), bits + 1);
    }
  }
  constexpr std::tuple<DType, double, unsigned> kRows[] = {
      {kF16, 1, 0x3c00},       {kF16, 2049, 0x6800},        {kF16, 2051, 0x6802},
      {kF16, 65519, 0x7bff},   {kF16, 65520, 0x7c00},       {kF16, -1e300, 0xfc00},
      {kF16, 0x1p-24, 0x0001}, {kF16, -0x1p-25, 0x8000},    {kBF16, 1, 0x3f80},
      {kBF16, 257, 0x4380},    {kBF16, 0x1.ffp127, 0x7f80}, {kBF16, 0x1p-133, 0x0001},
  };
  for (const auto& [dtype, value, bits] : kRows) EXPECT_EQ(encode(dtype, value), bits) << value;
}

Scalar real(double value) { return Scalar::of(kF64, value); }
Scalar whole(std::int64_t value) { return Scalar::from_bits(value); }

TEST(Scalar, Converts) {
  const struct {
    DType from;
    Scalar value;
    DType to;
    Scalar expected;
  } rows[] = {
      {kF64, real(-2.9), kI32, whole(-2)},
      {kF64, real(300.5), kU8, whole(44)},
      {kF64, real(-1), kU16, whole(65535)},
      {kF64, real(0x1p63), kI64, whole(kLowest)},
      {kF64, real(1e300), kI64, whole(0)},
      {kF64, real(kNaN), kI32, whole(0)},
      {kF64, real(kInfinity), kI8, whole(127)},
      {kF64, real(-kInfinity), kI64, whole(kLowest)},
      {kF64, real(kInfinity), kU32, whole(0xffffffff)},
      {kF64, real(-kInfinity), kU32, whole(0)},
      {kF64, real(0.5), kBool, whole(1)},
      {kF64, real(kNaN), kBool, whole(1)},
      {kF64, real(-0.0), kBool, whole(0)},
      {kI32, whole(256), kBool, whole(1)},
      {kI32, whole(200), kI8, whole(-56)},
      {kI8, whole(-1), kU32, whole(0xffffffff)},
      {kU64, whole(-1), kF64, real(0x1p64)},
      {kI64, whole((1LL << 53) + 1), kF64, real(0x1p53)},
      {kI64, whole(kLowest), kBF16, real(-0x1p63)},
      // Just above a tie, which rounding by way of a double would land on.
      {kI64, whole((1LL << 62) + (1LL << 38) + 1), kF32, real(0x1p62 + 0x1p39)},
      {kI64, whole(-(1LL << 62) - (1LL << 54) - 1), kBF16, real(-0x1p62 - 0x1p55)},
      {kU64, whole(kLowest + (1LL << 39) + 1), kF32, real(0x1p63 + 0x1p40)},
  };
  for (const auto& [from, value, to, expected] : rows) {
    EXPECT_EQ(to_string(convert(value, from, to), to), to_string(expected, to))
        << to_string(value, from) << " to " << to_string(to);
  }
}

TEST(Scalar, OperatorsAreDefinedAtTheEdges) {
  using enum ScalarOp;
  const struct {
    ScalarOp op;
    DType dtype;
    Scalar a;
    Scalar b;
    const char* expected;
  } rows[] = {
      {kAdd, kI8, whole(127), whole(1), "-128"},
      {kSub, kU8, whole(0), whole(1), "255"},
      {kMul, kI64, whole(kHighest), whole(2), "-2"},
      {kAbs, kI8, whole(-128), {}, "-128"},
      {kDiv, kI32, whole(-7), whole(2), "-3"},
      {kDiv, kI32, whole(7), whole(0), "0"},
      {kDiv, kI64, whole(kLowest), whole(-1), "-9223372036854775808"},
      {kDiv, kU64, whole(5), whole(-1), "0"},
      {kPow, kI64, whole(3), whole(39), "4052555153018976267"},
      {kPow, kI32, whole(2), whole(-1), "0"},
      {kPow, kI32, whole(-1), whole(-3), "-1"},
      {kMax, kU64, whole(1), whole(-1), "18446744073709551615"},
      {kMax, kF32, real(1), real(kNaN), "nan"},
      {kMin, kF32, real(kNaN), real(1), "nan"},
      {kRelu, kF32, real(kNaN), {}, "nan"},
      {kAdd, kF16, real(2048), real(1), "2048"},
  };
  for (const auto& [op, dtype, a, b, expected] : rows) {
    EXPECT_EQ(to_string(evaluate(op, dtype, dtype, a, b, {}), dtype), expected) << info(op).name;
  }
}

TEST(View, IsBoundedByItsBuffer) {
  const struct {
    View view;
    const char* refusal;
  } rows[] = {
      {{0, {2, 3}, {3, 1}}, nullptr},
      {{5, {6}, {-1}}, nullptr},
      {{5, {1000}, {0}}, nullptr},
      {{99, {0, 4}, {kHighest, 7}}, nullptr},
      {{1, {2, 3}, {3, 1}}, "elements 1 to 6 of a tensor that has 6"},
      {{4, {6}, {-1}}, "elements -1 to 4"},
      {{2, {2, 2}, {-3, 3}}, "elements -1 to 5"},
      {{6, {}, {}}, "elements 6 to 6"},
      {{0, {3}, {kHighest}}, "overflows 64 bits"},
      {{1, {2}, {kHighest}}, "overflows 64 bits"},
      {{0, {-1}, {1}}, "negative size"},
  };
  for (const auto& row : rows) {
    if (row.refusal != nullptr) {
      EXPECT_REFUSED(bounded(row.view, 6), row.refusal);
    } else {
      EXPECT_TRUE(bounded(row.view, 6) ==
                  (row.view.count() > 0 ? row.view : View::dense(row.view.sizes)));
    }
  }
  EXPECT_EQ(bounded({0, {1, 2}, {kHighest, 1}}, 6).strides, (Shape{0, 1}));
}

std::vector<std::int64_t> places(const View& view) {
  std::vector<std::int64_t> all;
  for_each_position(view.sizes, [&](const Shape& position) { all.push_back(view.at(position)); });
  return all;
}

TEST(View, MergesOnlyTheAxesThatAllViewsAllow) {
  const struct {
    Shape sizes;
    Shape strides;
    Shape merged;
  } rows[] = {
      {{2, 3, 4}, {12, 4, 1}, {24}},
      {{2, 3, 4}, {-12, -4, -1}, {24}},
      {{2, 3, 4}, {0, 0, 1}, {6, 4}},
      {{2, 3, 4}, {24, 4, 1}, {2, 12}},
      {{2, 3, 4}, {1, 2, 6}, {2, 3, 4}},
      {{2, 1, 4}, {4, 99, 1}, {8}},
      {{1, 1}, {5, 7}, {}},
  };
  for (const auto& [sizes, strides, merged] : rows) {
    const std::array before{View::dense(sizes), View{50, sizes, strides}};
    std::array after = before;
    merge_axes(after);
    for (const std::size_t i : {0, 1}) {
      EXPECT_EQ(after[i].sizes, merged) << to_string(strides);
      EXPECT_EQ(places(after[i]), places(before[i])) << to_string(strides);
    }
  }
}

TEST(Text, EscapesWhatATerminalShouldNotSee) {
  constexpr std::pair<std::string_view, std::string_view> kRows[] = {
      {"plain é€😀", "plain é€😀"},
      {"\x1b[2J\n\x7f", R"(\x1b[2J\x0a\x7f)"},
      {{"a\0b", 3}, R"(a\x00b)"},
      {"\xc2\x9b", R"(\xc2\x9b)"},                  // A control character beyond ASCII.
      {"\xc0\xaf", R"(\xc0\xaf)"},                  // Overlong.
      {"\xed\xa0\x80", R"(\xed\xa0\x80)"},          // A surrogate.
      {"\xf4\x90\x80\x80", R"(\xf4\x90\x80\x80)"},  // Past the last code point.
      {"\xe2\x82", R"(\xe2\x82)"},
      {"\xe2zz", R"(\xe2zz)"},
  };
  for (const auto& [text, shown] : kRows) EXPECT_EQ(printable(text), shown);
}

class Files : public ::testing::Test {
 protected:
  static void write(const std::filesystem::path& path, std::string_view text) {
    write_file(path, std::as_bytes(std::span(text)));
  }
  static std::string text_of(const SharedBytes& file) {
    return {reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size()};
  }
  std::ptrdiff_t file_count() const {
    return std::distance(std::filesystem::directory_iterator(directory_.path()), {});
  }

  ScratchDirectory directory_;
  std::filesystem::path path_ = directory_ / "file";
};

TEST_F(Files, ReplacingKeepsOldMappingsLinksAndPermissions) {
  write(path_, "old");
  std::filesystem::permissions(path_, std::filesystem::perms::owner_all);
  std::filesystem::create_symlink(path_, directory_ / "link");
  const SharedBytes old = map_file(path_);
  write(directory_ / "link", "the new one");
  EXPECT_EQ(text_of(old), "old");
  EXPECT_EQ(text_of(map_file(path_)), "the new one");
  EXPECT_EQ(std::filesystem::status(path_).permissions(), std::filesystem::perms::owner_all);
  EXPECT_EQ(file_count(), 2);
}

TEST_F(Files, AWriteThatFailsHalfwayLeavesTheOldFileAndNothingElse) {
  write(path_, "old");
  rlimit usual{};
  ASSERT_EQ(::getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit tight{4, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &tight);
  const std::optional<std::string> message = refusal([&] { write(path_, "more than four bytes"); });
  ::setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);

  EXPECT_THAT(message.value_or(""), ::testing::HasSubstr("cannot write"));
  EXPECT_EQ(text_of(map_file(path_)), "old");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Files, RefusalsNameTheFile) {
  EXPECT_REFUSED(map_file(path_), "cannot read '" + path_.string() + "': No such file");
  EXPECT_REFUSED(map_file(directory_.path()), "Is a directory");
  EXPECT_REFUSED(write(path_ / "below", "text"), "/file/below': No such file");
}

}  // namespace
}  // namespace spool::testing

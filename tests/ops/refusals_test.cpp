// A mistake is refused where it is written, in words that lead to it.
#include <spool/spool.hpp>

#include "support/refusal.hpp"

namespace spool {
namespace {

TEST(Operations, NameTheModuleTheTensorsAndTheAxis) {
  const nn::Linear up(nullptr, "ffn.up", {{"embed", 512}}, {{"ffn", 2048}});
  EXPECT_REFUSED(
      up(input("hidden", "f32[batch=8, embed=768]")),
      "linear 'ffn.up': axis 'embed' of 'hidden' (size 768) must equal axis 'embed' of "
      "'ffn.up.weight' (size 512)\n"
      "  operands: hidden f32[batch=8, embed=768], ffn.up.weight f32[ffn=2048, embed=512]");
}

TEST(Operations, NameBothTensorsTheAxisAndBothSizes) {
  const Value q = input("q", "f32[batch=2, query, dim=64]");
  const Value k = input("k", "f32[key, dim=32, batch=2]");
  EXPECT_REFUSED(dot(q, k, "dim"),
                 "dot: axis 'dim' of 'q' (size 64) must equal axis 'dim' of 'k' (size 32)\n"
                 "  operands: q f32[batch=2, query, dim=64], k f32[key, dim=32, batch=2]");
  EXPECT_REFUSED(
      concatenate({q, input("r", "f32[dim=64, query=1, batch=3]")}, "query"),
      "concatenate: axis 'batch' of 'q' (size 2) must equal axis 'batch' of 'r' (size 3)");
  EXPECT_REFUSED(sum(q, "key"), "sum: 'q' has no axis 'key'; it has 'batch', 'query', 'dim'");
}

TEST(Operations, RefuseOperandsThatDoNotFit) {
  const Value x = input("x", "f32[batch, 3]");
  const Value ids = input("ids", "i64[batch]");
  const Value image = input("image", "f32[1, 3, 4, 4]");
  EXPECT_REFUSED(x + input("y", "f32[4]"),
                 "add: axis 1 of 'x' (size 3) must equal axis 0 of 'y' (size 4)");
  EXPECT_REFUSED(x * input("y", "f32[time, 3]"), "mul: it is ambiguous");
  EXPECT_REFUSED(x + cast(x, DType::kI32), "one element type, not f32 and i32");
  EXPECT_REFUSED(ids * 0.5, "0.5 is not a value of i64");
  EXPECT_REFUSED(relu(Value()), "an operand has no value");
  EXPECT_REFUSED(reshape(image, {5, -1}), "has 48 elements");
  EXPECT_REFUSED(reshape(image, {-1, -1}), "only one size may be -1");
  EXPECT_REFUSED(transpose(x, {0, 0}),
                 "transpose: axis 'batch' of 'x' (size batch) is listed twice");
  EXPECT_REFUSED(sum(x, Ints{2}), "sum: axis 2 is out of range for rank 2");
  EXPECT_REFUSED(squeeze(x, {1}), "is not 1");
  EXPECT_REFUSED(slice(x, 1, 0, 2, 0), "slice: the step is 0");
  EXPECT_REFUSED(pad(x, {0, 1}, {0, -1}), "an amount is negative");
  EXPECT_REFUSED(pad(x, {0, 1}, {0, 1}, image), "pad: 'image' must have one element");
  EXPECT_REFUSED(assemble(x, ids, {0, 0}), "assemble: it takes one element type, not f32 and i64");
  EXPECT_REFUSED(concatenate({}), "it needs at least one tensor");
  EXPECT_REFUSED(unstack(x), "the size batch must be known");
  EXPECT_REFUSED(arange(0, 5, 1, {.count = 3}), "a stop or a count, not both");
  EXPECT_REFUSED(full({2}, 300, DType::kI8), "300 is not a value of i8");
  EXPECT_REFUSED(to_size(sum(x)), "to_size: a size must be an integer, not f32");
  EXPECT_REFUSED(take(x, x, 0), "take: 'x' must hold integers");
  EXPECT_REFUSED(conv(image, input("k", "f32[8, 2, 3, 3]")),
                 "conv: axis 1 of 'image' (size 3) must equal axis 1 of 'k' (size 2)");
  EXPECT_REFUSED(max_pool(image, {5, 5}), "less than the window's 5");
  EXPECT_REFUSED(mse(input("y", "f32[batch, 1]"), input("t", "f32[batch]")),
                 "the prediction is f32[batch, 1]");
  EXPECT_REFUSED(grad(x, {x}), "a float of rank 0");
  EXPECT_REFUSED(input("z", "f32[a, a]"), "two axes are called 'a'");
}

TEST(Operations, RefuseArgumentsThatWouldTakeLongOrMuch) {
  const Value x = input("x", "f32[1000000000000]");
  EXPECT_REFUSED(unstack(x), "has 1000000000000 nodes, and max_nodes is");
  EXPECT_REFUSED(array_split(x, INT64_MAX), "max_nodes");
  EXPECT_REFUSED(einsum(std::string(64, ','), Values(65, sum(x))), "at most 64 operands, not 65");
  EXPECT_REFUSED(tile(x, {INT64_MAX}), "overflows 64 bits");
  EXPECT_REFUSED(input("y", Type::with_sizes(DType::kF32, Sizes(13, 1))),
                 "input 'y': it has 13 axes, and max_rank is 12");
  EXPECT_REFUSED(paged_append(input("cache", "f32[8, 4]"), input("src", "f32[1, 2, 4]"),
                              input("table", "i64[1, 1, 2]"), 4, 0),
                 "'table' may have at most 2 axes");
}

TEST(Operations, TakeEveryKindOfIntegerButNoText) {
  EXPECT_EQ(full(Dims(), 1ULL << 63).dtype(), DType::kU64);
  EXPECT_EQ(full(Dims(), 7U).dtype(), DType::kI64);
  EXPECT_EQ(full(Dims(), true).dtype(), DType::kBool);
  static_assert(!std::is_convertible_v<const char*, Operand>);
}

TEST(Operations, TurnSizesIntoValuesAndBackWithoutATrace) {
  const Size n = Size::symbol("n");
  EXPECT_EQ(to_size(to_value(2 * n + 1)), 2 * n + 1);
  EXPECT_EQ(to_size(to_value(n, DType::kI32)), n);
  EXPECT_EQ(to_size(full({1, 1}, -7)), -7);
  EXPECT_EQ(arange(to_value(n)).size(0), n);
  const Value x = input("x", "f32[n]");
  EXPECT_EQ(slice(x, 0, 1).type(), slice(x, 0, {}, -1).type());
}

}  // namespace
}  // namespace spool

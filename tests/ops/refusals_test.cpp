// A mistake is refused where it is written, in words that lead to it.
#include <spool/spool.hpp>

#include "support/refusal.hpp"

namespace spool {
namespace {

TEST(Operations, NameTheModuleTheTensorsAndTheAxis) {
  const nn::Linear up(nullptr, "ffn.up", 512, 2048);
  EXPECT_REFUSED(
      up(input("hidden", "f32[batch=8, embed=768]")),
      "matmul 'ffn.up': axis 1 of 'hidden' (embed=768) must equal axis 0 of 'ffn.up.weight' (512)\n"
      "  operands: hidden f32[batch=8, embed=768], ffn.up.weight f32[512, 2048]");
}

TEST(Operations, RefuseOperandsThatDoNotFit) {
  const Value x = input("x", "f32[batch, 3]");
  const Value ids = input("ids", "i64[batch]");
  const Value image = input("image", "f32[1, 3, 4, 4]");
  EXPECT_REFUSED(x + input("y", "f32[4]"), "add: axis 1 of 'x' (3) must equal axis 0 of 'y' (4)");
  EXPECT_REFUSED(x * input("y", "f32[time, 3]"),
                 "meets axis 0 of 'y' (time), which has another name");
  EXPECT_REFUSED(x + cast(x, DType::kI32), "one element type, not f32 and i32");
  EXPECT_REFUSED(ids * 0.5, "0.5 is not a value of i64");
  EXPECT_REFUSED(exp(ids), "exp: it takes floats, not i64");
  EXPECT_REFUSED(relu(Value()), "an operand has no value");
  EXPECT_REFUSED(reshape(image, {5, -1}), "has 48 elements");
  EXPECT_REFUSED(reshape(image, {-1, -1}), "only one size may be -1");
  EXPECT_REFUSED(transpose(x, {0, 0}), "transpose: axis 0 is listed twice");
  EXPECT_REFUSED(sum(x, Ints{2}), "sum: axis 2 is out of range for rank 2");
  EXPECT_REFUSED(squeeze(x, {1}), "is not 1");
  EXPECT_REFUSED(slice(x, 1, 2, 2), "elements 2 to 3 are not all on axis 1 of 'x' (3)");
  EXPECT_REFUSED(gather(x, x), "'x' must hold i32 or i64");
  EXPECT_REFUSED(conv(image, input("k", "f32[8, 2, 3, 3]")),
                 "'image' has 3 channels, but the weights take 2");
  EXPECT_REFUSED(max_pool(image, {5, 5}), "less than the window's 5");
  EXPECT_REFUSED(mse(input("y", "f32[batch, 1]"), input("t", "f32[batch]")),
                 "the prediction is f32[batch, 1]");
  EXPECT_REFUSED(grad(x, {x}), "a float of rank 0");
  EXPECT_REFUSED(input("z", "f32[a, a]"), "two axes are called 'a'");
}

}  // namespace
}  // namespace spool

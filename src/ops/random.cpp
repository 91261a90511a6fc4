#include "ops/random.hpp"

#include <numbers>

#include "ops/elementwise.hpp"

namespace spool::ops {
namespace {

/// A permutation of u32 in which each bit of the result depends on all of x's. The numbers are
/// those of MurmurHash3's last step.
Value scramble(Value x) {
  x = bit_xor(x, shift_right(x, 16)) * 0x85ebca6bU;
  x = bit_xor(x, shift_right(x, 13)) * 0xc2b2ae35U;
  return bit_xor(x, shift_right(x, 16));
}

const Op kDropout{
    .name = "dropout",
    .infer = [](const Infer& op) { return Types{op[0]}; },
    .expand = [](const Node& node) { return Values{node.inputs[0] * node.inputs[1]}; },
    .grad =
        [](const Backward& b) {
          return Values{b.dy() * b.input(1), {}};
        },
    .inference = [](const Node& node) { return Values{node.inputs[0]}; },
};

}  // namespace

Value random_key(std::uint32_t seed, const Values& counters) {
  Value key = to_value(seed, DType::kU32);
  for (const Value& counter : counters) key = scramble(key + cast(counter, DType::kU32));
  return key;
}

Value random_uniform(const Value& key, const Sizes& sizes) {
  const Value positions = arange(product(sizes), DType::kU32);
  const Value bits = scramble(bit_xor(scramble(positions + key), scramble(bit_not(key))));
  return reshape(cast(cast(shift_right(bits, 8), DType::kI32), DType::kF32) * 0x1p-24, sizes);
}

/// By Box and Muller's method.
Value random_normal(const Value& key, const Sizes& sizes) {
  const Value radius = sqrt(log(1 - random_uniform(key, sizes)) * -2);
  return radius * cos(random_uniform(scramble(key + 1), sizes) * (2 * std::numbers::pi));
}

Value dropout(const Value& x, const Value& factors) { return make(kDropout, {x, factors}); }

}  // namespace spool::ops

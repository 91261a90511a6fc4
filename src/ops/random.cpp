#include "ops/random.hpp"

#include <cmath>
#include <numbers>

#include "ops/create.hpp"
#include "ops/elementwise.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

const Op kPhilox{.name = "philox", .primitive = &primitives::kPhilox};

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

/// A key or half a counter, as u64[]. A negative one stands for its two's complement.
Value wide_word(const Operand& number) {
  if (holds_alternative<double>(number.held)) fail("a key or a counter cannot be a float");
  if (const auto* size = std::get_if<Size>(&number.held))
    return cast(ops::as_tensor(*size), DType::kU64);
  const Value word = ops::as_value(
      number, holds_alternative<std::uint64_t>(number.held) ? DType::kU64 : DType::kI64);
  if (!is_integer(word.dtype()) || word.rank() != 0)
    fail("a key or a counter is one integer, not {}", ops::mention(word));
  return cast(word, DType::kU64);
}

/// Runs an operation that makes a list of random numbers, given how to draw words for it.
template <class Body>
Value drawn(std::string_view operation, const Dims& shape, const std::vector<Operand>& stream,
            std::int64_t rounds, Body body) {
  return ops::written(operation, stream, [&] {
    for (const Axis& axis : shape) {
      if (surely_less(axis.size, 0)) fail("the size {} is negative", axis.size);
    }
    const auto words = [&](const Size& count) {
      return make(kPhilox, {wide_word(stream[0]), wide_word(stream[1]), wide_word(stream[2])},
                  {{"rounds", rounds}}, {count});
    };
    const Sizes sizes = shape.sizes();
    return ops::named(reshape(body(words, product(sizes)), sizes), ops::names_of(shape));
  });
}

/// The type in which numbers of this one are made.
DType made_in(DType dtype) {
  if (!is_float(dtype) || byte_size(dtype) < 2)
    fail("it gives floats of 16 bits or more, not {}", dtype);
  return dtype == DType::kF64 ? dtype : DType::kF32;
}

/// The words' low bits over 2 to the power of their number, exactly.
Value fractions(const Value& words, DType dtype) {
  if (made_in(dtype) == DType::kF64) return cast(words, dtype) * 0x1p-32;
  const int bits = dtype == DType::kF32 ? 23 : dtype == DType::kF16 ? 10 : 7;
  const Value low = cast(bitwise_and(words, (1 << bits) - 1), DType::kI32);
  return cast(cast(low, DType::kF32) * std::ldexp(1.0, -bits), dtype);
}

}  // namespace

/// Each half of a word decides one element, and seven rounds are the fewest that Philox's authors
/// found to pass BigCrush. Only the last step has x's shape, so that all before it are one kernel.
ops::Dropped ops::dropout(const Value& x, const Value& chance, const Value& factor,
                          const Operand& key, const Operand& counter) {
  constexpr int kBits = 16;
  const Size count = x.type().count();
  const Value words = random_bits({(count + 1) / 2}, key, 0, counter, 7);
  const Value shifts = expand_dims(indices_up_to(2, DType::kU32) * kBits, 1);
  const Value drawn = cast(bitwise_and(right_shift(words, shifts), (1 << kBits) - 1), DType::kI32);
  const Value kept = less_equal(cast(round(chance * (1 << kBits)), DType::kI32), drawn);
  const auto like_x = [&](const Value& halves) {
    return reshape(narrow(flatten(halves), 0, 0, count), x.sizes());
  };
  return {make(kDropout, {x, like_x(where(kept, factor, 0))}), like_x(kept)};
}

Value random_uniform(const Dims& shape, const Operand& key, const Operand& counter_lo,
                     const Operand& counter_hi, std::int64_t rounds, DType dtype) {
  return drawn("random_uniform", shape, {key, counter_lo, counter_hi}, rounds,
               [&](auto words, const Size& count) { return fractions(words(count), dtype); });
}

/// Each two words give the radius and the angle of a point, whose coordinates are two elements.
Value random_normal(const Dims& shape, const Operand& key, const Operand& counter_lo,
                    const Operand& counter_hi, DType dtype) {
  return drawn("random_normal", shape, {key, counter_lo, counter_hi}, 10,
               [&](auto words, const Size& count) {
                 const Size points = (count + 1) / 2;
                 const Value all = words(points * 2);
                 const auto uniform = [&](std::int64_t first) {
                   return fractions(ops::narrow(all, 0, first, points, 2), made_in(dtype));
                 };
                 const Value radius = sqrt(log(1 - uniform(0)) * -2);
                 const Value angle = uniform(1) * (2 * std::numbers::pi);
                 const Value pairs = stack({radius * cos(angle), radius * sin(angle)}, 1);
                 return cast(ops::narrow(flatten(pairs), 0, 0, count), dtype);
               });
}

Value random_bits(const Dims& shape, const Operand& key, const Operand& counter_lo,
                  const Operand& counter_hi, std::int64_t rounds) {
  return drawn("random_bits", shape, {key, counter_lo, counter_hi}, rounds,
               [](auto words, const Size& count) { return words(count); });
}

/// The greatest, after Gumbel's noise is added.
Value random_categorical(const Value& logits, const Operand& key, const Operand& counter_lo,
                         const Operand& counter_hi, const AxisRef& axis) {
  return ops::written("random_categorical", {logits, key, counter_lo, counter_hi}, [&] {
    // Half a step up, so that the noise is finite.
    const Value uniform = random_uniform(logits.type().axes, key, counter_lo, counter_hi) + 0x1p-24;
    return argmax(cast(logits, DType::kF32) - log(-log(uniform)), axis);
  });
}

}  // namespace spool

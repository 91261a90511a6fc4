#include "primitives/philox.hpp"

#include "primitives/primitive.hpp"

namespace spool::primitives {
namespace {

std::uint32_t low_word(std::uint64_t x) { return static_cast<std::uint32_t>(x); }
std::uint32_t high_word(std::uint64_t x) { return low_word(x >> 32); }

/// (key, low half of the counter, high half) -> the stream's first words, as many as the argument.
Types infer_philox(const Infer& op) {
  op.expect_inputs(3);
  op.expect_arguments(1);
  for (std::size_t input = 0; input < 3; ++input) {
    op.expect_dtype(input, DType::kU64);
    op.expect_rank(input, 0);
  }
  const std::int64_t rounds = op.attributes.integer("rounds");
  if (rounds != 7 && rounds != 10) fail("it takes 7 or 10 rounds, not {}", rounds);
  return {{DType::kU32, op.argument_axes(0, 1)}};
}

void run_philox(const Launch& launch) {
  const auto input = [&](std::size_t number) {
    return static_cast<std::uint64_t>(launch.inputs[number].get({}).integer());
  };
  const Philox stream{input(0), input(1), input(2), launch.attributes.integer("rounds")};
  for (std::int64_t n = 0; n < launch.arguments[0]; ++n) {
    const std::int64_t word = stream.after(n / 4).first_block()[static_cast<std::size_t>(n % 4)];
    launch.results[0].set({n}, Scalar::from_bits(word));
  }
}

}  // namespace

const Primitive kPhilox{"philox", "rounds", infer_philox, run_philox};

std::array<std::uint32_t, 4> Philox::first_block() const {
  std::array c{low_word(low), high_word(low), low_word(high), high_word(high)};
  std::array k{low_word(key), high_word(key)};
  for (std::int64_t round = 0; round < rounds; ++round) {
    const std::uint64_t p = std::uint64_t{kMultipliers[0]} * c[0];
    const std::uint64_t q = std::uint64_t{kMultipliers[1]} * c[2];
    c = {high_word(q) ^ c[1] ^ k[0], low_word(q), high_word(p) ^ c[3] ^ k[1], low_word(p)};
    k = {k[0] + kKeySteps[0], k[1] + kKeySteps[1]};
  }
  return c;
}

}  // namespace spool::primitives

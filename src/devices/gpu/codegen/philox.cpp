// Random words. Each thread makes one block of four.
#include "primitives/philox.hpp"

#include "core/memory.hpp"
#include "devices/gpu/codegen/planning.hpp"

namespace spool::gpu {

void plan_philox(Planning& p) {
  using primitives::Philox;
  const Array words = p.result();
  if (words.count() == 0) return;
  Shader shader;
  shader.read_in_order("key", p.input(0));
  shader.read_in_order("low", p.input(1));
  shader.read_in_order("high", p.input(2));
  shader.write_quads("words", words);
  shader.constant("rounds", p.attributes.integer("rounds"));
  shader.for_each(ceil_div(words.count(), 4),
                  fmt::format(R"(
  var c = array<u32, 4>();
  c[0] = low_half_u64(low_at(0));
  c[1] = high_half_u64(low_at(0));
  c[2] = low_half_u64(high_at(0));
  c[3] = high_half_u64(high_at(0));
  var carry = u32(i);
  unroll for (var n = 0; n < 4; n += 1) {{
    c[n] += carry;
    carry = select(0u, 1u, c[n] < carry);
  }}
  var k0 = low_half_u64(key_at(0));
  var k1 = high_half_u64(key_at(0));
  unroll for (var n = 0; n < rounds; n += 1) {{
    let first = c[0];
    let third = c[2];
    c[0] = (mul_high_u32({1:#x}u, third) ^ c[1]) ^ k0;
    c[1] = {1:#x}u * third;
    c[2] = (mul_high_u32({0:#x}u, first) ^ c[3]) ^ k1;
    c[3] = {0:#x}u * first;
    k0 += {2:#x}u;
    k1 += {3:#x}u;
  }}
  set_words_quad(4 * i, c);)",
                              Philox::kMultipliers[0], Philox::kMultipliers[1],
                              Philox::kKeySteps[0], Philox::kKeySteps[1]));
  p.add(std::move(shader));
}

}  // namespace spool::gpu

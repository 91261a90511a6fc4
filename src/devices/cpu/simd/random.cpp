// Philox, with a block in each 64-bit lane. A word is the low half of its lane; the high half is
// left dirty, as the multiplication does not read it.
#include "devices/cpu/simd/random.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/random.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

using primitives::Philox;

#if HWY_TARGET != HWY_SCALAR
using Wide = hn::ScalableTag<std::uint64_t>;
constexpr Wide kWide;
constexpr hn::Repartition<std::uint32_t, Wide> kWords;
constexpr std::int64_t kBlocksInVector = hn::MaxLanes(kWide);

struct Blocks {
  hn::Vec<Wide> c0, c1, c2, c3;

  static HWY_INLINE Blocks start(const Philox& stream) {
    const auto low = hn::Iota(kWide, stream.low);
    // Fewer than 2⁶³ are added, so the sum has carried just where its top bit went from 1 to 0.
    const auto carry = hn::ShiftRight<63>(hn::AndNot(low, hn::Set(kWide, stream.low)));
    const auto high = hn::Add(hn::Set(kWide, stream.high), carry);
    return {low, hn::ShiftRight<32>(low), high, hn::ShiftRight<32>(high)};
  }

  HWY_INLINE void mix(hn::Vec<Wide> k0, hn::Vec<Wide> k1) {
    const auto p = hn::MulEven(hn::BitCast(kWords, c0), hn::Set(kWords, Philox::kMultipliers[0]));
    const auto q = hn::MulEven(hn::BitCast(kWords, c2), hn::Set(kWords, Philox::kMultipliers[1]));
    *this = {hn::Xor(hn::ShiftRight<32>(q), hn::Xor(c1, k0)), q,
             hn::Xor(hn::ShiftRight<32>(p), hn::Xor(c3, k1)), p};
  }

  HWY_INLINE void store(std::uint32_t* words) const {
    const auto joined = [](hn::Vec<Wide> first, hn::Vec<Wide> second) HWY_ATTR {
      return hn::Or(hn::And(first, hn::Set(kWide, UINT32_MAX)), hn::ShiftLeft<32>(second));
    };
    hn::StoreInterleaved2(joined(c0, c1), joined(c2, c3), kWide,
                          reinterpret_cast<std::uint64_t*>(words));
  }
};
#endif

void philox(const Philox& stream, std::uint32_t* words, std::int64_t count) {
  std::int64_t block = 0;
#if HWY_TARGET != HWY_SCALAR
  // Three vectors at a time hide the latency of the multiplication.
  for (; 4 * (block + 3 * kBlocksInVector) <= count; block += 3 * kBlocksInVector) {
    Blocks a = Blocks::start(stream.after(block));
    Blocks b = Blocks::start(stream.after(block + kBlocksInVector));
    Blocks c = Blocks::start(stream.after(block + 2 * kBlocksInVector));
    auto k0 = hn::Set(kWide, stream.key);
    auto k1 = hn::ShiftRight<32>(k0);
    for (std::int64_t round = 0; round < stream.rounds; ++round) {
      a.mix(k0, k1);
      b.mix(k0, k1);
      c.mix(k0, k1);
      k0 = hn::Add(k0, hn::Set(kWide, Philox::kKeySteps[0]));
      k1 = hn::Add(k1, hn::Set(kWide, Philox::kKeySteps[1]));
    }
    a.store(words + 4 * block);
    b.store(words + 4 * (block + kBlocksInVector));
    c.store(words + 4 * (block + 2 * kBlocksInVector));
  }
#endif
  for (; 4 * block < count; ++block) {
    std::copy_n(stream.after(block).first_block().begin(),
                std::min<std::int64_t>(4, count - 4 * block), words + 4 * block);
  }
}

}  // namespace

const RandomKernels& random_table() {
  static constexpr RandomKernels kTable{philox};
  return kTable;
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu::simd {

HWY_EXPORT(random_table);
const RandomKernels& random_kernels() { return HWY_DYNAMIC_DISPATCH(random_table)(); }

}  // namespace spool::cpu::simd
#endif

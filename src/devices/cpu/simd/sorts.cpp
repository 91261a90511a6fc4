// Sorting by radix, after a filter if only the first few are wanted.
#include "devices/cpu/simd/sorts.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/sorts.cpp"
#include <hwy/foreach_target.h>

#include <bit>
#include <numeric>

#include "devices/cpu/simd/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

template <class T>
using KeyOf = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;

/// An integer that sorts as the element does. Both zeros are equal, and so are all NaNs.
template <class T, class Key = KeyOf<T>>
HWY_INLINE Key key_of(T element) {
  constexpr Key kGreatest = std::numeric_limits<Key>::max();
  const auto bits = std::bit_cast<Key>(element);
  if constexpr (std::is_floating_point_v<T>) {
    const Key magnitude = bits & kGreatest;
    const Key key = bits < 0 ? -magnitude : magnitude;
    return magnitude > std::bit_cast<Key>(std::numeric_limits<T>::infinity()) ? kGreatest : key;
  }
  return std::is_signed_v<T> ? bits : bits ^ ~kGreatest;
}

template <class Key>
struct Entry {
  Key key;
  std::make_unsigned_t<Key> position;
};

constexpr std::int64_t kFew = 64;
constexpr int kDigitBits = 11;
/// The most entries that stay in the second cache, with as many spare ones.
constexpr std::int64_t kCached = 1 << 16;

/// An entry's place is the number of lesser keys, and counting those takes no branch.
template <class Key>
void sort_few(Entry<Key>* entries, std::int64_t count) {
  const hn::ScalableTag<Key> tag;
  constexpr auto kWidth = static_cast<std::int64_t>(hn::MaxLanes(hn::ScalableTag<Key>()));
  HWY_ALIGN Key keys[kFew + kWidth];
  HWY_ALIGN Key places[kFew];
  Entry<Key> given[kFew];
  std::uint8_t ties[kFew] = {};
  for (std::int64_t i = 0; i < count; ++i) keys[i] = (given[i] = entries[i]).key;
  hn::StoreU(hn::Zero(tag), tag, keys + count);
  for (std::int64_t i = 0; i < count; i += kWidth) {
    const auto own = hn::Load(tag, keys + i);
    auto lesser = hn::Zero(tag);
    for (std::int64_t j = 0; j < count; ++j)
      lesser = hn::Sub(lesser, hn::VecFromMask(tag, hn::Lt(hn::Set(tag, keys[j]), own)));
    hn::Store(lesser, tag, places + i);
  }
  for (std::int64_t i = 0; i < count; ++i) entries[places[i] + ties[places[i]]++] = given[i];
}

/// Some bits of the distance from the least key.
template <class Key>
struct Digit {
  using Bits = std::make_unsigned_t<Key>;

  Bits least;
  int shift;
  Bits mask;

  Bits of(const Entry<Key>& entry) const {
    return ((static_cast<Bits>(entry.key) - least) >> shift) & mask;
  }
};

using Counts = std::array<std::uint32_t, 1 << kDigitBits>;

/// Copies the entries in the order of a digit, and otherwise in the order that they have. The
/// counts of its values become the ends of their runs.
template <class Key>
void distribute(const Entry<Key>* from, Entry<Key>* to, std::int64_t count, Digit<Key> digit,
                Counts& counts) {
  std::exclusive_scan(counts.data(), counts.data() + digit.mask + 1, counts.data(), 0U);
  for (std::int64_t i = 0; i < count; ++i) {
    const Entry<Key> entry = from[i];
    to[counts[digit.of(entry)]++] = entry;
  }
}

/// Keeps equal keys in their order. It sorts by the highest bits in which the keys differ, and then
/// each run that agrees in those, so the cost hardly depends on how wide the keys are.
template <class Key>
void sort_entries(Entry<Key>* entries, Entry<Key>* spare, std::int64_t count) {
  if (count <= kFew) return sort_few(entries, count);
  using Bits = std::make_unsigned_t<Key>;
  Key least = entries[0].key;
  Key greatest = least;
  for (std::int64_t i = 0; i < count; ++i) {
    least = HWY_MIN(least, entries[i].key);
    greatest = HWY_MAX(greatest, entries[i].key);
  }
  const auto base = static_cast<Bits>(least);
  const auto width = static_cast<int>(std::bit_width(static_cast<Bits>(greatest) - base));
  if (width == 0) return;

  const int most =
      std::min(kDigitBits, static_cast<int>(std::bit_width(static_cast<Bits>(count))) + 1);
  const int digits = count > kCached || width <= most ? 1 : 2;
  const int bits = std::min(most, (width + digits - 1) / digits);
  const Digit<Key> low{base, std::max(0, width - digits * bits), (Bits{1} << bits) - 1};
  Counts lows;
  std::fill_n(lows.data(), low.mask + 1, 0);
  if (digits == 1) {
    for (std::int64_t i = 0; i < count; ++i) ++lows[low.of(entries[i])];
    distribute(entries, spare, count, low, lows);
    for (std::uint32_t value = 0, begin = 0; value <= low.mask; begin = lows[value++]) {
      if (low.shift > 0 && lows[value] > begin)
        sort_entries(spare + begin, entries + begin, lows[value] - begin);
      std::copy(spare + begin, spare + lows[value], entries + begin);
    }
    return;
  }

  const Digit<Key> high{base, low.shift + bits, low.mask};
  Counts highs;
  std::fill_n(highs.data(), high.mask + 1, 0);
  for (std::int64_t i = 0; i < count; ++i) {
    const Entry<Key> entry = entries[i];
    ++lows[low.of(entry)];
    ++highs[high.of(entry)];
  }
  distribute(entries, spare, count, low, lows);
  distribute(spare, entries, count, high, highs);
  // What is still out of order lies within a run.
  const Digit<Key> both{base, low.shift, ~Bits{0}};
  for (std::int64_t i = 1; low.shift > 0 && i < count; ++i) {
    if (entries[i - 1].key <= entries[i].key) continue;
    const Bits run = both.of(entries[i]);
    std::int64_t begin = i - 1;
    while (begin > 0 && both.of(entries[begin - 1]) == run) --begin;
    while (i + 1 < count && both.of(entries[i + 1]) == run) ++i;
    i - begin == 1 ? std::swap(entries[begin], entries[i])
                   : sort_entries(entries + begin, spare, i + 1 - begin);
  }
}

/// The first entries of those that are offered, which must come in the order of their positions.
template <class Key>
struct Candidates {
  Entry<Key>* entries;
  std::int64_t wanted;
  std::int64_t room;  ///< As many spare ones follow.
  std::int64_t count = room;
  Key bar = 0;  ///< A later key must be less to stand a chance.

  void offer(Entry<Key> entry) {
    entries[count++] = entry;
    if (count == room) prune();
  }

  void prune() {
    Entry<Key>* const spare = entries + room;
    if (count <= kFew) {
      sort_few(entries, count);
      bar = entries[wanted - 1].key;
    } else {
      const auto is_before = [](const Entry<Key>& a, const Entry<Key>& b) {
        return a.key != b.key ? a.key < b.key : a.position < b.position;
      };
      std::nth_element(spare, spare + wanted - 1, std::copy_n(entries, count, spare), is_before);
      const Entry<Key> last = spare[wanted - 1];
      std::copy_if(entries, entries + count, spare,
                   [&](const auto& e) { return !is_before(last, e); });
      std::copy_n(spare, wanted, entries);
      bar = last.key;
    }
    count = wanted;
  }
};

template <class T>
void sort_row(const SortedRow& row) {
  using Key = KeyOf<T>;
  const auto* const x = static_cast<const T*>(row.x);
  const Key flip = row.descending ? -1 : 0;
  const auto entry = [=](std::int64_t i) HWY_ATTR {
    return Entry<Key>{key_of(x[i]) ^ flip, static_cast<std::make_unsigned_t<Key>>(i)};
  };
  // Calls `visit` on the entries from i on that are below the bar, which that may lower. Most
  // blocks have none, and the loop that finds so is vectorised.
  const auto for_each_below = [&, width = row.width](std::int64_t i, const Key& bar,
                                                     auto visit) HWY_ATTR {
    constexpr std::int64_t kBlock = 32;
    for (; i < width; i += kBlock) {
      Key below = 0;
      if (i + kBlock <= width) {
        for (std::int64_t j = i; j < i + kBlock; ++j) below += entry(j).key < bar ? 1 : 0;
        if (below == 0) continue;
      }
      for (std::int64_t j = i; j < std::min(i + kBlock, width); ++j) {
        if (entry(j).key < bar) visit(entry(j));
      }
    }
  };

  if (row.wanted == 1) {
    // At first, a better one is too likely for a branch.
    const std::int64_t head = std::min(row.width, kFew);
    Entry<Key> best = entry(0);
    for (std::int64_t i = 1; i < head; ++i) {
      const Entry<Key> next = entry(i);
      best.position += (next.position - best.position) * (next.key < best.key ? 1 : 0);
      best.key = HWY_MIN(best.key, next.key);
    }
    for_each_below(head, best.key, [&](Entry<Key> better) HWY_ATTR { best = better; });
    row.positions[0] = static_cast<std::int64_t>(best.position);
    return;
  }
  const std::int64_t room = SortedRow::room(row.width, row.wanted);
  auto* const entries = static_cast<Entry<Key>*>(row.scratch);
  for (std::int64_t i = 0; i < room; ++i) entries[i] = entry(i);
  Candidates<Key> kept{entries, row.wanted, room};
  if (room < row.width) kept.prune();
  for_each_below(room, kept.bar, [&](Entry<Key> next) HWY_ATTR { kept.offer(next); });
  sort_entries(entries, entries + room, kept.count);
  std::transform(entries, entries + row.wanted, row.positions,
                 [](const Entry<Key>& first) { return static_cast<std::int64_t>(first.position); });
}

IndexKernels::Sort find_sort(DType dtype) {
  switch (dtype) {
    case DType::kF32: return sort_row<float>;
    case DType::kF64: return sort_row<double>;
    case DType::kI32: return sort_row<std::int32_t>;
    case DType::kU32: return sort_row<std::uint32_t>;
    case DType::kI64: return sort_row<std::int64_t>;
    case DType::kU64: return sort_row<std::uint64_t>;
    default: return nullptr;
  }
}

bool are_positions(const std::int64_t* indices, std::int64_t count, std::int64_t size) {
  std::uint64_t signs = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const auto index = static_cast<std::uint64_t>(indices[i]);
    signs |= index | (static_cast<std::uint64_t>(size - 1) - index);
  }
  return signs >> 63 == 0;
}

}  // namespace

const IndexKernels& index_table() {
  static constexpr IndexKernels kTable{find_sort, are_positions};
  return kTable;
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu::simd {

HWY_EXPORT(index_table);
const IndexKernels& index_kernels() { return HWY_DYNAMIC_DISPATCH(index_table)(); }

}  // namespace spool::cpu::simd
#endif

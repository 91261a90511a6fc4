// Running totals and sorting.
#include <cmath>

#include "devices/cpu/planning.hpp"
#include "devices/cpu/thread_scratch.hpp"

namespace spool::cpu {
namespace {

/// The lines that are followed side by side.
constexpr std::int64_t kLines = 64;

/// Over a dense [outer, size, inner]. Integers are taken as unsigned, so that they wrap.
template <class T, class Total, class Fold>
Body cumulate(Planning& p) {
  p.make_dense(0);
  p.step.in_place = {{0, 0}};
  const Shape shape = p.shape(0);
  const auto axis = static_cast<std::size_t>(p.attributes().integer("axis"));
  const std::int64_t outer = element_count(part(shape, 0, axis));
  const std::int64_t size = shape[axis];
  const std::int64_t inner = element_count(part(shape, axis + 1, shape.size()));
  const std::int64_t blocks = ceil_div(inner, kLines);
  constexpr Total kIdentity = std::is_same_v<Fold, std::plus<>> ? 0 : 1;

  return [=, &pool = p.engine.pool](const Buffers& buffers) {
    pool.split(outer * blocks, 8 * size * std::min(inner, kLines), [&](Range pieces) {
      for (std::int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
        const Range lines = Range{0, inner}.part(piece % blocks, blocks);
        const T* x = buffers.input<T>(0) + piece / blocks * size * inner + lines.begin;
        T* y = buffers.result<T>(0) + piece / blocks * size * inner + lines.begin;
        if (inner == 1) {
          Total total = kIdentity;
          for (std::int64_t i = 0; i < size; ++i)
            y[i] = static_cast<T>(total = Fold()(total, x[i]));
          continue;
        }
        Total totals[kLines];
        std::ranges::fill(totals, kIdentity);
        for (std::int64_t step = 0; step < size; ++step, x += inner, y += inner) {
          for (std::int64_t i = 0; i < lines.size(); ++i) {
            y[i] = static_cast<T>(totals[i] = Fold()(totals[i], x[i]));
          }
        }
      }
    });
  };
}

template <class Fold>
Body cumulate_by(Planning& p) {
  switch (p.slot(0).dtype) {
    case DType::kF32: return cumulate<float, double, Fold>(p);
    case DType::kF64: return cumulate<double, double, Fold>(p);
    case DType::kI32:
    case DType::kU32: return cumulate<std::uint32_t, std::uint32_t, Fold>(p);
    case DType::kI64:
    case DType::kU64: return cumulate<std::uint64_t, std::uint64_t, Fold>(p);
    default: return {};
  }
}

/// An integer that sorts as the element does. Both zeros are equal, and so are all NaNs.
template <class T>
std::int64_t key_of(T element) {
  if constexpr (std::is_same_v<T, float>) {
    return key_of(static_cast<double>(element));
  } else if constexpr (std::is_same_v<T, double>) {
    if (std::isnan(element)) return INT64_MAX;
    const auto magnitude = std::bit_cast<std::int64_t>(std::abs(element));
    return element < 0 ? -magnitude : magnitude;
  } else {
    return element;
  }
}

/// A key and its position, which settles ties.
using Entry = std::pair<std::int64_t, std::int64_t>;

/// `flip` is all ones for a descending order.
template <class T>
void sort_row(const T* x, std::int64_t width, std::int64_t flip, std::span<std::int64_t> first) {
  const auto entry = [&](std::int64_t i) { return Entry{key_of(x[i]) ^ flip, i}; };
  const std::int64_t wanted = std::ssize(first);
  if (wanted == 1) {
    Entry best = entry(0);
    for (std::int64_t i = 1; i < width; ++i) {
      if (const Entry next = entry(i); next.first < best.first) best = next;
    }
    first[0] = best.second;
    return;
  }

  // Whenever the candidates fill their room, the worse half go, and set the bar for later ones.
  const std::int64_t room = std::min(width, 2 * wanted);
  thread_local ThreadScratch scratch;
  Entry* const entries = scratch.get<Entry>(room);
  Entry* end = entries;
  std::optional<std::int64_t> bar;
  const auto prune = [&] {
    std::nth_element(entries, entries + wanted - 1, end);
    end = entries + wanted;
    bar = entries[wanted - 1].first;
  };
  for (std::int64_t i = 0; i < width; ++i) {
    const Entry next = entry(i);
    if (bar && next.first >= *bar) continue;
    if (end == entries + room) prune();
    *end++ = next;
  }
  if (end != entries + wanted) prune();
  std::sort(entries, end);
  std::transform(entries, end, first.begin(), [](const Entry& kept) { return kept.second; });
}

template <class T>
Body sort(Planning& p) {
  p.make_dense(0);
  const std::int64_t width = p.shape(0).back();
  const std::int64_t rows = element_count(p.shape(0)) / width;
  const std::int64_t wanted = p.result().shape.back();
  const std::int64_t flip = p.attributes().flag("descending") ? -1 : 0;
  return [=, &pool = p.engine.pool](const Buffers& buffers) {
    pool.split(rows, 8 * width + 200 * wanted, [&](Range range) {
      for (std::int64_t row = range.begin; row < range.end; ++row) {
        sort_row(
            buffers.input<T>(0) + row * width, width, flip,
            {buffers.result<std::int64_t>(0) + row * wanted, static_cast<std::size_t>(wanted)});
      }
    });
  };
}

}  // namespace

Body plan_cumulate(Planning& p) {
  const primitives::Fold fold = primitives::fold_of(p.attributes());
  if (fold == primitives::Fold::kSum) return cumulate_by<std::plus<>>(p);
  return fold == primitives::Fold::kProduct ? cumulate_by<std::multiplies<>>(p) : Body();
}

Body plan_sort(Planning& p) {
  switch (p.slot(0).dtype) {
    case DType::kF32: return sort<float>(p);
    case DType::kF64: return sort<double>(p);
    case DType::kI8: return sort<std::int8_t>(p);
    case DType::kU8: return sort<std::uint8_t>(p);
    case DType::kI32: return sort<std::int32_t>(p);
    case DType::kI64: return sort<std::int64_t>(p);
    default: return {};
  }
}

}  // namespace spool::cpu

// Running totals and sorting.
#include "devices/cpu/planning.hpp"
#include "devices/cpu/simd/sorts.hpp"
#include "devices/cpu/thread_scratch.hpp"
#include "primitives/map.hpp"

namespace spool::cpu {
namespace {

/// The lines that are followed side by side.
constexpr std::int64_t kLines = 64;

template <class Fold, class T, class Total>
void follow_line(const T* x, T* y, std::int64_t size, Total total) {
  constexpr Fold kFold;
  std::int64_t i = 0;
  // Elements that are summed in a wider type are first summed in pairs, which cannot overflow, so
  // that only every other addition waits for the one before.
  if constexpr (sizeof(Total) > sizeof(T) && std::is_same_v<Fold, std::plus<>>) {
    for (; i + 2 <= size; i += 2) {
      const Total first = x[i];
      const Total both = first + x[i + 1];
      y[i] = static_cast<T>(total + first);
      y[i + 1] = static_cast<T>(total += both);
    }
  }
  for (; i < size; ++i) y[i] = static_cast<T>(total = kFold(total, x[i]));
}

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
          follow_line<Fold>(x, y, size, kIdentity);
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

}  // namespace

Body plan_cumulate(Planning& p) {
  const primitives::Fold fold = primitives::fold_of(p.attributes());
  if (fold == primitives::Fold::kSum) return cumulate_by<std::plus<>>(p);
  return fold == primitives::Fold::kProduct ? cumulate_by<std::multiplies<>>(p) : Body();
}

Body plan_sort(Planning& p) {
  const DType dtype = p.slot(0).dtype;
  const simd::IndexKernels::Sort sort = p.engine.simd.indices.find_sort(dtype);
  const std::int64_t width = p.shape(0).back();
  if (sort == nullptr || width > UINT32_MAX) return {};
  p.make_dense(0);
  const std::int64_t rows = element_count(p.shape(0)) / width;
  const std::int64_t wanted = p.result().shape.back();
  const auto bytes = static_cast<std::int64_t>(byte_size(dtype));
  const bool descending = p.attributes().flag("descending");
  return [=, &pool = p.engine.pool](const Buffers& buffers) {
    pool.split(rows, 4 * width + 100 * wanted, [&](Range range) {
      thread_local ThreadScratch scratch;
      auto* const room = scratch.get<std::byte>(4 * bytes * simd::SortedRow::room(width, wanted));
      for (std::int64_t row = range.begin; row < range.end; ++row) {
        sort({buffers.input<std::byte>(0) + row * width * bytes, width, descending,
              buffers.result<std::int64_t>(0) + row * wanted, wanted, room});
      }
    });
  };
}

}  // namespace spool::cpu

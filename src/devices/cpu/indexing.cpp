// Reading and writing slices by index.
#include <cstring>

#include "devices/cpu/planning.hpp"
#include "primitives/gather.hpp"

namespace spool::cpu {
namespace {

/// A dense table as [outer, size, inner] around the indexed axis, with dense indices.
struct Indexed {
  explicit Indexed(Planning& p) : index_dtype(p.slot(1).dtype), count(element_count(p.shape(1))) {
    p.make_dense(0);
    p.make_dense(1);
    p.step.scratch_bytes = static_cast<std::size_t>(count) * sizeof(std::int64_t);
    const Shape shape = p.shape(0);
    const auto axis = static_cast<std::size_t>(p.attributes().integer("axis"));
    outer = element_count(part(shape, 0, axis));
    size = shape[axis];
    inner = element_count(part(shape, axis + 1, shape.size()));
    bytes = inner * static_cast<std::int64_t>(byte_size(p.slot(0).dtype));
  }

  /// What the indices mean. Tasks may not fail, so this comes before them.
  const std::int64_t* positions(const Buffers& buffers) const {
    const auto* wide = buffers.input<std::int64_t>(1);
    const auto is_position = [&](std::int64_t index) { return index >= 0 && index < size; };
    if (index_dtype == DType::kI64 && std::all_of(wide, wide + count, is_position)) return wide;
    auto* const checked = static_cast<std::int64_t*>(buffers.scratch);
    const auto check = [&, end = size](const auto* indices) {
      std::transform(indices, indices + count, checked,
                     [=](std::int64_t index) { return primitives::checked_index(index, end); });
    };
    index_dtype == DType::kI32 ? check(buffers.input<std::int32_t>(1))
                               : check(buffers.input<std::int64_t>(1));
    return checked;
  }

  DType index_dtype;
  std::int64_t count;
  std::int64_t outer = 0;
  std::int64_t size = 0;
  std::int64_t inner = 0;
  std::int64_t bytes = 0;  ///< Of one slice.
};

/// Calls `body(bytes)`, with a number that is known at compile time if it is small and common.
template <class Body>
void with_length(std::int64_t bytes, Body body) {
  switch (bytes) {
    case 1: return body(std::integral_constant<std::int64_t, 1>());
    case 2: return body(std::integral_constant<std::int64_t, 2>());
    case 4: return body(std::integral_constant<std::int64_t, 4>());
    case 8: return body(std::integral_constant<std::int64_t, 8>());
    default: return body(bytes);
  }
}

}  // namespace

Body plan_gather(Planning& p) {
  return [&pool = p.engine.pool, table = Indexed(p)](const Buffers& buffers) {
    const std::int64_t* positions = table.positions(buffers);
    pool.split(table.outer * table.count, 2 * table.inner + 8, [&](Range slices) {
      with_length(table.bytes, [&](auto bytes) {
        std::byte* to = buffers.result<std::byte>(0) + slices.begin * bytes;
        for (std::int64_t outer = slices.begin / table.count; outer * table.count < slices.end;
             ++outer) {
          const std::byte* from = buffers.input<std::byte>(0) + outer * table.size * bytes;
          const std::int64_t first = outer * table.count;
          const std::int64_t* at = positions + std::max<std::int64_t>(0, slices.begin - first);
          const std::int64_t* end = positions + std::min(table.count, slices.end - first);
          for (; at != end; ++at, to += bytes) {
            std::memcpy(to, from + *at * bytes, static_cast<std::size_t>(bytes));
          }
        }
      });
    });
  };
}

Body plan_scatter(Planning& p) {
  const std::optional<ScalarOp> op = primitives::scatter_op(p.attributes());
  const DType dtype = p.slot(0).dtype;
  const Indexed table(p);
  simd::ElementKernels::Step fold = nullptr;
  if (op) {  // The loops that are written for vectors are slow to start.
    fold = table.inner < 16 ? p.engine.simd.scalars.find_step(*op, dtype)
                            : p.engine.simd.find_step(*op, dtype, dtype);
    if (fold == nullptr) return {};
  }
  p.make_dense(2);
  p.step.in_place = {{0, 0}};
  return [&pool = p.engine.pool, table, fold, copy = plan_copy(p)](const Buffers& buffers) {
    const std::int64_t* positions = table.positions(buffers);
    if (buffers.results[0] != buffers.inputs[0]) copy(buffers);
    // Each task owns some rows of the table, so repeated indices take effect in their order. As it
    // must still look at every index, only long slices are worth that.
    const std::int64_t cost = table.outer * table.count * (table.inner - 1) / table.size;
    pool.split(table.size, cost, [&](Range owned) {
      with_length(table.bytes, [&](auto bytes) {
        const std::byte* update = buffers.input<std::byte>(2);
        for (std::int64_t outer = 0; outer < table.outer; ++outer) {
          std::byte* rows = buffers.result<std::byte>(0) + outer * table.size * bytes;
          for (const std::int64_t* at = positions; at != positions + table.count;
               ++at, update += bytes) {
            if (*at < owned.begin || *at >= owned.end) continue;
            std::byte* place = rows + *at * bytes;
            if (fold != nullptr) {
              fold(place, place, update, nullptr, table.inner);
            } else {
              std::memcpy(place, update, static_cast<std::size_t>(bytes));
            }
          }
        }
      });
    });
  };
}

}  // namespace spool::cpu

#include "primitives/movement.hpp"

#include <cstring>

#include "devices/cpu/strided_copy.hpp"
#include "primitives/gather.hpp"

namespace spool::cpu {
namespace {

/// A dense table as [outer, size, inner] around the indexed axis, with dense indices.
struct Indexed {
  explicit Indexed(Planning& p) : index_dtype(p.slot(1).dtype), count(element_count(p.shape(1))) {
    p.make_dense(0);
    p.make_dense(1);
    const Shape shape = p.shape(0);
    const auto axis = static_cast<std::size_t>(p.attributes().integer("axis"));
    outer = element_count(part(shape, 0, axis));
    size = shape[axis];
    inner = element_count(part(shape, axis + 1, shape.size()));
  }

  std::int64_t index(const Buffers& buffers, std::int64_t i) const {
    return primitives::checked_index(load(index_dtype, buffers.inputs[1], i).integer(), size);
  }

  /// Tasks may not fail, so this comes before them.
  void check(const Buffers& buffers) const {
    for (std::int64_t i = 0; i < count; ++i) index(buffers, i);
  }

  DType index_dtype;
  std::int64_t count;
  std::int64_t outer = 0;
  std::int64_t size = 0;
  std::int64_t inner = 0;
};

}  // namespace

Body plan_copy(Planning& p) { return copy_body(p.engine, p.slot(0).dtype, p.view(0)); }

Body plan_pad(Planning& p) {
  const Slot& result = p.result();
  return pad_body(p.engine, result.dtype, p.view(0), result.shape,
                  primitives::pad_interior(p.attributes(), p.arguments(), p.shape(0), result.shape),
                  Scalar::of(result.dtype, p.attributes().real("value")));
}

Body plan_concat(Planning& p) {
  const auto axis = static_cast<std::size_t>(p.attributes().integer("axis"));
  std::vector<StridedCopy> copies;
  View place = View::dense(p.result().shape);
  for (std::size_t input = 0; input < p.input_count(); ++input) {
    place.sizes = p.shape(input);
    copies.emplace_back(p.engine, p.result().dtype, place, p.view(input));
    place.offset += place.sizes[axis] * place.strides[axis];
  }
  return [copies = std::move(copies)](const Buffers& buffers) {
    for (std::size_t i = 0; i < copies.size(); ++i)
      copies[i](buffers.results[0], buffers.inputs[i]);
  };
}

Body plan_gather(Planning& p) {
  const Indexed table(p);
  const std::int64_t bytes = table.inner * static_cast<std::int64_t>(byte_size(p.slot(0).dtype));
  return [&pool = p.engine.pool, table, bytes](const Buffers& buffers) {
    table.check(buffers);
    pool.split(table.outer * table.count, 2 * table.inner + 32, [&](Range slices) {
      for (std::int64_t i = slices.begin; i < slices.end; ++i) {
        const std::int64_t source =
            i / table.count * table.size + table.index(buffers, i % table.count);
        std::memcpy(buffers.result<std::byte>(0) + i * bytes,
                    buffers.input<std::byte>(0) + source * bytes, static_cast<std::size_t>(bytes));
      }
    });
  };
}

Body plan_scatter_add(Planning& p) {
  const Indexed table(p);
  p.make_dense(2);
  p.step.in_place = {{0, 0}};
  const auto add = p.engine.simd.elements.find_step(ScalarOp::kAdd, DType::kF32, DType::kF32);
  return [&pool = p.engine.pool, table, add, copy = plan_copy(p)](const Buffers& buffers) {
    table.check(buffers);
    if (buffers.results[0] != buffers.inputs[0]) copy(buffers);
    // Each task owns some rows of the table, so repeated indices are added in their order.
    pool.split(table.size, table.outer * table.count * table.inner / table.size, [&](Range owned) {
      for (std::int64_t i = 0; i < table.outer * table.count; ++i) {
        const std::int64_t row = table.index(buffers, i % table.count);
        if (row < owned.begin || row >= owned.end) continue;
        float* sums = buffers.result(0) + (i / table.count * table.size + row) * table.inner;
        add(sums, sums, buffers.input(2) + i * table.inner, nullptr, table.inner);
      }
    });
  };
}

}  // namespace spool::cpu

#include "devices/cpu/strided_copy.hpp"

#include "core/memory.hpp"
#include "devices/cpu/simd/copies.hpp"

namespace spool::cpu {
namespace {

/// The elements of one call of the kernel: few enough to stay in the first cache while transposing.
constexpr std::int64_t kBlockElements = 4096;
constexpr std::int64_t kTransposedColumns = 32;

}  // namespace

StridedCopy::StridedCopy(const Engine& engine, DType dtype, const View& to, const View& from)
    : engine_(engine),
      element_bytes_(static_cast<std::int64_t>(byte_size(dtype))),
      views_{to, from} {
  merge_axes(views_);
  for (View& view : views_) view = view.as_matrices();
  // If the source is contiguous along another axis than the last, that one gives the rows.
  const std::size_t row_axis = views_[0].rank() - 2;
  const Shape& strides = views_[1].strides;
  const auto contiguous = static_cast<std::size_t>(std::ranges::find(strides, 1) - strides.begin());
  const bool transposes = std::abs(strides.back()) > 1 && contiguous <= row_axis;
  for (View& view : views_) {
    if (!transposes) break;
    std::swap(view.sizes[contiguous], view.sizes[row_axis]);
    std::swap(view.strides[contiguous], view.strides[row_axis]);
  }
  const Shape& sizes = views_[0].sizes;
  block_columns_ =
      std::clamp<std::int64_t>(sizes.back(), 1, transposes ? kTransposedColumns : kBlockElements);
  block_rows_ = std::clamp<std::int64_t>(sizes[row_axis], 1, kBlockElements / block_columns_);
}

void StridedCopy::operator()(void* to, const void* from) const {
  const Shape& sizes = views_[0].sizes;
  const std::size_t row_axis = sizes.size() - 2;
  Shape blocks = with_last(sizes, ceil_div(sizes.back(), block_columns_));
  blocks[row_axis] = ceil_div(sizes[row_axis], block_rows_);
  // Matrices of one block each may be tiny, so a run of them is located only once.
  const bool is_stack = row_axis > 0 && blocks[row_axis] * blocks.back() == 1;
  const std::size_t stack_axis = is_stack ? row_axis - 1 : 0;

  engine_.pool.split(element_count(blocks), 2 * block_rows_ * block_columns_, [&](Range range) {
    Shape block = position_at(range.begin, blocks);
    const auto& [out, in] = views_;
    for (std::int64_t left = range.size(); left > 0;) {
      Shape corner = block;
      corner[row_axis] *= block_rows_;
      corner.back() *= block_columns_;
      auto* target = static_cast<std::byte*>(to) + out.at(corner) * element_bytes_;
      const auto* source = static_cast<const std::byte*>(from) + in.at(corner) * element_bytes_;
      const std::int64_t count =
          is_stack ? std::min(left, sizes[stack_axis] - block[stack_axis]) : 1;
      for (std::int64_t i = 0; i < count; ++i) {
        engine_.simd.copies.copy({target + i * out.strides[stack_axis] * element_bytes_,
                                  out.strides[row_axis], out.strides.back()},
                                 {source + i * in.strides[stack_axis] * element_bytes_,
                                  in.strides[row_axis], in.strides.back()},
                                 std::min(block_rows_, sizes[row_axis] - corner[row_axis]),
                                 std::min(block_columns_, sizes.back() - corner.back()),
                                 static_cast<std::size_t>(element_bytes_));
      }
      block[stack_axis] += count - 1;
      advance(block, blocks);
      left -= count;
    }
  });
}

Body gathering(ThreadPool& pool, std::vector<StridedCopy> copies) {
  // If no copy is large enough for the threads to share, they take some copies each.
  double cost = 0;
  bool is_any_shared = false;
  for (const StridedCopy& copy : copies) {
    cost += copy.cost();
    is_any_shared |= pool.tasks_for(copy.cost()) > 1;
  }
  const Range all{0, std::ssize(copies)};
  const std::int64_t tasks = is_any_shared ? 1 : std::min(all.size(), pool.tasks_for(cost, 1));
  return [&pool, copies = std::move(copies), all, tasks](const Buffers& buffers) {
    pool.run(tasks, [&](std::int64_t task) {
      const Range own = all.part(task, tasks);
      for (auto i = static_cast<std::size_t>(own.begin); std::cmp_less(i, own.end); ++i)
        copies[i](buffers.results[0], buffers.inputs[i]);
    });
  };
}

Body copy_body(const Engine& engine, DType dtype, const View& from) {
  return [copy = StridedCopy(engine, dtype, View::dense(from.sizes), from)](
             const Buffers& buffers) { copy(buffers.results[0], buffers.inputs[0]); };
}

Body pad_body(const Engine& engine, DType dtype, const View& from, const Shape& shape,
              const View& interior, Scalar fill) {
  std::vector<StridedCopy> fills;
  const auto add_fill = [&](const View& place) {
    if (place.count() > 0)
      fills.emplace_back(engine, dtype, place, View().broadcast_to(place.sizes));
  };
  View rest = View::dense(shape);
  if (interior.strides != rest.strides) {
    add_fill(rest);  // There are gaps between the elements too.
  } else {
    const Shape before = position_at(interior.offset, shape);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::int64_t end = before[axis] + interior.sizes[axis];
      add_fill({rest.offset, with(rest.sizes, axis, before[axis]), rest.strides});
      add_fill({rest.offset + end * rest.strides[axis], with(rest.sizes, axis, shape[axis] - end),
                rest.strides});
      rest.offset += before[axis] * rest.strides[axis];
      rest.sizes[axis] = interior.sizes[axis];
    }
  }
  return [fills = std::move(fills), value = filled(dtype, {}, fill),
          copy = StridedCopy(engine, dtype, interior, from)](const Buffers& buffers) {
    for (const StridedCopy& border : fills) border(buffers.results[0], value.bytes());
    copy(buffers.results[0], buffers.inputs[0]);
  };
}

}  // namespace spool::cpu

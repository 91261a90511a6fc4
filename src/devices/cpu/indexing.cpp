// Reading and writing by index.
#include <atomic>
#include <cstring>

#include "devices/cpu/planning.hpp"
#include "devices/cpu/simd/elements.hpp"
#include "devices/cpu/simd/sorts.hpp"
#include "primitives/gather.hpp"

namespace spool::cpu {
namespace {

/// The runs of a table that are gathered, each by one index: slices, or single elements.
class Runs {
 public:
  Runs(Planning& p, bool needs_dense_table)
      : simd_(&p.engine.simd.indices), index_dtype_(p.slot(1).dtype), indices_(p.shape(1)) {
    const bool by_element = p.attributes().flag("elements");
    if (needs_dense_table || !by_element) p.make_dense(0);
    p.make_dense(1);
    const View table = p.view(0);
    const auto axis = static_cast<std::size_t>(p.attributes().integer("axis"));
    rule_ = {table.sizes[axis], primitives::negative_of(p.attributes())};
    step_ = table.strides[axis];
    if (by_element) {
      views_ = {View{0, indices_, with(table.strides, axis, 0)}, View::dense(indices_)};
    } else {
      length_ = element_count(part(table.sizes, axis + 1, table.rank()));
      const Shape sizes{element_count(part(table.sizes, 0, axis)), element_count(indices_)};
      views_ = {View{0, sizes, {rule_.size * length_, 0}}, View{0, sizes, {0, 1}}};
    }
    merge_axes(views_);
    for (View& view : views_) view = view.as_matrices();
  }

  std::int64_t count() const { return views_[0].count(); }
  /// The elements of each.
  std::int64_t length() const { return length_; }
  std::int64_t axis_size() const { return rule_.size; }

  bool skips() const { return rule_.negative == primitives::Negative::kSkipped; }

  /// Refuses the first index that is out of range.
  void check(const Buffers& buffers) const {
    const std::int64_t total = element_count(indices_);
    const auto* wide = buffers.input<std::int64_t>(1);
    if (index_dtype_ == DType::kI64 && simd_->are_positions(wide, total, rule_.size)) return;
    for (std::int64_t i = 0; i < total; ++i) {
      const std::int64_t index =
          index_dtype_ == DType::kI64 ? wide[i] : buffers.input<std::int32_t>(1)[i];
      if (!rule_.allows(index)) rule_.refuse(index, position_at(i, indices_));
    }
  }

  /// Calls `visit(run, place)` in order for those of the runs whose position is `owned`, where
  /// `place` counts the table's elements. It returns whether `check` would pass for the indices
  /// that it has seen, since the one that is refused must not depend on the threads.
  template <class Visit>
  bool for_each(const Buffers& buffers, Range runs, Range owned, Visit visit) const {
    return index_dtype_ == DType::kI64 ? walk(buffers.input<std::int64_t>(1), runs, owned, visit)
                                       : walk(buffers.input<std::int32_t>(1), runs, owned, visit);
  }

 private:
  template <std::int64_t kValue>
  using Constant = std::integral_constant<std::int64_t, kValue>;

  template <class Index, class Visit>
  bool walk(const Index* all, Range runs, Range owned, Visit visit) const {
    const auto& [places, indices] = views_;
    const std::size_t row_axis = places.rank() - 2;
    const std::int64_t width = places.sizes.back();
    const std::int64_t next = indices.strides.back();
    const std::int64_t along = places.strides.back();
    bool is_valid = true;
    for (std::int64_t run = runs.begin; run < runs.end;) {
      const Shape at = position_at(run, places.sizes);
      std::int64_t column = at.back();
      std::int64_t place = places.at(at) - column * along;
      const Index* index = all + indices.at(at) - column * next;
      for (std::int64_t row = at[row_axis]; row < places.sizes[row_axis] && run < runs.end; ++row) {
        const Range piece{run, std::min(runs.end, run + width - column)};
        // The fewer instructions an element takes, the more cache misses overlap.
        is_valid &= next == 1 && along == 0 && step_ == 1
                        ? walk_row(index + column, Constant<1>(), place, Constant<0>(),
                                   Constant<1>(), piece, owned, visit)
                        : walk_row(index + column * next, next, place + column * along, along,
                                   step_, piece, owned, visit);
        run = piece.end;
        column = 0;
        place += places.strides[row_axis];
        index += indices.strides[row_axis];
      }
    }
    return is_valid;
  }

  [[gnu::noinline]] bool walk_row(const auto* index, auto next, std::int64_t place, auto along,
                                  auto step, Range runs, Range owned, auto visit) const {
    bool is_valid = true;
    for (std::int64_t run = runs.begin; run < runs.end; ++run, index += next, place += along) {
      std::int64_t position = *index;
      if (position < owned.begin || position >= owned.end) [[unlikely]] {
        is_valid &= rule_.allows(position);
        position = rule_.position(position);
        if (position < owned.begin || position >= owned.end) continue;
      }
      visit(run, place + position * step);
    }
    return is_valid;
  }

  const simd::IndexKernels* simd_;
  DType index_dtype_;
  Shape indices_;
  primitives::IndexRule rule_{};
  std::array<View, 2> views_;  ///< For each run, its place at position 0, and that of its index.
  std::int64_t step_ = 0;      ///< From one position to the next.
  std::int64_t length_ = 1;
};

/// Calls `body(bytes of an element, bytes of a run)`. For single elements, both are constants.
template <class Body>
void with_bytes(DType dtype, std::int64_t length, Body body) {
  const auto single = [&](auto bytes) { body(bytes, bytes); };
  const auto bytes = static_cast<std::int64_t>(byte_size(dtype));
  switch (length == 1 ? bytes : 0) {
    case 1: return single(std::integral_constant<std::int64_t, 1>());
    case 2: return single(std::integral_constant<std::int64_t, 2>());
    case 4: return single(std::integral_constant<std::int64_t, 4>());
    case 8: return single(std::integral_constant<std::int64_t, 8>());
    default: return body(bytes, bytes * length);
  }
}

/// `apply(table, updates, for_each)` makes the updates, by calling `for_each(update(run, place))`.
template <class Apply>
Body scatter_by(Planning& p, const Runs& runs, Apply apply) {
  p.make_dense(2);
  p.step.is_update = true;
  return [&pool = p.engine.pool, runs, apply, copy = plan_copy(p)](const Buffers& buffers) {
    if (buffers.results[0] == buffers.inputs[0]) runs.check(buffers);  // A refusal changes nothing.
    copy(buffers);
    // Each task owns some rows of the table, so repeated indices take effect in their order. As it
    // must still look at every index, only long slices are worth that.
    const std::int64_t cost = runs.count() * (runs.length() - 1) / runs.axis_size();
    std::atomic<bool> is_valid = true;
    pool.split(runs.axis_size(), cost, [&](Range owned) {
      apply(buffers.result<std::byte>(0), buffers.input<std::byte>(2), [&](auto update) {
        if (!runs.for_each(buffers, {0, runs.count()}, owned, update)) is_valid = false;
      });
    });
    if (!is_valid) runs.check(buffers);
  };
}

/// Adds single elements. Integers are taken as unsigned, so that they wrap.
template <class T>
Body scatter_sums(Planning& p, const Runs& runs) {
  return scatter_by(p, runs, [](std::byte* table, const std::byte* updates, auto for_each) {
    for_each([=](std::int64_t run, std::int64_t place) {
      reinterpret_cast<T*>(table)[place] += reinterpret_cast<const T*>(updates)[run];
    });
  });
}

}  // namespace

Body plan_gather(Planning& p) {
  const Runs runs(p, false);
  return [&pool = p.engine.pool, runs, made = p.result()](const Buffers& buffers) {
    const auto* const table = buffers.input<std::byte>(0);
    auto* const result = buffers.result<std::byte>(0);
    if (runs.skips()) std::memset(result, 0, made.bytes());
    std::atomic<bool> is_valid = true;
    pool.split(runs.count(), 2 * runs.length() + 8, [&](Range range) {
      with_bytes(made.dtype, runs.length(), [&](auto element, auto bytes) {
        const auto read = [table, result, element, bytes](std::int64_t run, std::int64_t place) {
          std::memcpy(result + run * bytes, table + place * element,
                      static_cast<std::size_t>(bytes));
        };
        if (!runs.for_each(buffers, range, {0, runs.axis_size()}, read)) is_valid = false;
      });
    });
    if (!is_valid) runs.check(buffers);
  };
}

Body plan_scatter(Planning& p) {
  const std::optional<ScalarOp> op = primitives::scatter_op(p.attributes());
  const DType dtype = p.slot(0).dtype;
  const Runs runs(p, true);
  const std::int64_t length = runs.length();
  if (!op) {
    return scatter_by(p, runs, [=](std::byte* table, const std::byte* updates, auto for_each) {
      with_bytes(dtype, length, [&](auto element, auto bytes) {
        for_each([=](std::int64_t run, std::int64_t place) {
          std::memcpy(table + place * element, updates + run * bytes,
                      static_cast<std::size_t>(bytes));
        });
      });
    });
  }
  if (op == ScalarOp::kAdd && length == 1) {
    if (dtype == DType::kF32) return scatter_sums<float>(p, runs);
    if (dtype == DType::kF64) return scatter_sums<double>(p, runs);
    if (dtype == DType::kI32) return scatter_sums<std::uint32_t>(p, runs);
    if (dtype == DType::kI64) return scatter_sums<std::uint64_t>(p, runs);
  }
  // The loops that are written for vectors are slow to start.
  const simd::ElementKernels::Step fold = length < 16
                                              ? p.engine.simd.scalars.find_step(*op, dtype)
                                              : simd::find_step(p.engine.simd, *op, dtype, dtype);
  if (fold == nullptr) return {};
  const auto element = static_cast<std::int64_t>(byte_size(dtype));
  return scatter_by(p, runs, [=](std::byte* table, const std::byte* updates, auto for_each) {
    for_each([=](std::int64_t run, std::int64_t place) {
      std::byte* const to = table + place * element;
      fold(to, to, updates + run * length * element, nullptr, length);
    });
  });
}

}  // namespace spool::cpu

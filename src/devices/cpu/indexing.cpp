// Reading and writing by index.
#include <cstring>

#include "devices/cpu/planning.hpp"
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
    const std::int64_t index_count = element_count(indices_);
    p.step.scratch_bytes = static_cast<std::size_t>(index_count) * sizeof(std::int64_t);

    const View table = p.view(0);
    const auto axis = static_cast<std::size_t>(p.attributes().integer("axis"));
    rule_ = {table.sizes[axis], primitives::negative_of(p.attributes())};
    step_ = table.strides[axis];
    if (by_element) {
      views_ = {View{0, indices_, with(table.strides, axis, 0)}, View::dense(indices_)};
    } else {
      length_ = element_count(part(table.sizes, axis + 1, table.rank()));
      const Shape sizes{element_count(part(table.sizes, 0, axis)), index_count};
      views_ = {View{0, sizes, {rule_.size * length_, 0}}, View{0, sizes, {0, 1}}};
    }
    merge_axes(views_);
    for (View& view : views_) view = view.as_matrices();
  }

  std::int64_t count() const { return views_[0].count(); }
  /// The elements of each.
  std::int64_t length() const { return length_; }
  std::int64_t axis_size() const { return rule_.size; }

  /// What the indices mean. Tasks may not fail, and a table that is written in place must stay as
  /// it is, so this comes first.
  const std::int64_t* positions(const Buffers& buffers) const {
    const std::int64_t total = element_count(indices_);
    const auto* wide = buffers.input<std::int64_t>(1);
    if (index_dtype_ == DType::kI64 && simd_->are_positions(wide, total, rule_.size)) return wide;
    auto* const checked = static_cast<std::int64_t*>(buffers.scratch);
    const auto check = [&, rule = rule_](const auto* indices) {
      for (std::int64_t i = 0; i < total; ++i) {
        if (!rule.allows(indices[i])) rule_.refuse(indices[i], position_at(i, indices_));
        checked[i] = rule.position(indices[i]);
      }
    };
    index_dtype_ == DType::kI32 ? check(buffers.input<std::int32_t>(1)) : check(wide);
    return checked;
  }

  /// Calls `visit(run, position, place)` for these runs in order, where `place` counts the table's
  /// elements. A run whose position is negative has none.
  template <class Visit>
  void for_each(const std::int64_t* positions, Range runs, Visit visit) const {
    if (runs.size() == 0) return;
    const auto& [places, indices] = views_;
    const std::size_t row_axis = places.rank() - 2;
    const std::int64_t width = places.sizes.back();
    const std::int64_t along = places.strides.back();
    const std::int64_t next = indices.strides.back();
    const std::int64_t step = step_;
    Shape at = position_at(runs.begin, places.sizes);
    for (std::int64_t run = runs.begin; run < runs.end; advance(at, places.sizes)) {
      std::int64_t column = std::exchange(at.back(), 0);
      std::int64_t row = places.at(at);
      const std::int64_t* index = positions + indices.at(at);
      for (; at[row_axis] < places.sizes[row_axis] && run < runs.end; ++at[row_axis], column = 0) {
        const std::int64_t end = std::min(width, column + runs.end - run);
        for (; column < end; ++column, ++run) {
          const std::int64_t position = index[column * next];
          visit(run, position, row + column * along + position * step);
        }
        row += places.strides[row_axis];
        index += indices.strides[row_axis];
      }
      at.back() = width;
    }
  }

 private:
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
    const std::int64_t* positions = runs.positions(buffers);
    copy(buffers);
    // Each task owns some rows of the table, so repeated indices take effect in their order. As it
    // must still look at every index, only long slices are worth that.
    const std::int64_t cost = runs.count() * (runs.length() - 1) / runs.axis_size();
    pool.split(runs.axis_size(), cost, [&](Range owned) {
      apply(buffers.result<std::byte>(0), buffers.input<std::byte>(2), [&](auto update) {
        runs.for_each(positions, {0, runs.count()},
                      [=](std::int64_t run, std::int64_t position, std::int64_t place) {
                        if (position >= owned.begin && position < owned.end) update(run, place);
                      });
      });
    });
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
  return [&pool = p.engine.pool, runs, dtype = p.slot(0).dtype](const Buffers& buffers) {
    const std::int64_t* positions = runs.positions(buffers);
    pool.split(runs.count(), 2 * runs.length() + 8, [&](Range range) {
      with_bytes(dtype, runs.length(), [&](auto element, auto bytes) {
        const auto* const table = buffers.input<std::byte>(0);
        auto* const result = buffers.result<std::byte>(0);
        runs.for_each(
            positions, range, [=](std::int64_t run, std::int64_t position, std::int64_t place) {
              const auto size = static_cast<std::size_t>(bytes);
              position >= 0 ? std::memcpy(result + run * bytes, table + place * element, size)
                            : std::memset(result + run * bytes, 0, size);
            });
      });
    });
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
  const simd::ElementKernels::Step fold = length < 16 ? p.engine.simd.scalars.find_step(*op, dtype)
                                                      : p.engine.simd.find_step(*op, dtype, dtype);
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

#include "devices/cpu/tile_program.hpp"

#include "devices/cpu/simd/copies.hpp"
#include "devices/cpu/simd/elements.hpp"
#include "devices/cpu/thread_scratch.hpp"
#include "devices/cpu/working_form.hpp"

namespace spool::cpu {
namespace {

constexpr std::int64_t kShortRow = 12;
/// A multiple of the rows that a formula adds up together, so that the pause changes no sum.
constexpr std::int64_t kRowsBetweenPolls = 1 << 14;

/// An index is read like an input whose elements are their own offsets.
View index_view(const Shape& domain, std::size_t axis) {
  return {0, domain, with(Shape::filled(domain.size(), 0), axis, 1)};
}

View reordered(const View& view, const Ints& order) {
  View result;
  for (const std::int64_t axis : order) {
    result.sizes.push_back(view.sizes[static_cast<std::size_t>(axis)]);
    result.strides.push_back(view.strides[static_cast<std::size_t>(axis)]);
  }
  return result;
}

}  // namespace

TileProgram::TileProgram(const Engine& engine, const Expression& given,
                         std::span<const View> inputs, std::span<const std::int64_t> arguments,
                         const View& layout, const Ints& order)
    : engine_(engine), views_{View().broadcast_to(layout.sizes)} {
  const std::optional<Expression> reworked = working_form(given);
  const Expression& expression = reworked ? *reworked : given;
  results_ = expression.results;
  steps_.reserve(expression.steps.size());
  for (const Step& step : expression.steps) {
    Compiled& compiled =
        steps_.emplace_back(Compiled{step.op, step.dtype, step.dtype, {}, nullptr, 0, 0, 0, 0});
    if (step.op == ScalarOp::kInput || step.op == ScalarOp::kIndex) {
      compiled.input = step.which();
      compiled.view = views_.size();
      views_.push_back(step.op == ScalarOp::kInput ? inputs[step.which()]
                                                   : index_view(layout.sizes, step.which()));
    } else if (step.op == ScalarOp::kConstant) {
      alignas(8) std::array<std::byte, 8> element{};
      spool::store(step.dtype, element.data(), 0, step.immediate);
      compiled.bits = std::bit_cast<std::int64_t>(element);
    } else if (step.op == ScalarOp::kArgument) {
      compiled.bits = arguments[step.which()];
    } else {
      compiled.operands.fill(step.operands[0]);
      std::ranges::copy(step.used(), compiled.operands.begin());
      compiled.operand_dtype = expression.operand_dtype(step);
      compiled.loop = simd::find_step(engine.simd, step.op, compiled.operand_dtype, step.dtype);
    }
  }
  assign_buffers(expression);

  views_.push_back(layout);
  for (View& view : views_) view = order.empty() ? view : reordered(view, order);
  merge_axes(views_);
  for (View& view : views_) view = view.as_matrices();
  rows_ = layout.count() / columns();

  // A formula reads whole vectors where they lie, and short rows would leave them half empty.
  const auto is_along = [](const View& view) {
    return view.strides.back() == 0 || view.strides.back() == 1;
  };
  if (std::all_of(views_.begin(), views_.end() - 1, is_along) &&
      (columns() >= kShortRow || rows_ == 1))
    formula_ = Formula::compile(engine, expression);
}

/// A leaf keeps its buffer, whose contents may serve many tiles. The other steps reuse theirs.
void TileProgram::assign_buffers(const Expression& expression) {
  std::vector<std::size_t> last_use(steps_.size());
  for (std::size_t at = 0; at < steps_.size(); ++at) {
    for (const std::uint16_t operand : expression.steps[at].used()) last_use[operand] = at;
  }
  for (const std::uint16_t result : results_) last_use[result] = SIZE_MAX;

  std::array<std::vector<std::size_t>, 9> unused;  // By the size of an element.
  for (std::size_t at = 0; at < steps_.size(); ++at) {
    const std::span<const std::uint16_t> operands = expression.steps[at].used();
    const std::size_t element = byte_size(steps_[at].dtype);
    if (operands.empty() || unused[element].empty()) {
      steps_[at].buffer = buffer_bytes_;
      buffer_bytes_ += kTile * element + kAlignment;  // The odd line keeps them off one cache set.
    } else {
      steps_[at].buffer = unused[element].back();
      unused[element].pop_back();
    }
    for (const std::uint16_t operand : operands) {
      if (last_use[operand] != at || expression.steps[operand].used().empty()) continue;
      unused[byte_size(steps_[operand].dtype)].push_back(steps_[operand].buffer);
      last_use[operand] = SIZE_MAX;
    }
  }
}

TileProgram::Runner::Runner(const TileProgram& program, std::span<const void* const> inputs)
    : program_(program), inputs_(inputs) {}

void TileProgram::Runner::take_buffers() {
  thread_local ThreadScratch buffers;
  thread_local ThreadScratch values;
  buffers_ = buffers.get<std::byte>(static_cast<std::int64_t>(program_.buffer_bytes_));
  values_ = values.get<Held>(std::ssize(program_.steps_));
  std::fill_n(values_, program_.steps_.size(), Held{});
}

template <class Result>
void TileProgram::Runner::run_formula(const Tile& area, simd::Action ending, Result result) {
  const Formula::Runner run(*program_.formula_,
                            ending);  // NOLINT(bugprone-unchecked-optional-access)
  const Shape& sizes = program_.layout().sizes;
  const std::size_t row_axis = sizes.size() - 2;
  for (std::int64_t row = area.rows.begin; row < area.rows.end;) {
    Shape corner = position_at(row * sizes.back() + area.columns.begin, sizes);
    const std::int64_t rows =
        std::min({area.rows.end - row, sizes[row_axis] - corner[row_axis], kRowsBetweenPolls});
    if (row / kRowsBetweenPolls != (row + rows) / kRowsBetweenPolls) poll_cancel();
    const auto leaf = [&](std::size_t number) {
      const Compiled& step = program_.steps_[number];
      const View& view = program_.views_[step.view];
      auto* const data = static_cast<float*>(const_cast<void*>(inputs_[step.input]));
      return simd::Strided<float>{data + view.at(corner), view.strides[row_axis],
                                  view.strides.back()};
    };
    run(rows, area.columns.size(), leaf, [&](std::size_t number) { return result(number, row); });
    row += rows;
  }
}

void TileProgram::Runner::add_columns(const Tile& area,
                                      const std::function<float*(std::size_t)>& totals) {
  run_formula(area, simd::Action::kAddTo, [&](std::size_t number, std::int64_t) {
    return simd::Strided<float>{totals(number) + area.columns.begin, 0, 1};
  });
}

/// Points to a leaf's elements where they lie, or else gathers them, unless its buffer has them.
void TileProgram::Runner::fetch(std::size_t number, const Tile& tile) {
  const Compiled& step = program_.steps_[number];
  const View& view = program_.views_[step.view];
  const std::int64_t offset = view.at(corner_);
  const std::int64_t row_stride = view.strides[view.rank() - 2];
  const std::int64_t column_stride = view.strides.back();
  const std::int64_t rows = tile.rows.size();
  const std::int64_t columns = tile.columns.size();
  const std::size_t element = byte_size(step.dtype);
  Held& held = values_[number];

  const void* source = &step.bits;
  if (step.op == ScalarOp::kInput) {
    source = static_cast<const std::byte*>(inputs_[step.input]) +
             offset * static_cast<std::int64_t>(element);
    if ((column_stride == 1 || columns == 1) && (row_stride == columns || rows == 1)) {
      held.data = source;
      held.pace = column_stride == 1 ? static_cast<std::int64_t>(element) : -1;
      return;
    }
  }
  void* buffer = buffers_ + step.buffer;
  held.data = buffer;
  held.pace = column_stride == 0 ? 0 : -1;
  if (held.offset == offset && held.columns == columns && held.rows >= rows) return;
  held = {buffer, held.pace, offset, rows, columns};
  if (step.op != ScalarOp::kIndex) {
    return program_.engine_.simd.copies.copy(
        {buffer, columns, 1}, {source, row_stride, column_stride}, rows, columns, element);
  }
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; ++column) {
      static_cast<std::int64_t*>(buffer)[row * columns + column] =
          offset + row * row_stride + column * column_stride;
    }
  }
}

void TileProgram::Runner::compute(const Tile& tile, void* last) {
  const std::vector<Compiled>& steps = program_.steps_;
  const std::int64_t count = tile.count();
  if (values_ == nullptr) take_buffers();
  // Along a row, most leaves need only move on.
  const Tile before = std::exchange(previous_, tile);
  const bool follows = tile.rows.size() == 1 && before.rows.size() == 1 &&
                       tile.rows.begin == before.rows.begin &&
                       tile.columns.begin == before.columns.end && count <= before.count();
  if (!follows) corner_ = position_at(tile.rows.begin, with_last(program_.layout().sizes, 1));
  corner_.back() = tile.columns.begin;

  for (std::size_t at = 0; at < steps.size(); ++at) {
    const Compiled& step = steps[at];
    if (step.op <= ScalarOp::kArgument) {
      Held& held = values_[at];
      if (follows && held.pace >= 0) {
        held.data = static_cast<const std::byte*>(held.data) + held.pace * before.count();
      } else {
        fetch(at, tile);
      }
      continue;
    }
    void* result = last != nullptr && at + 1 == steps.size() ? last : buffers_ + step.buffer;
    values_[at].data = result;
    const auto [a, b, c] = step.operands;
    if (step.loop != nullptr) {
      step.loop(result, values_[a].data, values_[b].data, values_[c].data, count);
      continue;
    }
    for (std::int64_t i = 0; i < count; ++i) {
      const auto operand = [&](std::uint16_t from) {
        return load(steps[from].dtype, values_[from].data, i);
      };
      spool::store(step.dtype, result, i,
                   evaluate(step.op, step.operand_dtype, step.dtype, operand(step.operands[0]),
                            operand(step.operands[1]), operand(step.operands[2])));
    }
  }
}

void TileProgram::Runner::store(const Tile& area, std::span<void* const> results,
                                std::int64_t stride) {
  const std::int64_t width = std::max(stride, program_.columns());
  if (program_.formula_) {
    return run_formula(area, simd::Action::kStore, [&](std::size_t number, std::int64_t row) {
      return simd::Strided<float>{
          static_cast<float*>(results[number]) + row * width + area.columns.begin, width, 1};
    });
  }
  for_each_tile(area, [&](const Tile& tile) {
    const auto element = [&](std::size_t number) {
      return byte_size(program_.steps_[program_.results_[number]].dtype);
    };
    const auto place = [&](std::size_t number) -> void* {
      return static_cast<std::byte*>(results[number]) +
             static_cast<std::size_t>(tile.rows.begin * width + tile.columns.begin) *
                 element(number);
    };
    const bool is_direct = program_.results_[0] + 1U == program_.steps_.size() &&
                           (tile.rows.size() == 1 || tile.columns.size() == width);
    compute(tile, is_direct ? place(0) : nullptr);
    for (std::size_t number = 0; number < results.size(); ++number) {
      if (result(number) == place(number)) continue;
      program_.engine_.simd.copies.copy({place(number), width, 1},
                                        {result(number), tile.columns.size(), 1}, tile.rows.size(),
                                        tile.columns.size(), element(number));
    }
  });
}

std::vector<View> broadcast_inputs(const Planning& p, std::size_t first, const Shape& domain) {
  std::vector<View> views;
  for (std::size_t input = first; input < p.input_count(); ++input)
    views.push_back(p.view(input).broadcast_to(domain));
  return views;
}

}  // namespace spool::cpu

#include "compiler/small_matrix.hpp"

#include "compiler/evaluate.hpp"
#include "core/memory.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/integer_matmul.hpp"
#include "ops/views.hpp"
#include "primitives/quantized.hpp"

namespace spool {
namespace {

using primitives::kPanel;

/// Where the 16 columns of a panel are: only the bytes of a word come after them.
std::int64_t column_axis(const Value& panels) { return panels.dtype() == DType::kU8 ? -2 : -1; }

Value computed(const Value& value) { return constant(evaluate_once({value})[0]); }

/// f32[256, 2]: what the two halves of each byte stand for, before they are scaled.
Value numbers_by_byte(const SmallFormat& format) {
  Tensor table = Tensor::uninitialized(DType::kF32, {256, 2});
  for (std::size_t i = 0; i < 512; ++i) {
    const std::size_t code = i / 2 >> i % 2 * 4 & 15;
    table.mutable_values<float>()[i] =
        format.is_e2m1() ? primitives::kE2m1[code] : static_cast<float>(code) - format.zero_point();
  }
  return constant(table);
}

}  // namespace

SmallMatrix::SmallMatrix(const Value& original, const Tensor& elements, const SmallFormat& format,
                         Layout layout, std::span<const float> importance)
    : format_(&format), layout_(layout), depth_(elements.shape()[0]), width_(elements.shape()[1]) {
  const auto laid_out = [&](const Value& panels) {
    if (layout == Layout::kPanels) return panels.node().is_literal() ? panels : computed(panels);
    const Value columns = merge(ops::move_axis(panels, column_axis(panels), 1), {0, 1});
    return computed(flatten(ops::narrow(columns, 0, 0, width_), 1));
  };
  if (format.has_blocks()) {
    const Blocks blocks = round_to_blocks(elements, format, importance);
    numbers_ = laid_out(constant(blocks.numbers));
    scales_ = named_after(laid_out(constant(blocks.scales)), original, form::kScaled);
  } else {
    const Value halves = pad(cast(constant(elements), format.floats), Sizes{0, 0},
                             Sizes{0, round_up(width_, kPanel) - width_});
    numbers_ = laid_out(ops::move_axis(reshape(halves, {depth_, -1, kPanel}), 1, 0));
  }
  numbers_ = named_after(numbers_, original, form::kPacked);
}

Value SmallMatrix::times(const Value& a, std::size_t depth_axes) const {
  Values inputs{a, numbers_};
  Attributes attributes{{"bits", format_->bits}};
  if (depth_axes > 1) attributes.set("depth_axes", static_cast<std::int64_t>(depth_axes));
  if (format_->is_e2m1()) attributes.set("e2m1", std::int64_t{1});
  if (format_->has_blocks()) {
    inputs.insert(inputs.end(), {scales_, ops::scalar(DType::kF32, format_->zero_point())});
    attributes.set("may_round", std::int64_t{1});
  }
  return make(ops::kMatmulBlocks, inputs, attributes, {width_});
}

Value SmallMatrix::part_of_columns(const Value& stored, const Value& indices) const {
  if (layout_ == Layout::kColumns) return take(stored, indices, 0);
  // A column has one piece in every 16 of its panel. Folded, this view would be a second copy.
  const Size piece = column_axis(stored) == -1 ? 1 : stored.size(-1);
  const Size per_panel = stored.type().count() / stored.size(0) / piece;
  const Value pieces = reshape(ops::unfolded(stored), {stored.size(0) * per_panel, piece});
  const Value column = expand_dims(ops::checked_indices(indices, width_), {-1});
  const Value first = ops::div_truncating(column, kPanel) * (per_panel - kPanel).value() + column;
  const Value places = first + ops::indices_up_to(per_panel / kPanel) * kPanel;
  return merge(take(pieces, places, 0), {-2, -1});
}

Value SmallMatrix::columns(const Value& indices) const {
  const Value stored = part_of_columns(numbers_, indices);
  if (!format_->has_blocks()) return cast(stored, DType::kF32);
  const Value scales = cast(part_of_columns(scales_, indices), DType::kF32);
  Sizes blocks = scales.sizes();
  blocks.emplace_back(SmallFormat::kBlock);
  const Value numbers =
      format_->bits == 8
          ? cast(reshape(stored, blocks), DType::kF32) - format_->zero_point()
          : reshape(take(numbers_by_byte(*format_), cast(stored, DType::kI32), 0), blocks);
  return ops::narrow(merge(numbers * expand_dims(scales, {-1}), {-2, -1}), -1, 0, depth_);
}

}  // namespace spool

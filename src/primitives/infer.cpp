#include "primitives/infer.hpp"

#include <algorithm>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "primitives/primitive.hpp"

namespace spool {
namespace {

std::string range_text(std::size_t least, std::size_t most) {
  if (least == most) return std::to_string(least);
  if (most == Infer::kAny) return fmt::format("at least {}", least);
  return fmt::format("{} to {}", least, most);
}

/// Axis `from_end` of `type`, counted from the front.
std::int64_t axis_from_end(const Type& type, std::size_t from_end) {
  return static_cast<std::int64_t>(type.rank() - 1 - from_end);
}

}  // namespace

Types Infer::run(ShapeRule rule, std::string_view operation, std::string_view source) const {
  try {
    Types results = rule(*this);
    for (const Type& result : results) {
      if (result.rank() > kMaxRank)
        refuse_excess(Limit::kRank, result.rank(), kMaxRank, "a result");
      if (result.is_static()) element_count(result.shape());
    }
    return results;
  } catch (const Error& error) {
    std::string operands;
    constexpr std::size_t kMostListed = 16;
    for (std::size_t i = 0; i < std::min(inputs.size(), kMostListed); ++i) {
      const std::string name = printable(input_name(i));
      operands += fmt::format("{}{}{}{}", i == 0 ? "\n  operands: " : ", ", name,
                              name.empty() ? "" : " ", inputs[i]);
    }
    if (inputs.size() > kMostListed) operands += ", ...";
    rethrow_as(fmt::format("{}: {}{}", spool::describe(operation, source), error.what(), operands));
  }
}

std::string Infer::describe(std::size_t input) const {
  const std::string name = input_name(input);
  return name.empty() ? fmt::format("operand {}", input) : quote(name);
}

std::string Infer::describe(AxisOf of) const {
  return fmt::format("axis {} of {} ({})", resolve_axis(of.axis, inputs[of.input].rank()),
                     describe(of.input), (*this)[of]);
}

void Infer::expect_inputs(std::size_t least, std::size_t most) const {
  if (inputs.size() < least || inputs.size() > most) {
    fail("it takes {} tensors, not {}", range_text(least, most), inputs.size());
  }
}

void Infer::expect_arguments(std::size_t count) const {
  if (arguments.size() != count) fail("it takes {} integers, not {}", count, arguments.size());
}

void Infer::expect_rank(std::size_t input, std::size_t least, std::size_t most) const {
  const std::size_t rank = inputs[input].rank();
  if (rank < least || rank > most) {
    fail("{} must have {} axes, not {}", describe(input), range_text(least, most), rank);
  }
}

void Infer::expect_dtype(std::size_t input, DType dtype) const {
  if (inputs[input].dtype != dtype) {
    fail("{} must hold {}, not {}", describe(input), dtype, inputs[input].dtype);
  }
}

void Infer::expect_floats(std::size_t count) const {
  if (!is_float(inputs[0].dtype)) fail("{} must hold floats, not {}", describe(0), inputs[0].dtype);
  for (std::size_t input = 1; input < count; ++input) expect_dtype(input, inputs[0].dtype);
}

void Infer::expect_indices(std::size_t input) const {
  const DType dtype = inputs[input].dtype;
  if (dtype != DType::kI32 && dtype != DType::kI64) {
    fail("{} must hold i32 or i64, not {}", describe(input), dtype);
  }
}

void Infer::expect_equal(AxisOf a, AxisOf b) const {
  if (surely_differ((*this)[a].size, (*this)[b].size)) {
    fail("{} must equal {}", describe(a), describe(b));
  }
}

void Infer::expect_size(AxisOf of, const Size& size) const {
  if (surely_differ((*this)[of].size, size)) fail("{} must be {}", describe(of), size);
}

void Infer::expect_sizes(std::size_t input, std::span<const Axis> axes) const {
  expect_rank(input, axes.size());
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    expect_size({input, static_cast<std::int64_t>(axis)}, axes[axis].size);
  }
}

void Infer::expect_broadcasts_to(std::size_t input, std::span<const Axis> axes) const {
  expect_rank(input, 0, axes.size());
  for (std::size_t from_end = 0; from_end < inputs[input].rank(); ++from_end) {
    const AxisOf own{input, axis_from_end(inputs[input], from_end)};
    const Axis& target = axes[axes.size() - 1 - from_end];
    if (surely_differ((*this)[own].size, target.size) && surely_differ((*this)[own].size, 1)) {
      fail("{} must be {}, or 1", describe(own), target);
    }
  }
}

std::vector<Axis> Infer::broadcast(std::size_t first, std::size_t last, std::size_t skip) const {
  std::size_t rank = skip;
  for (std::size_t input = first; input < last; ++input)
    rank = std::max(rank, inputs[input].rank());

  std::vector<Axis> axes(rank - skip, Axis{1});
  for (std::size_t from_end = skip; from_end < rank; ++from_end) {
    Axis& result = axes[rank - 1 - from_end];
    AxisOf sized{};  // The operand that gave the result its size so far.
    for (std::size_t input = first; input < last; ++input) {
      if (from_end >= inputs[input].rank()) continue;
      const AxisOf own{input, axis_from_end(inputs[input], from_end)};
      const Axis& axis = (*this)[own];
      if (surely_differ(axis.size, result.size) && surely_differ(axis.size, 1) &&
          surely_differ(result.size, 1)) {
        fail("{} must equal {}, or one of them be 1", describe(sized), describe(own));
      }
      const Size size = spool::broadcast(result.size, axis.size);
      if (size != result.size) sized = own;
      result.size = size;
    }
  }
  return axes;
}

std::size_t Infer::axis() const {
  const std::int64_t axis = attributes.integer("axis");
  if (axis < 0) fail("axis {} must be counted from the front", axis);
  return resolve_axis(axis, inputs[0].rank());
}

std::vector<Axis> Infer::argument_axes(std::size_t first, std::size_t last) const {
  std::vector<Axis> axes;
  for (const Size& size : arguments.subspan(first, last - first)) {
    if (surely_less(size, 0)) fail("the size {} is negative", size);
    axes.push_back({size});
  }
  return axes;
}

}  // namespace spool

#pragma once

#include <functional>
#include <span>
#include <string>

#include "core/attributes.hpp"
#include "core/error.hpp"
#include "core/size.hpp"
#include "core/type.hpp"

namespace spool {

/// What a shape rule sees of an operation, and the checks that rules share. A rule says what
/// disagrees; `run` adds the operation, the node and the operands, so no rule can forget them.
struct Infer {
  const Attributes& attributes;
  std::span<const Type> inputs;
  std::span<const Size> arguments;
  /// The name of an input, or "". Only messages call it.
  std::function<std::string(std::size_t)> input_name;

  std::vector<Type> run(std::vector<Type> (*rule)(const Infer&), std::string_view operation,
                        std::string_view source) const;

  /// One axis of one input.
  struct AxisOf {
    std::size_t input;
    std::int64_t axis;  ///< Negative counts from the end.
  };

  const Type& operator[](std::size_t input) const { return inputs[input]; }
  const Axis& operator[](AxisOf of) const {
    return inputs[of.input].axes[resolve_axis(of.axis, inputs[of.input].rank())];
  }
  /// "'hidden'", or "operand 0".
  std::string describe(std::size_t input) const;
  /// "axis 1 of 'hidden' (embed=768)".
  std::string describe(AxisOf of) const;

  static constexpr std::size_t kAny = SIZE_MAX;
  void expect_inputs(std::size_t least, std::size_t most) const;
  void expect_inputs(std::size_t count) const { expect_inputs(count, count); }
  void expect_arguments(std::size_t count) const;
  void expect_rank(std::size_t input, std::size_t least, std::size_t most) const;
  void expect_rank(std::size_t input, std::size_t rank) const { expect_rank(input, rank, rank); }
  void expect_dtype(std::size_t input, DType dtype) const;
  /// The first `count` inputs are floats of one type.
  void expect_floats(std::size_t count) const;
  void expect_indices(std::size_t input) const;
  void expect_equal(AxisOf a, AxisOf b) const;
  void expect_size(AxisOf of, const Size& size) const;
  void expect_sizes(std::size_t input, std::span<const Axis> axes) const;
  /// The input stretches to `axes`.
  void expect_broadcasts_to(std::size_t input, std::span<const Axis> axes) const;

  /// The axes to which the inputs from `first` up to `last` broadcast, without their last `skip`.
  std::vector<Axis> broadcast(std::size_t first, std::size_t last, std::size_t skip = 0) const;

  /// The attribute "axis", which must be one of the first input's, counted from the front.
  std::size_t axis() const;
  /// The arguments from `first` up to `last`, none of which may be negative.
  std::vector<Axis> argument_axes(std::size_t first, std::size_t last) const;
};

}  // namespace spool

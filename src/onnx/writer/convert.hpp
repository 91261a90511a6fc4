// From Spool's operations to ONNX's. An ONNX operator is a node like any other, so a converter is
// an expansion: it may give operators, or other operations, which are then converted in their turn.
#pragma once

#include "graph/rewrite.hpp"

namespace spool::onnx::writer {

inline constexpr std::int64_t kOpset = 20;

/// The operator of the attribute "op_type", whose attributes are the others. If it has bodies, its
/// argument says how many inputs it lists; the rest are what the bodies read from around them.
extern const Op kOperator;
/// Its arguments, as i64[n].
extern const Op kSizes;

/// An operator that only moves elements, and so takes any type.
Value moved(std::string op_type, Values inputs, Type result, const Attributes& attributes = {});
/// One that computes. Runtimes have few kernels for bf16 and for short or unsigned integers, so
/// those are widened before it and narrowed after it, as in Spool's own kernels.
Value computed(std::string op_type, Values inputs, const Type& result,
               const Attributes& attributes = {});

Value integers(const Sizes& sizes);
inline Value integers(const Ints& numbers) {
  return integers(Sizes(numbers.begin(), numbers.end()));
}

/// Refuses an element type that the opset lacks, or can only store.
void expect_writable(DType dtype);

/// What a node that is neither a leaf nor one of those two becomes. Its inputs are not converted
/// yet. Refuses one that ONNX cannot express.
Values convert(const Node& node);

/// Converts the layers, which ONNX has in other layouts, and cancels the transpositions between.
[[nodiscard]] Graph convert_layers(const Graph& graph);

/// The other families. Each gives nothing for a node that it has no rule for.
Replacement convert_elementwise(const Node& node);
Replacement convert_tensors(const Node& node);

/// A row of a family's table.
struct Converter {
  std::string_view operation;
  Replacement (*convert)(const Node&);
};
Replacement convert_by(std::span<const Converter> table, const Node& node);

}  // namespace spool::onnx::writer

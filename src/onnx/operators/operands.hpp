// Checks of what a node is given.
#pragma once

#include "onnx/operator.hpp"

namespace spool::onnx {

/// x, which must have this rank.
Value of_rank(const Value& x, std::size_t rank);
/// x, which must have these sizes: when compiling if that can be known, and otherwise at run time.
Value of_sizes(const Value& x, const Sizes& sizes);
/// x at rank 0. It must have one element.
Value lone_element(const Value& x);

/// An attribute that must be 1 at least.
std::int64_t positive(Call& c, std::string_view name,
                      std::optional<std::int64_t> fallback = std::nullopt);

/// Refuses the node if it has this input.
void refuse_input(const Call& c, std::size_t number, std::string_view name);
/// Refuses the node unless the attribute is 0 or left out.
void refuse_flag(Call& c, std::string_view name);

/// x + addend, or x alone if the addend is no value.
inline Value plus_optional(const Value& x, const Value& addend) { return addend ? x + addend : x; }

}  // namespace spool::onnx

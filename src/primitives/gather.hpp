#pragma once

#include "primitives/primitive.hpp"

namespace spool::primitives {

/// The attribute "negative": what such an index means. One that is skipped reads zeros.
enum class Negative : std::uint8_t { kFromEnd, kRefused, kSkipped };
Negative negative_of(const Attributes& attributes);

/// The indices that an axis takes.
struct IndexRule {
  std::int64_t size;
  Negative negative;

  bool allows(std::int64_t index) const {
    return index < size && (negative == Negative::kSkipped || position(index) >= 0);
  }
  /// -1 if the index is skipped.
  std::int64_t position(std::int64_t index) const {
    if (index >= 0) return index;
    return negative == Negative::kFromEnd ? index + size : -1;
  }
  /// `where` is its position among the indices.
  [[noreturn]] void refuse(std::int64_t index, const Shape& where) const;
};

/// What combines an element with its update in a `scatter`; none if the update replaces it.
std::optional<ScalarOp> scatter_op(const Attributes& attributes);

}  // namespace spool::primitives

#pragma once

#include <spool/tensor.hpp>

#include "inspect/debugger/scanner.hpp"

namespace spool::debugger {

/// What NumPy takes between brackets, but for arrays and new axes: "[0, -3:, ..., ::2]".
class Subscript {
 public:
  /// Nothing, unless a bracket comes next.
  static std::optional<Subscript> parse(Scanner& in);

  /// The number, if that is all there is.
  std::optional<std::int64_t> lone_index() const;
  /// The rank of what it picks. Refuses one that has too few axes.
  std::size_t rank_after(std::size_t rank) const;
  /// A copy of what it picks. Refuses an index that is out of range.
  Tensor operator()(const Tensor& tensor) const;

 private:
  /// For one axis.
  struct Item {
    std::optional<std::int64_t> start{};
    std::optional<std::int64_t> stop{};
    std::int64_t step = 1;
    bool is_index = false;  ///< It picks just `start`, and drops the axis.
  };

  static Item parse_item(Scanner& in);

  std::vector<Item> items_;
  std::optional<std::size_t> ellipsis_;  ///< How many items come before it.
};

/// The place of an index among `size` things. A negative one counts from the end.
std::int64_t checked_index(std::int64_t index, std::int64_t size, std::string_view among);

}  // namespace spool::debugger

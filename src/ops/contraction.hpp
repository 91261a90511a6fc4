// Contractions: each gives labels to the axes of its operands, and becomes matrix products.
#pragma once

#include <algorithm>

#include "ops/views.hpp"

namespace spool::ops::contraction {

/// One for each axis. In an equation it is a letter, or for the axes of an ellipsis -1, -2, ...
/// from its end.
using AxisLabels = Ints;

inline bool has(const AxisLabels& labels, std::int64_t label) {
  return std::ranges::count(labels, label) > 0;
}

template <class T>
std::vector<T> joined(std::vector<T> front, const std::vector<T>& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

inline AxisLabels among(AxisLabels labels, const AxisLabels& others) {
  std::erase_if(labels, [&](std::int64_t label) { return !has(others, label); });
  return labels;
}

inline AxisLabels without(AxisLabels labels, const AxisLabels& others) {
  std::erase_if(labels, [&](std::int64_t label) { return has(others, label); });
  return labels;
}

struct Factor {
  /// The first axis of each label.
  Ints axes(const AxisLabels& some) const {
    Ints found;
    for (const std::int64_t label : some) {
      found.push_back(std::ranges::find(labels, label) - labels.begin());
    }
    return found;
  }
  Sizes sizes(const AxisLabels& some) const { return permuted<Size>(value.sizes(), axes(some)); }
  Value arranged(const AxisLabels& order) const { return transpose(value, axes(order)); }
  Factor bare() const { return {ops::bare(value), labels}; }

  Value value;
  AxisLabels labels;
};

/// The product, summed over the labels that are not `kept`, each of which both factors have.
Factor contract(const Factor& a, const Factor& b, const AxisLabels& kept);

/// The name that each label of a result has in the factors, unless another would have it too.
/// Refuses any label that has two.
Names names_in(const std::vector<Factor>& factors, const AxisLabels& result);

}  // namespace spool::ops::contraction

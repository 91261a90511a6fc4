#pragma once

#include "graph/rewrite.hpp"

namespace spool::onnx {

/// Follows small integer tensors by value. ONNX computes shapes with tensors, as in
/// Shape -> Gather -> Concat -> Reshape; here the last of those gets symbolic sizes, and the others
/// are left with no reader.
class KnownSizes {
 public:
  /// Works out the elements of each new node that `value` needs.
  void observe(const Value& value);

  /// The elements, in row-major order. Refuses a value that depends on the data.
  Sizes require(const Value& value);

 private:
  const Sizes* find(const Value& value) const;
  std::optional<Sizes> compute(const Node& node) const;

  std::unordered_map<Value, std::optional<Sizes>> elements_;
};

}  // namespace spool::onnx

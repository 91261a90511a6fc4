#pragma once

#include <unordered_set>
#include <variant>

#include "graph/rewrite.hpp"

namespace spool::onnx {

/// Follows the elements of small integer tensors through the operations that models compute shapes
/// with, so that `Shape`, `Gather`, `Concat`, `Reshape` becomes arithmetic on sizes.
class KnownSizes {
 public:
  /// To be called on each value as it is made.
  void observe(const Value& value);

  /// The elements, if they are few and all follow from constants and sizes.
  std::optional<Sizes> find(const Value& value);
  /// The elements of a tensor of fixed sizes. Those that are not known are measured at run time.
  Sizes require(const Value& value);

  /// Whether that can be proved, or the size is one of a tensor's, such as a convolution's result.
  bool is_never_negative(const Size& size) const;
  /// The hashes of the sizes of the tensors so far. A branch's are forgotten when it ends.
  std::unordered_set<std::uint64_t> axis_sizes;

  /// An element that only the data will tell, by the tensor in which it first appeared.
  struct Unknown {
    Value origin;
    std::int64_t index;
  };
  using Element = std::variant<Size, Unknown>;
  using Elements = std::vector<Element>;

 private:
  Elements compute(const Value& value) const;
  Elements apply_elementwise(const Node& node, std::vector<Elements> inputs) const;

  std::unordered_map<Value, Elements> elements_;
};

}  // namespace spool::onnx

#pragma once

#include <set>

#include "onnx/model.hpp"

namespace spool::onnx {

/// How a model that imports comes to its first output. It points into the model.
class Ending {
 public:
  /// Refuses a model whose last layer is of a kind that cannot be replaced.
  explicit Ending(const Model& model);

  /// Null for an input or an initialiser.
  const NodeProto* producer(const std::string& name) const;
  /// Whether the value is there, and the same whatever the inputs are.
  bool is_fixed(const std::string& name) const { return !name.empty() && !varying_.contains(name); }

  /// The last product or convolution; null if the model ends in features.
  const NodeProto* layer = nullptr;
  /// The nodes after it, which only shift, scale, rearrange, pool or normalise its scores.
  std::vector<const NodeProto*> tail;

 private:
  /// The input that the node hands on, if it is of that kind.
  std::optional<std::string> handed_on(const NodeProto& node, bool are_scores) const;

  std::map<std::string, const NodeProto*> producers_;
  std::set<std::string> varying_;
};

}  // namespace spool::onnx

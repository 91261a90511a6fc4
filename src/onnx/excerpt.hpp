#pragma once

#include "onnx/editing.hpp"

namespace spool::onnx {

/// Cuts models of their own out of the main graph of one that has no external data.
class Excerpts {
 public:
  /// Nodes of the main graph, by their places in the file.
  using Selection = std::set<std::size_t>;

  explicit Excerpts(Proto model);

  std::size_t size() const { return nodes_.size(); }
  bool has_input(const std::string& name) const { return inputs_.contains(name); }

  /// The nodes with these names, and that which gives this value. A node also goes by the names of
  /// those in its graphs and its function.
  Selection find(std::span<const std::string> nodes, std::string_view value) const;
  /// With the nodes up to so many steps before and after, and the constants that all these read.
  Selection around(const Selection& nodes, std::size_t before, std::size_t after) const;
  /// All but this node and the constants that only it reads.
  Selection without(std::size_t node) const;

  /// The whole model, with the values that go into and come out of these nodes as its outputs.
  Proto giving_border(const Selection& nodes) const;
  /// These nodes alone. `values` has the model's inputs and what `giving_border` gives, and `fed`
  /// gets those that the excerpt takes. A few integers, such as a shape, become a constant instead.
  Proto excerpt(const Selection& nodes, const NamedTensors& values, NamedTensors& fed) const;

 private:
  struct Node {
    NameSet names;
    NameSet reads;  ///< In its graphs too.
    std::vector<std::string> outputs;
    bool is_constant = true;
  };

  NameSet read_by(const Selection& nodes) const;
  /// Those of their outputs that the model gives, or that none of them reads.
  NameSet outputs_of(const Selection& nodes) const;
  bool comes_from(const std::string& value, const Selection& nodes) const;

  Proto model_;
  NameSet inputs_;
  NameSet outputs_;
  NameSet read_;
  std::vector<Node> nodes_;
  std::map<std::string, std::size_t, std::less<>> producers_;
};

}  // namespace spool::onnx

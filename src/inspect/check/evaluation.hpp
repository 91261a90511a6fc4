// The values of a graph at any stage of its compilation, computed a node at a time on the reference
// device. Only the passes that every tape needs stand between a node and its launches.
#pragma once

#include <map>

#include "graph/rewrite.hpp"

namespace spool::check {

/// Elements, with a hash of them and of their type.
struct Hashed {
  Tensor tensor;
  std::uint64_t hash;
};
using Known = std::shared_ptr<const Hashed>;

Known know(Tensor tensor);

/// One call of a function, which all the evaluations of its graphs have in common.
class Call {
 public:
  /// A global that is not among `globals` starts as its node says. Both must outlive this.
  Call(const NamedTensors& inputs, const NamedTensors& globals)
      : inputs_(inputs), globals_(globals) {}

  /// What an input, a constant or a global holds.
  const Tensor& leaf(const Node& node) const;

  /// The outputs of a small graph. They are not computed again while anything holds the results of
  /// the same operations on the same elements, so most nodes cost nothing after a pass.
  std::vector<Known> run(const Graph& piece, const std::vector<Known>& arguments);

 private:
  const NamedTensors& inputs_;
  const NamedTensors& globals_;
  std::unordered_map<std::uint64_t, std::vector<std::weak_ptr<const Hashed>>> results_;
};

/// Computes what it is asked for, and keeps that. A value is a tensor, never a list.
class Evaluation {
 public:
  /// The elements to take for a value in the place of computing it; or null.
  using Assume = std::function<Known(const Value&)>;

  Evaluation(const Graph& graph, Call& call, Assume assume = {});

  Known operator[](const Value& value);
  /// From its operands, even if it is assumed.
  Known computed(const Value& value);

  /// The graph's outputs, and then the new values of the globals that it assigns.
  NamedTensors results();

 private:
  /// A node's tensors, as a function of others.
  Graph piece_for(const Node& node, Values& operands) const;
  /// Null if it has yet to be computed.
  Known find(const Value& value);
  void compute(const Node& root);

  Graph graph_;
  Call& call_;
  Assume assume_;
  std::map<std::string, Value> settled_by_;  ///< For each size that depends on data.
  /// For each free size, an empty tensor that has it, so that a piece needs no other input for it.
  std::map<std::string, Value> free_sizes_;
  std::unordered_map<Value, Known> assumed_;
  std::unordered_map<Value, Known> computed_;
};

}  // namespace spool::check

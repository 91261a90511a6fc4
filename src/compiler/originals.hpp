#pragma once

#include <algorithm>

#include "graph/rewrite.hpp"

namespace spool {

/// The first node seen that computes each thing.
class Originals {
 public:
  Values find_or_add(const Node& node) {
    if (node.has_own_types() && !is_scalar_constant(node)) return node.results();
    Values& candidates = by_hash_[hash_of(node)];
    for (const Value& candidate : candidates) {
      if (same(candidate.node(), node)) return candidate.node().results();
    }
    candidates.push_back(node.result());
    return node.results();
  }

 private:
  static bool is_scalar_constant(const Node& node) {
    return node.is(kConstant) && node.tensor.rank() == 0;
  }

  static std::uint64_t hash_of(const Node& node) {
    std::uint64_t result = mix(0, node.op->name);
    for (const Value& input : node.inputs) result = mix(result, std::hash<Value>()(input));
    for (const Size& argument : node.arguments) result = mix(result, hash(argument));
    return mix(result,
               {reinterpret_cast<const char*>(node.tensor.bytes()), node.tensor.byte_size()});
  }

  static bool same(const Node& a, const Node& b) {
    return a.op == b.op && a.inputs == b.inputs && a.arguments == b.arguments &&
           a.types == b.types && a.attributes == b.attributes &&
           std::equal(a.tensor.bytes(), a.tensor.bytes() + a.tensor.byte_size(), b.tensor.bytes());
  }

  std::unordered_map<std::uint64_t, Values> by_hash_;
};

}  // namespace spool

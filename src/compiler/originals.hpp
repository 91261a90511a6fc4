#pragma once

#include <algorithm>

#include "graph/rewrite.hpp"

namespace spool {

/// The first node seen that computes each thing.
class Originals {
 public:
  Values find_or_add(const Node& node) {
    if (node.has_own_types() && !is_scalar_constant(node)) return node.results();
    const std::uint64_t hash = hash_of(node);
    for (auto [each, end] = by_hash_.equal_range(hash); each != end; ++each) {
      if (same(each->second.node(), node)) return each->second.node().results();
    }
    by_hash_.emplace(hash, node.result());
    return node.results();
  }

 private:
  static bool is_scalar_constant(const Node& node) {
    return node.is(kConstant) && node.tensor.count() == 1;
  }

  static std::uint64_t hash_of(const Node& node) {
    std::uint64_t result = reinterpret_cast<std::uintptr_t>(node.op);
    for (const Value& input : node.inputs) result = mix(result, std::hash<Value>()(input));
    for (const Size& argument : node.arguments) result = mix(result, hash(argument));
    for (const auto& [name, data] : node.attributes.all()) {
      if (const auto* number = std::get_if<std::int64_t>(&data))
        result = mix(result, static_cast<std::uint64_t>(*number));
    }
    return mix(result,
               {reinterpret_cast<const char*>(node.tensor.bytes()), node.tensor.byte_size()});
  }

  static bool same(const Node& a, const Node& b) {
    return a.op == b.op && a.inputs == b.inputs && a.arguments == b.arguments &&
           a.types == b.types && a.attributes == b.attributes &&
           std::equal(a.tensor.bytes(), a.tensor.bytes() + a.tensor.byte_size(), b.tensor.bytes());
  }

  std::unordered_multimap<std::uint64_t, Value> by_hash_;
};

}  // namespace spool

#include "graph/fingerprint.hpp"

#include <bit>

#include "graph/rewrite.hpp"

namespace spool {
namespace {

class Fingerprint {
 public:
  std::uint64_t bits = 0;

  void add(const Graph& graph, bool is_body) {
    for (const Node* node : in_order(graph)) {
      numbers_.emplace(node, numbers_.size());
      add(node->op, node->inputs, node->attributes.all(), node->arguments, node->source);
      for (std::size_t i = 0; i < node->types.size(); ++i) add(node->names[i]);
      add(node->types.size(), node->bodies.size());
      if (node->has_own_types()) add(node->types);
      if (is_body && node->is_literal())
        add(std::string_view(reinterpret_cast<const char*>(node->tensor.bytes()),
                             node->tensor.byte_size()));
      for (const Graph& body : node->bodies) add(body, true);
    }
    add(graph.inputs, graph.outputs, graph.assignments, graph.sizes);
  }

 private:
  template <class First, class Second, class... Rest>
  void add(const First& first, const Second& second, const Rest&... rest) {
    add(first);
    add(second, rest...);
  }
  template <class T>
  void add(const std::vector<T>& items) {
    add(items.size());
    for (const T& item : items) add(item);
  }
  template <class T>
  requires std::is_integral_v<T> || std::is_enum_v<T>
  void add(T number) { bits = mix(bits, static_cast<std::uint64_t>(number)); }
  void add(double number) { add(std::bit_cast<std::uint64_t>(number)); }
  void add(std::string_view text) { bits = mix(mix(bits, text.size()), text); }
  void add(const Op* op) { add(reinterpret_cast<std::uintptr_t>(op)); }
  void add(const Size& size) { add(hash(size)); }
  void add(const Type& type) { add(type.dtype, type.is_list, type.sizes()); }
  void add(const Value& value) { add(numbers_.at(&value.node()), value.index()); }
  void add(const NamedValue& named) { add(named.name, named.value); }
  void add(const Expression& body) { add(body.steps, body.results); }
  void add(const Step& step) {
    add(step.op, step.dtype, step.operands[0], step.operands[1], step.operands[2],
        step.immediate.integer());
  }
  void add(const Attribute& attribute) {
    std::visit([&](const auto& data) { add(attribute.name, data); }, attribute.data);
  }

  std::unordered_map<const Node*, std::size_t> numbers_;
};

}  // namespace

std::uint64_t fingerprint(const Graph& graph) {
  Fingerprint print;
  print.add(graph, false);
  return print.bits;
}

}  // namespace spool

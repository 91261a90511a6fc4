#include "core/text.hpp"
#include "graph/rewrite.hpp"

namespace spool {
namespace {

std::string indented(const std::string& lines) {
  std::string text;
  for (const char letter : lines) {
    if (text.empty() || text.back() == '\n') text += "  ";
    text += letter;
  }
  return text;
}

}  // namespace

std::string to_string(const Graph& graph) {
  std::unordered_map<Value, std::string> labels;
  const auto label = [&](const Value& value) { return labels.at(value); };
  std::size_t numbered = 0;
  std::string text;

  for (const Node* node : in_order(graph)) {
    if (node->is(kConstant) && node->tensor.rank() == 0) {
      const DType dtype = node->tensor.dtype();
      labels[node->result()] = to_string(load(dtype, node->tensor.bytes(), 0), dtype);
      continue;
    }
    text += join(node->results(), [&](const Value& result) {
      labels[result] = fmt::format("%{}", numbered++);
      return fmt::format("{}: {}", label(result), result.type());
    });
    text += fmt::format(" = {}", node->op->name);
    if (!node->inputs.empty()) text += " " + join(node->inputs, label);
    if (node->inputs.empty() && !node->names[0].empty()) text += " " + quote(node->names[0]);
    if (!node->arguments.empty()) {
      text += fmt::format(" ({})",
                          join(node->arguments, [](const Size& size) { return to_string(size); }));
    }
    text += to_string(node->attributes) + "\n";
    for (const Graph& body : node->bodies) text += "{\n" + indented(to_string(body)) + "}\n";
  }
  for (const auto& [name, value] : graph.sizes) {
    text += name.empty() ? fmt::format("effect {}\n", label(value))
                         : fmt::format("size {} = {}\n", quote(name), label(value));
  }
  for (const auto& [name, value] : graph.outputs) {
    text += fmt::format("output {} = {}\n", quote(name), label(value));
  }
  for (const auto& [name, value] : graph.assignments) {
    text += fmt::format("assign {} = {}\n", quote(name), label(value));
  }
  return text;
}

}  // namespace spool

// The picture of a model as it was imported.
#include <algorithm>
#include <map>
#include <unordered_set>

#include "graph/rewrite.hpp"
#include "inspect/picture.hpp"
#include "ops/control.hpp"

namespace spool {
namespace {

using Kind = Picture::Kind;
using Role = Picture::Arrow::Role;
using Region = std::optional<std::size_t>;

Kind kind_of(const Node& node) {
  if (node.op->primitive != nullptr) return kind_of(*node.op->primitive);
  if (!node.bodies.empty() || node.is(ops::kHostCall)) return Kind::kControl;
  return node.op->scalar || node.op->expand != nullptr ? Kind::kElementwise : Kind::kMovement;
}

/// Which of a node's operations gives it its colour: the least.
int weight_of(Kind kind) {
  constexpr std::array kOrder{Kind::kControl, Kind::kAttention, Kind::kProduct, Kind::kReduction,
                              Kind::kElementwise};
  return static_cast<int>(std::ranges::find(kOrder, kind) - kOrder.begin());
}

class ModelDrawing {
 public:
  explicit ModelDrawing(const onnx::Model& model) { note_op_types(model.graph); }

  Picture draw(const Graph& graph) && {
    for (const Value& input : graph.inputs)
      makers_[input] = picture_.add({Kind::kPort, input.name(), {}, {}, {to_string(input.type())}});
    add_boxes(graph, {});
    for (const auto& [name, value] : graph.outputs)
      reads_.push_back(
          {value, picture_.add({Kind::kPort, name, {}, {}, {to_string(value.type())}})});
    for (const Link& read : reads_) connect(read.value, read.box, read.role);
    return std::move(picture_);
  }

 private:
  /// A value that a box reads, or that stands for another.
  struct Link {
    Value value;
    std::size_t box = 0;
    Role role = Role::kValue;
  };

  void note_op_types(const onnx::GraphProto& graph) {
    for (const onnx::NodeProto& node : graph.nodes) {
      op_types_.emplace(node.name, node.op_type);
      for (const auto& [name, data] : node.attributes) {
        if (const auto* inner = std::get_if<onnx::Subgraph>(&data)) note_op_types(**inner);
      }
    }
  }

  void add_boxes(const Graph& graph, Region region) {
    for (const auto& [symbol, value] : graph.sizes) sizes_[symbol] = value;
    std::map<std::string, std::size_t> by_source;
    Nodes nodes = in_order(graph);
    std::ranges::sort(nodes, {}, &Node::serial);  // As the model has them.
    for (const Node* node : nodes) {
      if (node->is_constant || node->is(kInput) || node->is(kGlobal)) continue;
      if (node->source.empty() && node->inputs.size() == 1) {  // It only drops the axes' names.
        stands_for_[node->result()].push_back({node->inputs[0]});
        continue;
      }
      const auto [entry, is_new] = by_source.try_emplace(node->source, picture_.boxes.size());
      if (is_new) picture_.add({.kind = kind_of(*node), .title = "", .region = region});
      describe_in(picture_.boxes[entry->second], *node, is_new);
      for (const Value& result : node->results()) makers_[result] = entry->second;
      if (!node->bodies.empty()) {
        add_bodies(*node, entry->second, region);
      } else {
        for (const Value& input : node->inputs) reads_.push_back({input, entry->second});
      }
      read_sizes(*node, entry->second);
    }
  }

  void describe_in(Picture::Box& box, const Node& node, bool is_first) const {
    if (!is_first && weight_of(kind_of(node)) >= weight_of(box.kind)) return;
    const auto known = op_types_.find(node.source);
    box.kind = kind_of(node);
    box.title = known != op_types_.end() ? known->second : std::string(node.op->name);
    if (!node.source.empty()) box.nodes = {{node.source, box.title}};
  }

  /// A size that depends on data leads to the first node that mentions it, and to each that it
  /// controls.
  void read_sizes(const Node& node, std::size_t box) {
    Symbols symbols;
    for (const Size& argument : node.arguments) symbols.add(argument);
    for (const std::string& symbol : symbols.names) {
      if (sizes_.contains(symbol) && (mentioned_.insert(symbol).second || !node.bodies.empty()))
        reads_.push_back({sizes_.at(symbol), box, Role::kControl});
    }
  }

  /// What the bodies read comes straight from its makers, and what they give goes to the box.
  void add_bodies(const Node& node, std::size_t box, Region outer) {
    const bool is_branch = node.is(ops::kIf);
    op_types_.erase(node.source);  // What it adds to its body, such as a counter, is not itself.
    auto given = node.inputs.begin();
    for (const Graph& body : node.bodies) {
      const char* side = &body == node.bodies.data() ? "then" : "else";
      picture_.regions.push_back({is_branch ? side : "loop", outer});
      for (const Value& input : body.inputs) stands_for_[input].push_back({*given++});
      add_boxes(body, picture_.regions.size() - 1);
      for (std::size_t i = 0; i < body.outputs.size(); ++i) {
        reads_.push_back({body.outputs[i].value, box});
        if (!is_branch)
          stands_for_[body.inputs[i]].push_back({body.outputs[i].value, 0, Role::kCarried});
      }
    }
  }

  void connect(const Value& read, std::size_t box, Role role) {
    std::vector<Link> waiting{{read, box, role}};
    std::unordered_set<Value> seen;
    while (!waiting.empty()) {
      const Link link = waiting.back();
      const Value& value = link.value;
      waiting.pop_back();
      if (!seen.insert(value).second) continue;
      if (const auto maker = makers_.find(value); maker != makers_.end()) {
        if (maker->second != box || link.role == Role::kCarried)
          picture_.arrows.push_back(
              {maker->second, box, value.name(), to_string(value.type()), link.role});
      } else if (stands_for_.contains(value)) {
        for (const Link& other : stands_for_.at(value))
          waiting.push_back({other.value, box, std::max(link.role, other.role)});
      } else {
        note_weights(value, picture_.boxes[box]);
      }
    }
  }

  static void note_weights(const Value& constant, Picture::Box& box) {
    for (const Node* node : in_order(Values{constant})) {
      if (node->inputs.empty() && !node->names[0].empty() &&
          (!node->is(kConstant) || node->tensor.count() > 1))
        box.note(fmt::format("{}: {}", node->names[0], node->types[0]));
    }
  }

  Picture picture_;
  std::map<std::string, std::string> op_types_;  ///< By the node's name.
  std::unordered_map<Value, std::size_t> makers_;
  std::unordered_map<Value, std::vector<Link>> stands_for_;
  std::vector<Link> reads_;
  std::map<std::string, Value> sizes_;
  std::set<std::string> mentioned_;
};

}  // namespace

Picture picture_of(const Graph& graph, const onnx::Model& model) {
  return ModelDrawing(model).draw(graph);
}

}  // namespace spool

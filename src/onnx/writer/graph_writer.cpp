// Names the values of a graph and writes its nodes, converting each when it is first needed.
#include <algorithm>
#include <unordered_set>

#include "compiler/passes.hpp"
#include "core/text.hpp"
#include "onnx/skeleton.hpp"
#include "onnx/writer/protos.hpp"

namespace spool::onnx {
namespace writer {
namespace {

using Names = std::vector<std::string>;

/// What the graphs of a model share: one space of names, and the outermost's initialisers.
class Shared {
 public:
  /// For a name that must be kept as it is.
  void reserve(const std::string& name) {
    if (!taken_.insert(name).second)
      fail("ONNX cannot have two inputs, outputs or weights called {}", quote(name));
  }

  std::string new_name(const std::string& stem) {
    std::string name = stem;
    while (!taken_.insert(name).second) name = fmt::format("{}_{}", stem, ++repeats_[stem]);
    return name;
  }

  /// Equal constants of a few elements are written once.
  const std::string& name_of(const Value& literal) {
    constexpr std::int64_t kFew = 16;
    const Tensor& tensor = literal.node().tensor;
    expect_writable(tensor.dtype());
    std::string& name = tensor.count() <= kFew ? small_[tensor_proto("", tensor)] : large_[literal];
    if (name.empty()) {
      name = new_name(literal.name().empty() ? "constant" : literal.name());
      initializers += field(kInitializerField, tensor_proto(name, tensor));
    }
    return name;
  }

  /// Gives a global to stand for the weight, as no pass or converter takes that for a constant.
  Value leave_out(const std::string& name, const Tensor& tensor) {
    Value& weight = weights[name];
    if (!weight) {
      reserve(name);
      initializers += field(kInitializerField, tensor_proto(name, tensor.dtype(), tensor.shape()));
      weight = global(name, tensor);
    }
    return weight;
  }

  std::string initializers;
  std::map<std::string, Value> weights;

 private:
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, std::size_t> repeats_;
  std::unordered_map<std::string, std::string> small_;  ///< By their bytes.
  std::unordered_map<Value, std::string> large_;
};

/// Writes one graph. A body's writer has that of the graph around it compute the outer sizes.
class GraphWriter {
 public:
  GraphWriter(Shared& shared, GraphWriter* outer) : shared_(shared), outer_(outer) {}

  /// A `GraphProto`. The last inputs of a body are not listed, but are the outer values `captured`.
  std::string write(const Graph& graph, const Names& captured = {}) {
    const std::size_t listed = graph.inputs.size() - captured.size();
    std::string ports;
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
      const Value& input = graph.inputs[i];
      std::string& name = names_[input];
      if (i >= listed) {
        name = captured[i - listed];
        continue;
      }
      name = outer_ == nullptr ? input.name() : shared_.new_name("carried");
      ports += field(kInputField, value_proto(name, input.type(), outer_ == nullptr));
      for (const Size& size : input.sizes()) {
        if (const auto symbol = size.symbol_name(); symbol && owner_of(*symbol) == nullptr)
          symbols_[*symbol] = input;
      }
    }

    Names outputs;
    for (const auto& [name, value] : graph.outputs) {
      outputs.push_back(outer_ == nullptr ? name : shared_.new_name("result"));
      wanted_.try_emplace(converted(value), outputs.back());
    }
    for (const auto& [symbol, value] : graph.sizes) {
      name_of(value);
      symbols_[symbol] = value;
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Value& value = graph.outputs[i].value;
      if (const std::string name = name_of(value); name != outputs[i])
        nodes_ += field(kNodeField, node_proto({name}, {outputs[i]}, {{"op_type", "Identity"}}));
      ports += field(kOutputField, value_proto(outputs[i], value.type(), outer_ == nullptr));
    }
    return nodes_ + field(kNameField, outer_ == nullptr ? "model" : shared_.new_name("body")) +
           ports;
  }

 private:
  /// The leaf or the result of an operator that a value becomes.
  Value converted(Value value) {
    for (;;) {
      const Node& node = value.node();
      if (node.is(kOperator) || node.is(kSizes) || node.is(kInput) || node.is(kGlobal) ||
          node.is_literal()) {
        return value;
      }
      Values& results = conversions_[node.result()];
      if (results.empty()) results = convert(node);
      value = results[value.index()];
    }
  }

  /// Writes whatever the value needs that is not written yet.
  std::string name_of(const Value& value) {
    const Value root = converted(value);
    for (Values pending{root}; !pending.empty();) {
      const Value top = pending.back();
      const std::size_t depth = pending.size();
      if (!names_.contains(top)) {
        for (const Value& input : Values(top.node().inputs.rbegin(), top.node().inputs.rend())) {
          if (const Value needed = converted(input); !names_.contains(needed))
            pending.push_back(needed);
        }
        if (pending.size() > depth) continue;
        write_node(top.node());
      }
      pending.pop_back();
    }
    return names_.at(root);
  }

  void write_node(const Node& node) {
    if (node.is(kOperator)) return write_operator(node);
    if (node.is(kInput)) fail("{} is not an input of the model", quote(node.names[0]));
    if (node.is(kGlobal) && !shared_.weights.contains(node.names[0]))
      fail("the state {} cannot be written as ONNX", quote(node.names[0]));
    const std::string name = node.is(kSizes)    ? sizes(node.arguments)
                             : node.is(kGlobal) ? node.names[0]
                                                : shared_.name_of(node.result());
    names_[node.result()] = name;
  }

  void write_operator(const Node& node) {
    const std::string& op_type = node.attributes.text("op_type");
    Names inputs;
    for (const Value& input : node.inputs) inputs.push_back(names_.at(converted(input)));

    std::string bodies;
    if (!node.bodies.empty()) {
      const std::int64_t listed = node.arguments[0].value();
      const bool is_loop = op_type == "Loop";
      auto next = inputs.begin() + listed;
      for (const Graph& body : node.bodies) {
        const auto first =
            std::exchange(next, next + std::ssize(body.inputs) - (is_loop ? listed : 0));
        const char* role = is_loop ? "body" : bodies.empty() ? "then_branch" : "else_branch";
        bodies +=
            graph_attribute_field(role, GraphWriter(shared_, this).write(body, {first, next}));
      }
      inputs.erase(inputs.begin() + listed, inputs.end());
    }

    Names outputs;
    const std::string stem = node.source.empty() ? op_type : node.source + "/" + op_type;
    for (const Value& result : node.results()) {
      outputs.push_back(wanted_.contains(result) ? wanted_[result] : shared_.new_name(stem));
      names_[result] = outputs.back();
    }
    nodes_ += field(kNodeField, node_proto(inputs, outputs, node.attributes) + bodies);
  }

  // Sizes are computed as i64[1], so that they can be joined into shapes.

  /// The result of an operator on sizes. Each is written once.
  std::string apply(const char* op_type, const Names& inputs, const Attributes& own = {}) {
    const Attributes attributes = own.with("op_type", op_type);
    std::string& name = applied_[node_proto(inputs, {""}, attributes)];
    if (name.empty()) {
      name = shared_.new_name("size");
      nodes_ += field(kNodeField, node_proto(inputs, {name}, attributes));
    }
    return name;
  }

  std::string sizes(const Sizes& all) {
    if (std::ranges::all_of(all, &Size::is_constant)) {
      Tensor numbers = Tensor::uninitialized(DType::kI64, {std::ssize(all)});
      std::ranges::transform(all, numbers.mutable_values<std::int64_t>().begin(), &Size::value);
      return shared_.name_of(constant(numbers));
    }
    Names parts;
    for (const Size& each : all) parts.push_back(size(each));
    return parts.size() == 1 ? parts[0] : apply("Concat", parts, {{"axis", std::int64_t{0}}});
  }

  std::string size(const Size& given) {
    if (given.is_constant()) return sizes({given});
    std::string sum;
    for (const Term& term : given.polynomial()->terms) {
      std::string product;
      const auto multiply = [&](const std::string& factor) {
        product = product.empty() ? factor : apply("Mul", {product, factor});
      };
      for (const auto& factor : term.factors) {
        std::string& name = atoms_[factor->hash];
        if (name.empty()) name = atom(*factor);
        multiply(name);
      }
      if (term.coefficient != 1 || product.empty()) multiply(size(term.coefficient));
      sum = sum.empty() ? product : apply("Add", {sum, product});
    }
    return sum;
  }

  std::string atom(const Atom& factor) {
    using enum Atom::Kind;
    if (factor.kind == kSymbol) return symbol(factor.name);
    std::string a = size(factor.operands[0]);
    for (const Size& operand : std::span(factor.operands).subspan(1)) {
      const std::string b = size(operand);
      if (factor.kind == kBroadcast) {
        a = apply("Where", {apply("Equal", {a, size(1)}), b, a});
      } else if (factor.kind != kDiv) {
        a = apply(factor.kind == kMin ? "Min" : "Max", {a, b});
      } else {  // ONNX's quotient is toward zero, and its remainder that of the floor.
        const bool agree = surely_at_most(0, factor.operands[0]) && surely_at_most(0, operand);
        a = apply("Div", {agree ? a : apply("Sub", {a, apply("Mod", {a, b})}), b});
      }
    }
    return a;
  }

  GraphWriter* owner_of(const std::string& name) {
    if (symbols_.contains(name)) return this;
    return outer_ != nullptr ? outer_->owner_of(name) : nullptr;
  }

  /// A symbol is an axis of the value that settles it, or else its one element.
  std::string symbol(const std::string& name) {
    GraphWriter* owner = owner_of(name);
    if (owner == nullptr) fail("no input has the free size {}", quote(name));
    if (owner != this) return owner->symbol(name);
    const Value value = symbols_[name];
    if (value.type().is_list) fail("the length of a list cannot be written as ONNX");
    const std::string tensor = name_of(value);
    for (std::int64_t axis = 0; axis < std::ssize(value.type().axes); ++axis) {
      if (value.size(axis).symbol_name() == name)
        return apply("Shape", {tensor}, {{"start", axis}, {"end", axis + 1}});
    }
    const Attributes to_i64{{"to", std::int64_t{dtype_to_onnx(DType::kI64)}}};
    const bool is_i64 = value.dtype() == DType::kI64;
    return apply("Unsqueeze", {is_i64 ? tensor : apply("Cast", {tensor}, to_i64), size(0)});
  }

  Shared& shared_;
  GraphWriter* outer_;
  std::string nodes_;
  std::unordered_map<Value, Values> conversions_;  ///< Each node goes by its first result.
  std::unordered_map<Value, std::string> names_;
  std::unordered_map<Value, std::string> wanted_;  ///< The names of the outputs.
  std::map<std::string, Value> symbols_;
  std::map<std::uint64_t, std::string> atoms_;
  std::unordered_map<std::string, std::string> applied_;
};

}  // namespace
}  // namespace writer

std::string write_skeleton(const Graph& graph, const WeightNames& left_out) {
  writer::Shared shared;
  for (const Value& input : graph.inputs) shared.reserve(input.name());
  for (const NamedValue& output : graph.outputs) shared.reserve(output.name);

  const auto leave_out = [&](const Node& node) {
    const bool is_left_out =
        (node.is(kWeight) || node.is(kGlobal)) && left_out.contains(node.names[0]);
    return is_left_out ? shared.leave_out(node.names[0], node.tensor) : Value();
  };
  const Graph prepared = run_throughout(graph, [&](const Graph& each) {
    Graph pure = each;
    pure.assignments.clear();
    return writer::convert_layers(
        passes::simplify(rewrite(passes::drop_axis_names(pure), leave_out)));
  });
  const std::string main = writer::GraphWriter(shared, nullptr).write(prepared);
  return writer::model_proto(main + shared.initializers);
}

}  // namespace spool::onnx

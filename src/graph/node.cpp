#include "graph/node.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/text.hpp"

namespace spool {
namespace {

thread_local const std::string* innermost_source = nullptr;

Value leaf(const Op& op, std::string name, Type type, const Tensor& tensor,
           std::uint64_t serial = Node::next_serial()) {
  auto node = std::make_shared<Node>();
  node->serial = serial;
  node->op = &op;
  node->types = {std::move(type)};
  node->names = {std::move(name)};
  node->forms.resize(1);
  node->tensor = tensor.storage().use_count() == 0 && tensor.count() > 0 ? tensor.clone() : tensor;
  node->is_constant = node->is_literal();
  return node->result();
}

Value stored_leaf(const Op& op, std::string name, const Tensor& tensor) {
  return leaf(op, std::move(name), Type::of(tensor.dtype(), tensor.shape()), tensor);
}

void check_input_type(const Type& type) {
  if (type.rank() > kMaxRank) fail("a tensor may have at most {} axes", kMaxRank);
  for (const Axis& axis : type.axes) {
    if (axis.size.is_constant() ? axis.size.value() < 0 : !axis.size.symbol_name()) {
      fail("a size must be a number that is not negative, or one symbol, not {}", axis.size);
    }
    if (!axis.name.empty() && std::ranges::count(type.axes, axis.name, &Axis::name) > 1) {
      fail("two axes are called {}", quote(axis.name));
    }
  }
}

}  // namespace

const Op kInput{"input"};
const Op kConstant{"constant"};
const Op kWeight{"weight"};
const Op kGlobal{"global"};

Node::~Node() {
  // A long chain would overflow the stack if each node destroyed the one before it.
  Values orphans = std::move(inputs);
  while (!orphans.empty()) {
    const std::shared_ptr<const Node> node = std::move(orphans.back().node_);
    orphans.pop_back();
    if (node.use_count() != 1) continue;
    for (Value& input : const_cast<Node&>(*node).inputs) orphans.push_back(std::move(input));
  }
}

std::uint64_t Node::next_serial() {
  static std::atomic<std::uint64_t> made = 0;
  return ++made;
}

Values Node::results() const {
  Values all;
  for (std::size_t index = 0; index < types.size(); ++index) all.push_back(result(index));
  return all;
}

const Node& Value::node() const {
  if (node_ == nullptr) fail("an operand has no value");
  return *node_;
}

const Type& Value::type() const { return node().types[index_]; }

const std::string& Value::name() const { return node().names[index_]; }

const Value& Value::named(std::string name) const {
  const bool has_own = !node().names[index_].empty() && node_->forms[index_].empty();
  if (has_own || name.empty()) return *this;
  node_->names[index_] = std::move(name);
  node_->forms[index_].clear();
  return *this;
}

Value named_after(const Value& value, const Value& original, std::string_view form) {
  if (original.name().empty()) return value;
  std::string whole =
      form::combined(original.node().forms[original.index()], form, original.rank());
  if (whole.empty()) return value.named(original.name());
  if (value.name().empty()) {
    value.node().names[value.index()] = original.name();
    value.node().forms[value.index()] = std::move(whole);
  }
  return value;
}

std::string held_name(const Value& value) {
  return HeldName{value.name(), value.node().forms[value.index()]}.text();
}

Value input(std::string name, Type type) {
  with_context([&] { return "input " + quote(name); }, [&] { check_input_type(type); });
  return parameter(std::move(name), std::move(type));
}

Value parameter(std::string name, Type type) {
  return leaf(kInput, std::move(name), std::move(type), {});
}

Value late_input(std::string name, Type type) {
  return leaf(kInput, std::move(name), std::move(type), {}, 0);
}

Value constant(const Tensor& tensor) { return stored_leaf(kConstant, "", tensor); }

Value weight(std::string name, const Tensor& initial) {
  return stored_leaf(kWeight, std::move(name), initial);
}

Value global(std::string name, const Tensor& initial) {
  return stored_leaf(kGlobal, std::move(name), initial);
}

Value make(const Op& op, Values inputs, Attributes attributes, Sizes arguments) {
  Types input_types;
  for (const Value& value : inputs) {
    if (value.type().is_list) {
      fail("{}: {} is a list, not a tensor", describe(op.name, SourceScope::current()),
           quote(value.name()));
    }
    const auto is_named = [](const Axis& axis) { return !axis.name.empty(); };
    if (!op.takes_names && std::ranges::any_of(value.type().axes, is_named))
      fail("{}: it has no rule for the names of {}", describe(op.name, SourceScope::current()),
           value.type());
    input_types.push_back(value.type());
  }
  const Infer infer{attributes, input_types, arguments,
                    [&](std::size_t number) { return inputs[number].name(); }};

  auto node = std::make_shared<Node>();
  node->op = &op;
  node->types = infer.run(op.infer != nullptr ? op.infer : op.primitive->infer, op.name,
                          SourceScope::current());
  node->names.resize(node->types.size());
  node->forms.resize(node->types.size());
  node->source = SourceScope::current();
  node->is_constant =
      std::ranges::all_of(inputs, [](const Value& value) { return value.node().is_constant; }) &&
      std::ranges::all_of(arguments, &Size::is_constant);
  node->inputs = std::move(inputs);
  node->attributes = std::move(attributes);
  node->arguments = std::move(arguments);
  return node->result();
}

Values make_typed(const Op& op, Values inputs, Sizes arguments, Types types,
                  std::vector<Graph> bodies, Attributes attributes) {
  auto node = std::make_shared<Node>();
  node->op = &op;
  node->inputs = std::move(inputs);
  node->arguments = std::move(arguments);
  node->names.resize(types.size());
  node->forms.resize(types.size());
  node->types = std::move(types);
  node->bodies = std::move(bodies);
  node->attributes = std::move(attributes);
  node->source = SourceScope::current();
  return node->results();
}

Value remake(const Node& node, Values inputs) {
  if (node.has_own_types()) {
    return make_typed(*node.op, std::move(inputs), node.arguments, node.types, node.bodies,
                      node.attributes)[0];
  }
  return make(*node.op, std::move(inputs), node.attributes, node.arguments);
}

SourceScope::SourceScope(std::string source)
    : source_(std::move(source)), outer_(std::exchange(innermost_source, &source_)) {}

SourceScope::SourceScope(const Node& node)
    : outer_(std::exchange(innermost_source, &node.source)) {}

SourceScope::~SourceScope() { innermost_source = outer_; }

const std::string& SourceScope::current() {
  static const std::string kNone;
  return innermost_source != nullptr ? *innermost_source : kNone;
}

}  // namespace spool

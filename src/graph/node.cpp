#include "graph/node.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/cancel.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "graph/slab_allocator.hpp"

namespace spool {
namespace {

thread_local const std::string* innermost_source = nullptr;
thread_local std::uint64_t node_bytes_made = 0;

/// The serials below this are those of the late inputs.
constexpr std::uint64_t kFirstSerial = std::uint64_t{1} << 48;

Value new_node(std::shared_ptr<const Computation> computation, Values inputs,
               std::uint64_t serial = Node::next_serial()) {
  // A leaf may be kept for long, and would keep its whole slab.
  return Node::first_result(
      inputs.empty() ? std::make_shared<Node>(std::move(computation), Values(), serial)
                     : std::allocate_shared<Node>(SlabAllocator<Node>(), std::move(computation),
                                                  std::move(inputs), serial));
}

Value new_node(Computation computation, Values inputs, std::uint64_t serial = Node::next_serial()) {
  // The passes copy a node, and its kernel and register repeat its names.
  constexpr std::size_t kBytesOfANode = 2048;
  node_bytes_made += kBytesOfANode + 4 * computation.source.size();
  if (!inputs.empty()) poll_cancel();  // So all that writes a graph can be cancelled.
  return new_node(std::make_shared<Computation>(std::move(computation)), std::move(inputs), serial);
}

Value leaf(const Op& op, std::string name, Type type, const Tensor& tensor,
           std::uint64_t serial = Node::next_serial()) {
  Computation computation{&op, {}, {}, {}};
  computation.types.push_back(std::move(type));
  const bool is_borrowed = tensor.storage().use_count() == 0 && tensor.count() > 0;
  computation.tensor = is_borrowed ? tensor.clone() : tensor;
  return new_node(std::move(computation), {}, serial).named(std::move(name));
}

bool has_own_name(const Value& value) {
  return !value.name().empty() && value.node().forms[value.index()].empty();
}

bool have_same_type(const Value& a, const Value& b) {
  return &a.type() == &b.type() || a.type() == b.type();
}

Value stored_leaf(const Op& op, std::string name, const Tensor& tensor) {
  return leaf(op, std::move(name), Type::of(tensor.dtype(), tensor.shape()), tensor);
}

void check_input_type(const Type& type) {
  check_limit(Limit::kRank, type.rank(), "it");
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

Node::Node(std::shared_ptr<const Computation> what, Values operands, std::uint64_t number)
    : op(what->op), inputs(std::move(operands)), serial(number), computation(std::move(what)) {
  const auto is_known = [](const Value& value) { return value.node().is_constant; };
  is_constant = has_own_types() ? is_literal()
                                : std::ranges::all_of(inputs, is_known) &&
                                      std::ranges::all_of(arguments, &Size::is_constant);
}

Node::~Node() {
  // A long chain would overflow the stack if each node destroyed the one before it.
  Values orphans = std::move(inputs);
  while (!orphans.empty()) {
    const std::shared_ptr<const Node> node = std::move(orphans.back().node_);
    orphans.pop_back();
    if (node.use_count() != 1) continue;
    Values& further = const_cast<Node&>(*node).inputs;
    std::ranges::move(further, std::back_inserter(orphans));
    further.clear();
  }
}

std::uint64_t Node::next_serial() {
  static std::atomic<std::uint64_t> made = kFirstSerial;
  return ++made;
}

std::uint64_t Node::bytes_made() { return node_bytes_made; }

Values Node::results() const {
  Values all;
  all.reserve(types.size());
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
  if (has_own_name(*this) || name.empty()) return *this;
  node_->names.set(index_, std::move(name));
  node_->forms.set(index_, "");
  return *this;
}

Value named_after(const Value& value, const Value& original, std::string_view form) {
  if (original.name().empty()) return value;
  const Node& from = original.node();
  const Node& to = value.node();
  const std::string& earlier = from.forms[original.index()];
  std::string whole = form.empty() ? earlier : form::combined(earlier, form, original.rank());
  if (whole.empty() ? has_own_name(value) : !value.name().empty()) return value;
  to.names.set(value.index(), from.names, original.index());
  to.forms.set(value.index(), std::move(whole));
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
  static std::atomic<std::uint64_t> made = 0;
  return leaf(kInput, std::move(name), std::move(type), {}, ++made);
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
  input_types.reserve(inputs.size());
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

  const std::string& source = SourceScope::current();
  Types types = infer.run(op.infer != nullptr ? op.infer : op.primitive->infer, op.name, source);
  return new_node({&op, std::move(attributes), std::move(arguments), std::move(types), {}, source},
                  std::move(inputs));
}

Values make_typed(const Op& op, Values inputs, Sizes arguments, Types types,
                  std::vector<Graph> bodies, Attributes attributes) {
  return new_node({&op, std::move(attributes), std::move(arguments), std::move(types),
                   std::move(bodies), SourceScope::current()},
                  std::move(inputs))
      .node()
      .results();
}

Value remake(const Node& node, Values inputs) {
  if (!node.has_own_types() && !std::ranges::equal(inputs, node.inputs, have_same_type))
    return make(*node.op, std::move(inputs), node.attributes, node.arguments);
  const std::string& source = SourceScope::current();
  if (&source == &node.source || source == node.source)
    return new_node(node.computation, std::move(inputs));
  Computation computation = *node.computation;
  computation.source = source;
  return new_node(std::move(computation), std::move(inputs));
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

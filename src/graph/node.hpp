// A graph is nodes that point to their inputs. Nodes are immutable, so a pass makes new ones.
#pragma once

#include <spool/graph.hpp>

#include <optional>

#include "core/forms.hpp"
#include "graph/labels.hpp"
#include "graph/symbolic_view.hpp"
#include "primitives/primitive.hpp"
#include "tape/instruction.hpp"

namespace spool {

/// What a gradient rule is given.
struct Backward {
  const Node& node;
  Values gradients;          ///< Of each result; none where nothing depends on it.
  std::vector<bool> wanted;  ///< For each input. A rule may skip the others.

  const Value& dy() const { return gradients[0]; }
  const Value& input(std::size_t number) const;
  Value output() const;
};

/// Two sizes that must be equal, where the compiler cannot prove it and no launch would notice.
struct Requirement {
  Size actual;
  Size expected;
  std::string message;
};

/// An operation, defined once. Passes ask for these traits, not for names. Except for a leaf, an
/// operation reaches the tape in one of six ways: as a primitive, a scalar operator, a view, an
/// expansion, an instruction on lists, or jumps around its bodies.
struct Op {
  std::string_view name;
  ShapeRule infer = nullptr;  ///< A primitive brings its own.

  const Primitive* primitive = nullptr;
  std::optional<ScalarOp> scalar = std::nullopt;
  /// The result as a view of the input's buffer, if the input's strides allow it. Dense ones do.
  std::optional<SymbolicView> (*view)(const Node&, const SymbolicView&) = nullptr;
  Values (*expand)(const Node&) = nullptr;
  std::optional<tape::Opcode> instruction = std::nullopt;

  /// The gradient of each input, as more graph. Without it, the expansion is differentiated.
  Values (*grad)(const Backward&) = nullptr;
  std::vector<Requirement> (*requirements)(const Node&) = nullptr;
  /// The results of `node` on `inputs`, where axis `order[i]` of those is the node's axis i.
  Value (*transposed)(const Node& node, const Values& inputs, const Ints& order) = nullptr;

  /// Whether its inputs may have named axes. Any other operation is written by position.
  bool takes_names = false;

  /// Whether it sums many floats for each result, which is done in f32 for narrower ones.
  bool is_summed_in_f32 = false;

  /// The inputs that are running statistics, which no optimiser may touch.
  std::span<const std::size_t> statistics{};
  /// For an operation that differs in training: what it becomes in inference. Its results after the
  /// first are the next values of its statistics.
  Values (*inference)(const Node&) = nullptr;
};

/// The leaves. A weight is a constant that training may turn into a global.
extern const Op kInput, kConstant, kWeight, kGlobal;

/// All of a node that stays when a pass gives it other inputs of the same types. Every node after a
/// change is remade, so the old one and the new one share this.
struct Computation {
  const Op* op;
  Attributes attributes;
  Sizes arguments;
  Types types;  ///< Of each result.
  /// A branch's or a loop's own graphs. Each reads only its inputs, constants and size symbols.
  std::vector<Graph> bodies{};
  std::string source{};  ///< The node of the user's model that this came from; may be empty.
  Tensor tensor{};       ///< A constant's elements, or those with which a global starts.
};

struct Node : std::enable_shared_from_this<Node> {
  /// Checks nothing: see `make`.
  Node(std::shared_ptr<const Computation> what, Values operands, std::uint64_t number);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  const Op* op;
  Values inputs;
  std::uint64_t serial;  ///< No two are equal, and a node that is made later has a greater one.
  /// Whether the results can be computed at compile time.
  bool is_constant = false;

  std::shared_ptr<const Computation> computation;
  const Attributes& attributes = computation->attributes;
  const Sizes& arguments = computation->arguments;
  const Types& types = computation->types;
  const std::vector<Graph>& bodies = computation->bodies;
  const std::string& source = computation->source;
  const Tensor& tensor = computation->tensor;

  /// Of each result. With `forms`, the one thing that may be set later.
  mutable Labels names;
  /// Of each result. Empty, unless its name is only borrowed: see `named_after`.
  mutable Labels forms;

  bool is(const Op& other) const { return op == &other; }
  /// Whether `tensor` is the result.
  bool is_literal() const { return is(kConstant) || is(kWeight); }
  /// Whether no shape rule gives its types: it is a leaf, or comes from `make_typed`.
  bool has_own_types() const { return op->infer == nullptr && op->primitive == nullptr; }
  static std::uint64_t next_serial();
  /// About what it takes to compile all the nodes that this thread has ever made.
  static std::uint64_t bytes_made();
  static Value first_result(std::shared_ptr<const Node> node) { return {std::move(node), 0}; }
  Value result(std::size_t index = 0) const { return {shared_from_this(), index}; }
  Values results() const;
};

inline const Value& Backward::input(std::size_t number) const { return node.inputs[number]; }
inline Value Backward::output() const { return node.result(); }

/// Makes a node and returns its first result. Refuses operands that the shape rule refuses.
Value make(const Op& op, Values inputs, Attributes attributes = {}, Sizes arguments = {});

/// For an operation without a shape rule, whose maker has worked out the types. Only such an
/// operation may take lists, and it is never computed at compile time.
Values make_typed(const Op& op, Values inputs, Sizes arguments, Types types,
                  std::vector<Graph> bodies = {}, Attributes attributes = {});

/// An input of a body. Unlike a function's, it may be of any type.
Value parameter(std::string name, Type type);
/// An input of a function that is being traced already. It counts as older than any of its bodies.
Value late_input(std::string name, Type type);

/// Gives `value` the name of `original`, of which it is this form (see core/forms.hpp), or with no
/// form its equal. Messages use a borrowed name as it is, a tape adds the form, and it lasts only
/// until the value is given one of its own.
Value named_after(const Value& value, const Value& original, std::string_view form = {});
/// What a tape calls the value: "x", or "x (channels last)".
std::string held_name(const Value& value);

/// `node` on other inputs.
Value remake(const Node& node, Values inputs);

/// A mutable tensor of the session. One name is one global, in all the functions of a tape.
Value global(std::string name, const Tensor& initial);

/// While one lives, the nodes that this thread makes have it as their source.
class SourceScope {
 public:
  explicit SourceScope(std::string source);
  /// That of a node, which must outlive the scope. Nothing is copied.
  explicit SourceScope(const Node& node);
  SourceScope(const SourceScope&) = delete;
  SourceScope& operator=(const SourceScope&) = delete;
  ~SourceScope();

  /// Runs the checks of an operation that is not a single node, and names it in their refusal.
  template <class Body>
  static decltype(auto) check(std::string_view operation, Body&& body) {
    return with_context([&] { return describe(operation, current()); }, std::forward<Body>(body));
  }

  static const std::string& current();

 private:
  std::string source_;
  const std::string* outer_;
};

}  // namespace spool

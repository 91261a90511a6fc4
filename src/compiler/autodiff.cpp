#include "compiler/autodiff.hpp"

#include <spool/compile.hpp>

#include <algorithm>
#include <utility>

#include "compiler/reversal.hpp"
#include "core/text.hpp"
#include "graph/trace.hpp"
#include "ops/codes.hpp"
#include "ops/control.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/lists.hpp"
#include "ops/movement.hpp"
#include "ops/normalization.hpp"
#include "ops/reduce.hpp"
#include "ops/views.hpp"
#include "primitives/backward.hpp"

namespace spool {
namespace {

/// The nodes that the roots need, from this serial on, in the order in which they were made.
Nodes made_since(std::uint64_t serial, Values roots) {
  Nodes nodes;
  NodeTable<bool> seen;
  while (!roots.empty()) {
    const Node& node = roots.back().node();
    roots.pop_back();
    if (node.serial < serial || std::exchange(seen[&node], true)) continue;
    nodes.push_back(&node);
    std::ranges::copy(Trace::extended(node).inputs, std::back_inserter(roots));
  }
  std::ranges::sort(nodes, {}, &Node::serial);
  return nodes;
}

/// Those that may lie between the two.
Nodes between(const Values& xs, const Values& ys) {
  std::uint64_t first = Node::next_serial();
  for (const Value& x : xs) first = std::min(first, x.node().serial);
  return made_since(first, ys);
}

/// A body keeps its constants inside, where no gradient would find them.
void lift_out_of_bodies(const Values& xs, const Value& y) {
  const std::unordered_set<Value> chosen(xs.begin(), xs.end());
  for (const Node* node : between(xs, {y})) {
    if (node->bodies.empty()) continue;
    const Node& latest = Trace::extended(*node);
    const Values lifted = ops::lift(latest, [&](const Value& x) { return chosen.contains(x); });
    SourceScope::check("grad", [&] { Trace::extend(latest, lifted[0].node()); });
  }
}

Values sparse_grad_of_slice(const Backward& b) {
  const Value positions =
      ops::indices_up_to(b.node.arguments[1]) * b.node.attributes.integer("step") +
      to_value(b.node.arguments[0]);
  return {ops::put(zeros_like(b.input(0)), positions, b.dy(), b.node.attributes.integer("axis"),
                   "sum")};
}

/// Whether a gradient in this type would mostly be rounded away.
bool is_coarse(DType dtype) { return !is_float(dtype) || info(dtype).bits < 16; }

/// The node in f32, if it moves or combines coarse elements, so that its rule meets only floats.
Value on_floats(const Node& node) {
  const DType dtype = node.types[0].dtype;
  if (!is_coarse(dtype) || node.has_own_types() || node.is(ops::kReduce)) return node.result();
  Values inputs = node.inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const bool is_index = i == 1 && (node.is(ops::kGather) || node.is(ops::kScatter));
    if (inputs[i].dtype() == dtype && !is_index) inputs[i] = cast(inputs[i], DType::kF32);
  }
  return remake(node, std::move(inputs));
}

}  // namespace

bool may_hold_reals(DType dtype) {
  return is_float(dtype) || (is_integer(dtype) && info(dtype).bits <= 16);
}

Type gradient_type(const Value& value) {
  Type type =
      Type::with_sizes(is_coarse(value.dtype()) ? DType::kF32 : value.dtype(), value.sizes());
  type.is_list = value.type().is_list;
  return type;
}

Value zero_gradient(const Value& value) {
  const Type type = gradient_type(value);
  return type.is_list ? ops::zeros_like_list(value, type.dtype) : zeros(type.sizes(), type.dtype);
}

bool is_sparse(const Node& share) {
  return share.is(ops::kScatter) && share.attributes.text("fold") == "sum" &&
         ops::is_filled_with(share.inputs[0], 0);
}

Value plus(const Value& total, const Value& share) {
  if (!total) return share;
  const Node& node = share.node();
  if (is_sparse(node) && total.type() == share.type())
    return remake(node, {total, node.inputs[1], node.inputs[2]});
  return share.type().is_list ? ops::add_lists(total, share) : total + share;
}

Value with_sizes_of(const Value& gradient, const Value& value) {
  const bool fits = value.type().is_list || gradient.sizes() == value.sizes();
  return fits ? gradient : reshape(gradient, value.sizes());
}

Backpropagation::Backpropagation(const Values& ys, const Values& xs, bool is_one_step)
    : is_one_step_(is_one_step), nodes_(between(xs, ys)), varying_(xs.begin(), xs.end()) {
  find_varying(nodes_);
}

void Backpropagation::find_varying(const Nodes& nodes) {
  for (const Node* node : nodes) {
    const Values& inputs = Trace::extended(*node).inputs;
    if (std::ranges::none_of(inputs, [&](const Value& input) { return varies(input); })) continue;
    // Integers that come from codes are codes too, unless they are positions or bits.
    const auto is_codes = [&](const Value& x) { return is_integer(x.dtype()) && varies(x); };
    const bool has_rule = node->op->grad != nullptr || node->is(ops::kItem);
    const bool gives_codes =
        node->is(ops::kCodes) || (has_rule && std::ranges::any_of(inputs, is_codes));
    for (const Value& result : node->results()) {
      const DType dtype = result.dtype();
      if (node->bodies.empty() ? is_float(dtype) || (gives_codes && is_integer(dtype))
                               : may_hold_reals(dtype))
        varying_.insert(result);
    }
  }
}

void Backpropagation::add(const Value& value, const Value& share) {
  Value& total = gradients_[value];
  total = plus(total, cast(share, gradient_type(value).dtype));
}

Value Backpropagation::gradient(const Value& value) const {
  const auto found = gradients_.find(value);
  if (found == gradients_.end()) return zero_gradient(value);
  for (const Node* node : unknown_.empty() ? Nodes{} : in_order({found->second})) {
    if (unknown_.contains(node->result()))
      fail("no gradient can pass through the host_call {}; see `stop_gradient`",
           quote(node->names[0]));
  }
  return with_sizes_of(found->second, value);
}

void Backpropagation::run(const Nodes& nodes) {
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) propagate(**node);
}

void Backpropagation::join_slices_of(const Node& node) {
  for (const Value& result : slices_.empty() ? Values{} : node.results()) {
    auto slices = slices_.extract(result);
    if (slices.empty()) continue;
    for (const Value& share : std::move(slices.mapped()).joined()) {
      const SourceScope scope(share.node());
      add(result, share);
    }
  }
}

void Backpropagation::propagate(const Node& node) {
  join_slices_of(node);
  Backward b{Trace::extended(node), {}, {}};
  b.gradients.resize(b.node.types.size());
  for (const Value& result : node.results()) {
    if (gradients_.contains(result)) b.gradients[result.index()] = gradients_.at(result);
  }
  for (const Value& input : b.node.inputs) b.wanted.push_back(varies(input));
  if (std::ranges::count(b.wanted, true) == 0 ||
      std::ranges::none_of(b.gradients, &Value::operator bool)) {
    return;
  }

  const SourceScope scope(backward_source(node.source));
  if (node.op->grad == nullptr && node.op->expand != nullptr) return propagate_through_expansion(b);
  if (node.is(ops::kItem)) {
    const Value& list = node.inputs[0];
    const Value total = gradients_.contains(list) ? gradients_.at(list) : zero_gradient(list);
    gradients_[list] = ops::add_to_item(total, node.arguments[0], b.dy());
    return;
  }
  const Values shares = with_context([&] { return describe(node.op->name, node.source); },
                                     [&] { return shares_of(b); });
  for (std::size_t i = 0; i < shares.size(); ++i) {
    if (!b.wanted[i] || !shares[i]) continue;
    add(b.input(i), node.op->scalar ? ops::sum_to(shares[i], b.input(i).sizes()) : shares[i]);
  }
}

Values Backpropagation::shares_of(const Backward& b) {
  const Node& node = b.node;
  if (!node.bodies.empty()) return node.is(ops::kIf) ? grad_of_branch(b) : grad_of_loop(b);
  if (node.is(ops::kHostCall)) return unknown_shares(node);
  if (node.op->grad == nullptr) fail("it has no gradient");
  if (node.is(ops::kLayerNorm) && b.wanted[0] && gradients_.contains(b.input(0)) &&
      gradients_.at(b.input(0)).type() == b.input(0).type()) {  // As past a residual connection.
    return ops::grad_of_layer_norm(b, gradients_.extract(b.input(0)).mapped());
  }
  const bool moves = is_one_step_ && node.is(ops::kSlice) && !node.arguments[0].is_constant();
  if (SliceShares::takes(node) && !moves) {
    slices_[b.input(0)].add(node, b.dy());
    return {};
  }
  const Value real = on_floats(node);
  return (moves ? sparse_grad_of_slice : node.op->grad)({real.node(), b.gradients, b.wanted});
}

Values Backpropagation::unknown_shares(const Node& call) {
  Values shares;
  for (const Value& input : call.inputs)
    unknown_.insert(shares.emplace_back(parameter(call.attributes.text("name"), input.type())));
  return shares;
}

/// The compiler expands the node again, and then finds that the two expansions are equal.
void Backpropagation::propagate_through_expansion(const Backward& backward) {
  const std::uint64_t first = Node::next_serial();
  const Values results = [&] {
    const SourceScope forward(backward.node.source);
    return backward.node.op->expand(backward.node);
  }();
  const Nodes nodes = made_since(first, results);
  find_varying(nodes);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (backward.gradients[i]) add(results[i], backward.gradients[i]);
  }
  run(nodes);
}

Values grad(const Value& y, const Values& xs, const Value& seed) {
  const Value dy = ops::written("grad", {y, seed}, [&] {
    for (const Value& x : xs) {
      if (!is_float(x.dtype()))
        fail("there is none with respect to {}, which is not a float", x.type());
    }
    if (!is_float(y.dtype()) || (y.rank() != 0 && !seed))
      fail("it takes a float of rank 0, not {}", y.type());
    if (!seed) return ops::scalar(y.dtype(), 1);
    if (seed.dtype() != y.dtype()) fail("the seed must be {}, not {}", y.dtype(), seed.dtype());
    return ops::bare(broadcast_to(seed, y.type().axes));
  });
  if (std::ranges::any_of(xs, [](const Value& x) { return x.node().is_constant; }))
    lift_out_of_bodies(xs, y);

  Backpropagation back({y}, xs);
  back.add(y, dy);
  back.run();
  Values gradients;
  for (const Value& x : xs)
    gradients.push_back(ops::named_like(cast(back.gradient(x), x.dtype()), x));
  return gradients;
}

}  // namespace spool

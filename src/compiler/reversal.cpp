#include "compiler/reversal.hpp"

#include <algorithm>
#include <utility>

#include "graph/trace.hpp"
#include "ops/control.hpp"
#include "ops/lists.hpp"

namespace spool {
namespace {

bool calls_host(const Node* node) { return node->is(ops::kHostCall) || has_effects(*node); }

/// Whether it is better kept than computed again.
bool is_costly(const Node& node) {
  return node.op->is_summed_in_f32 || node.is(ops::kCollect) || node.is(ops::kItem) ||
         node.is(ops::kHostCall) || !node.bodies.empty();
}

}  // namespace

bool can_leave(const Value& value, const Graph& body) {
  Symbols symbols;
  for (const Size& size : value.sizes()) symbols.add(size);
  const auto is_its = [&](const NamedValue& size) { return symbols.names.contains(size.name); };
  return !value.type().is_list && value.rank() < kMaxRank &&
         std::ranges::none_of(body.sizes, is_its);
}

Graph without_unneeded_sizes(const Graph& graph) { return Trace(graph).finish(graph); }

Reversal::Reversal(const Graph& body, std::size_t changing,
                   const std::function<Values()>& differentiate) {
  const Trace trace(body);
  Graph both = body;
  for (const Value& gradient : differentiate()) both.outputs.push_back({"", gradient});
  both = trace.finish(std::move(both));
  const auto gradients = both.outputs.begin() + std::ssize(body.outputs);
  forward = {both.inputs, {both.outputs.begin(), gradients}, {}, both.sizes};
  backward_ = {{}, {gradients, both.outputs.end()}, {}, both.sizes};
  std::erase_if(backward_.sizes, [](const NamedValue& size) { return size.name.empty(); });
  choose_saved(both, changing);
}

Values Reversal::operator()(Arguments arguments, const Values& kept) const {
  for (std::size_t i = 0; i < kept.size(); ++i) arguments[stand_ins_[i]] = kept[i];
  // Every node is made anew, or the trace would take it for one outside its body.
  const Graph copy =
      Rewriter().run(backward_, [&](const Node& old, const Rewriter& now) -> Replacement {
        if (old.is(kInput)) return arguments.at(old.result());
        if (old.is_constant) return {};
        Values inputs;
        for (const Value& input : old.inputs) inputs.push_back(now[input]);
        return remake(old, std::move(inputs)).node().results();
      });
  for (const auto& [symbol, value] : copy.sizes) Trace::settles(Size::symbol(symbol), value);
  Values gradients;
  for (const NamedValue& output : copy.outputs) gradients.push_back(output.value);
  return gradients;
}

std::optional<std::size_t> Reversal::saved_as(std::size_t gradient) const {
  const auto found = std::ranges::find(stand_ins_, backward_.outputs[gradient].value);
  if (found == stand_ins_.end()) return std::nullopt;
  return found - stand_ins_.begin();
}

void Reversal::choose_saved(const Graph& both, std::size_t changing) {
  Arguments stand_ins;
  Values candidates;
  // Arithmetic that is all that reads a costly value is kept in its place. It can then be the
  // product's epilogue, and is not done again.
  const auto succeeds = [&, readers = Readers(both)](const Node& node) {
    return node.op->scalar && std::ranges::any_of(node.inputs, [&](const Value& x) {
             return stand_ins.contains(x) && !x.node().is(kInput) && readers.is_sole(x) &&
                    x.type() == node.types[0];
           });
  };
  std::unordered_set<const Node*> late;  // What only the backward pass can compute.
  for (const Node* node : in_order(both)) {
    const auto input = std::ranges::find(both.inputs, node->result());
    const auto is_late = [&](const Value& value) { return late.contains(&value.node()); };
    if (node->is(kInput) ? input == both.inputs.end()
                         : std::ranges::any_of(node->inputs, is_late)) {
      late.insert(node);
    } else if (node->is(kInput) ? std::cmp_less(input - both.inputs.begin(), changing)
                                : (is_costly(*node) || succeeds(*node)) && !node->is_constant) {
      for (const Value& value : node->results()) {
        if (node->is(kInput) || can_leave(value, both))
          stand_ins[candidates.emplace_back(value)] = parameter("", value.type());
      }
    }
  }
  backward_ = without_unneeded_sizes(replace(backward_, stand_ins));
  if (std::ranges::any_of(in_order(backward_), calls_host))
    fail(
        "its gradient needs a result of a host_call in its body, which must then have a known "
        "size");
  const Readers readers(backward_);
  for (const Value& value : candidates) {
    if (readers.of(stand_ins[value]).empty()) continue;
    if (value.type().is_list)
      fail("its gradient needs a list that it carries, as it was in each iteration");
    saved.push_back(value);
    stand_ins_.push_back(stand_ins[value]);
  }
}

Values grad_of_branch(const Backward& b) {
  const Node& node = b.node;
  Reversal::Arguments arguments;
  Values seeds(node.types.size());
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    if (!b.gradients[i]) continue;
    arguments[seeds[i] = parameter("", b.gradients[i].type())] = b.gradients[i];
  }
  Values wanted;  // Each once, though both branches may read it.
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (b.wanted[i] && std::ranges::count(wanted, b.input(i)) == 0) wanted.push_back(b.input(i));
  }

  std::vector<Reversal> sides;
  auto read = node.inputs.begin();
  for (const Graph& body : node.bodies) {
    Reversal::Arguments inside;
    Values xs;
    for (const Value& input : body.inputs) {
      arguments[input] = *read++;
      if (std::ranges::count(wanted, arguments[input]) > 0) xs.push_back(input);
    }
    sides.emplace_back(body, 0, [&] {
      Values ys;
      for (const NamedValue& output : body.outputs) ys.push_back(output.value);
      Backpropagation back(ys, xs);
      for (std::size_t i = 0; i < ys.size(); ++i) {
        if (seeds[i] && back.varies(ys[i])) back.add(ys[i], with_sizes_of(seeds[i], ys[i]));
      }
      back.run();
      for (const Value& x : xs) inside[arguments[x]] = plus(inside[arguments[x]], back.gradient(x));
      Values gradients;
      for (const Value& x : wanted) {
        const Value unread = parameter("", x.type());
        arguments[unread] = x;
        gradients.push_back(inside[x] ? inside[x] : zero_gradient(unread));
      }
      return gradients;
    });
  }

  Types types = node.types;
  std::vector<Graph> bodies{sides[0].forward, sides[1].forward};
  for (const std::size_t side : {0U, 1U}) {
    for (const Value& value : sides[side].saved) {
      types.push_back(value.type());
      bodies[side].outputs.push_back({"", value});
      bodies[1 - side].outputs.push_back({"", zeros_like(value)});
    }
  }
  for (Graph& body : bodies) body = without_unneeded_sizes(body);
  const Values longer = make_typed(ops::kIf, node.inputs, node.arguments, types, bodies);
  Trace::extend(node, longer[0].node());

  const auto first = longer.begin() + std::ssize(node.types);
  const auto second = first + std::ssize(sides[0].saved);
  const Values gradients = ops::branch(
      node.arguments[0],
      [&] {
        return sides[0](arguments, {first, second});
      },
      [&] {
        return sides[1](arguments, {second, longer.end()});
      });
  Values shares(node.inputs.size());
  for (std::size_t i = 0; i < wanted.size(); ++i)
    shares.begin()[std::ranges::find(node.inputs, wanted[i]) - node.inputs.begin()] = gradients[i];
  return shares;
}

}  // namespace spool

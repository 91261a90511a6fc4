#include "compiler/in_place.hpp"

#include <spool/ops.hpp>

#include <algorithm>
#include <unordered_set>

#include "compiler/caches.hpp"
#include "compiler/passes.hpp"
#include "core/size.hpp"
#include "graph/trace.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"
#include "tape/in_place.hpp"

namespace spool {
namespace {

/// A cache that is full gets room for half as much again, and this many positions more.
constexpr std::int64_t kLeastSpare = 32;

/// Its input. Being an instruction of another kind, it ends a run of launches.
const Op kEndOfRun{.name = "end_of_run",
                   .infer = [](const Infer& op) { return Types{op[0]}; },
                   .instruction = tape::Opcode::kMove};

/// Gives a view a tensor of its own.
const Op kStored{.name = "stored", .primitive = &primitives::kCopy};

Type resized(Type type, std::size_t axis, const Size& size) {
  type.axes[axis].size = size;
  return type;
}

Value required(Value x, const std::vector<Requirement>& requirements) {
  for (const Requirement& requirement : requirements) x = ops::require(x, requirement);
  return x;
}

/// `roomy`, with the cache's new elements after the first `past` positions.
Value append(const Cache& cache, const Value& roomy, const Size& past, const Rewriter& now) {
  const auto axis = static_cast<std::int64_t>(cache.axis);
  const Value appended = now[cache.appended];
  if (!cache.rows)
    return ops::put(roomy, ops::indices_up_to(appended.size(axis)) + past, appended, axis);

  const Sizes sizes = roomy.sizes();
  const Size lanes = product(std::span(sizes).first(cache.axis));
  const Size length = cache.longer.size(axis);
  const Value rows = ops::checked_indices(now[cache.rows], lanes * length);
  const Value lane = ops::div_truncating(rows, to_value(length));
  // The call fails unless the rows are the new ones.
  const Value guard = ops::zeros_if_in_range(rows - lane * length - past, length - past, false);
  const Value table = ops::require(
      reshape(roomy, {lanes * roomy.size(axis), appended.size(-1)}),
      {lanes * (length - past), cache.rows.type().count(), "the cache must only be appended to"});
  const Value places = rows + lane * (roomy.size(axis) - length) + guard;
  return reshape(ops::put(table, places, appended, 0), sizes);
}

/// Rewrites a graph to keep its caches in tensors with room.
class Roomier {
 public:
  Roomier(const Graph& graph, std::vector<Cache> caches)
      : graph_(graph), caches_(std::move(caches)) {
    for (const Cache& cache : caches_) {
      const Value& plain = graph.inputs[cache.input];
      const Size& past = plain.type().axes[cache.axis].size;
      const std::string room = "room for " + to_string(past);
      inputs_.push_back(input(plain.name(), resized(plain.type(), cache.axis, Size::symbol(room))));
      if (std::ranges::count(lengths_, room, &Value::name) == 0)
        lengths_.push_back(input(room, Type::with_sizes(DType::kBool, {past, 0})));
    }
  }

  NamedGraph form(std::string name) {
    NamedGraph form{std::move(name), Rewriter().run(graph_, std::bind_front(&Roomier::rule, this))};
    for (std::size_t i = 0; i < caches_.size(); ++i)
      form.graph.inputs[caches_[i].input] = inputs_[i];
    std::ranges::copy(lengths_, std::back_inserter(form.graph.inputs));

    Sizes lengths;
    form.original.outputs = graph_.outputs;
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      const auto grown = grown_.find(graph_.outputs[i].value);
      if (grown == grown_.end()) continue;
      const auto& [roomy, axis] = grown->second;
      const Size& length = grown->first.type().axes[axis].size;
      const std::string room = "room for " + to_string(length);
      form.graph.outputs[i].value = roomy;
      form.original.outputs[i].value =
          parameter("", resized(roomy.type(), axis, Size::symbol(room)));
      if (std::ranges::count(lengths, length) > 0) continue;
      lengths.push_back(length);
      const Value nothing = broadcast_to(ops::scalar(DType::kBool, 0), {length, 0});
      form.graph.outputs.push_back({room, make(kEndOfRun, {nothing})});
    }
    return form;
  }

 private:
  struct Grown {
    Value roomy;
    std::size_t axis;
  };

  Replacement rule(const Node& old, const Rewriter& now) {
    if (old.op->primitive == &primitives::kAttention) return attend(old, now);
    if (!old.is(ops::kConcat) && !old.is(ops::kReshape)) return {};
    const auto cache = std::ranges::find(caches_, old.result(), &Cache::longer);
    if (cache == caches_.end()) return {};

    const auto axis = static_cast<std::int64_t>(cache->axis);
    const Value& given = inputs_[static_cast<std::size_t>(cache - caches_.begin())];
    const Size& room = given.size(axis);
    const Size& length = cache->longer.size(axis);
    const Size new_room = max(room, is_less(room, length) * (length + length / 2 + kLeastSpare));
    const Value checked = reshape(required(given, cache->requirements),
                                  resized(cache->longer.type(), cache->axis, room).sizes());
    const Value roomy = append(*cache, ops::filled_up(checked, axis, new_room),
                               graph_.inputs[cache->input].size(axis), now);
    grown_[cache->longer] = {roomy, cache->axis};
    return ops::narrow(roomy, axis, 0, length);
  }

  /// Over the whole room, if both the keys and the values are caches.
  Value attend(const Node& old, const Rewriter& now) const {
    constexpr std::size_t kPositions = 1;
    if (old.inputs.size() > 4) return {};
    Values inputs{now[old.inputs[0]]};
    for (const std::size_t operand : {1, 2}) {
      const auto [whole, order, requirements] = as_prefix(old.inputs[operand], kPositions);
      const auto grown = grown_.find(whole);
      if (grown == grown_.end() || std::cmp_not_equal(grown->second.axis, order[kPositions]))
        return {};
      inputs.push_back(required(transpose(grown->second.roomy, order), requirements));
    }
    const Size& keys = old.inputs[1].size(kPositions);
    Value bias = old.inputs.size() == 4 ? now[old.inputs[3]] : ops::scalar(inputs[0].dtype(), 0);
    if (bias.rank() > 0 && bias.size(-1) != 1) {
      const Sizes sizes = resized(bias.type(), bias.rank() - 1, keys).sizes();
      bias = ops::filled_up(broadcast_to(bias, sizes), -1, inputs[1].size(kPositions));
    }
    inputs.push_back(bias);
    inputs.push_back(to_value(keys, DType::kI32));
    const std::string message = "there must be keys, and a value for each";
    inputs[2] = required(
        inputs[2], {{min(keys, 1), 1, message}, {old.inputs[2].size(kPositions), keys, message}});
    return make(*old.op, inputs, old.attributes);
  }

  const Graph& graph_;
  std::vector<Cache> caches_;
  Values inputs_;   ///< For each cache.
  Values lengths_;  ///< The further inputs.
  std::unordered_map<Value, Grown> grown_;
};

/// Has every launch that depends on a length, and on no cache's elements, run before the rest.
/// Sizes count as lengths unless the appended elements have them.
Graph lengths_first(const Graph& graph, const std::vector<Cache>& caches) {
  Symbols steady;
  std::unordered_set<const Node*> late;
  for (const Cache& cache : caches) {
    for (const Size& size : cache.appended.sizes()) steady.add(size);
    late.insert(&graph.inputs[cache.input].node());
  }
  const auto varies = [&](const Sizes& sizes) {
    Symbols symbols;
    for (const Size& size : sizes) symbols.add(size);
    return !std::ranges::includes(steady.names, symbols.names);
  };

  std::unordered_set<const Node*> varying_views;
  const auto is_late = [&](const Value& value) { return late.contains(&value.node()); };
  const auto is_varying = [&](const Value& value) {
    return varying_views.contains(&value.node()) || varies(value.sizes());
  };
  std::unordered_map<Value, Value> stored;
  std::vector<NamedValue> first;
  std::vector<NamedValue> ends;
  Graph result = Rewriter().run(graph, [&](const Node& old, const Rewriter& now) -> Replacement {
    if (std::ranges::any_of(old.inputs, is_late)) late.insert(&old);
    const bool is_early = !late.contains(&old);
    const bool depends = varies(old.arguments) || std::ranges::any_of(old.inputs, is_varying);
    if (old.op->view != nullptr && depends) varying_views.insert(&old);
    if (old.is(kEndOfRun)) ends.push_back({"", old.result()});
    if (old.op->primitive == nullptr || !depends) return {};
    if (is_early) {
      first.push_back({"", old.result()});
      return {};
    }
    // A window of a steady size that moves with the length, as on a table of positions.
    Values inputs;
    for (const Value& input : old.inputs) {
      const bool moves = !is_late(input) && is_varying(input) && !varies(input.sizes());
      if (moves && stored.emplace(input, make(kStored, {input})).second)
        first.push_back({"", stored.at(input)});
      inputs.push_back(moves ? stored.at(input) : now[input]);
    }
    return remake(old, inputs).node().results();
  });
  for (const auto* values : {&first, &ends})
    std::ranges::copy(*values, std::back_inserter(result.sizes));
  return result;
}

}  // namespace

std::optional<NamedGraph> in_place_form(const NamedGraph& function) {
  const Graph& graph = function.graph;
  if (!graph.assignments.empty() || has_effects(graph)) return std::nullopt;
  const std::vector<Cache> caches = find_caches(graph);
  if (caches.empty()) return std::nullopt;

  NamedGraph form;
  try {
    form = Roomier(graph, caches).form(tape::in_place_name(function.name));
  } catch (const Error&) {  // It has a requirement that no call could meet.
    return std::nullopt;
  }
  for (const auto pass :
       {passes::expand, passes::simplify, passes::lower_elementwise, passes::fuse_maps})
    form.graph = pass(form.graph);
  form.graph = lengths_first(form.graph, caches);
  return form;
}

}  // namespace spool

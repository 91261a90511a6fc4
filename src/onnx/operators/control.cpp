#include "ops/control.hpp"

#include "graph/trace.hpp"
#include "onnx/operators/families.hpp"
#include "onnx/scope.hpp"
#include "ops/elementwise.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace {

Values inputs_from(const Call& c, std::size_t first, std::size_t count) {
  Values inputs;
  while (inputs.size() < count) inputs.push_back(c[first + inputs.size()]);
  return inputs;
}

Replacement convert_if(Call& c) {
  const auto branch = [&c](std::string_view name) {
    return [&c, graph = c.get<Subgraph>(name)] { return c.scope().run_inner(*graph, {}); };
  };
  const Size condition = c.size(0);
  try {
    return ops::branch(condition, branch("then_branch"), branch("else_branch"));
  } catch (const ops::RanksDiffer& error) {
    c.scope().context.problems.need(
        condition, fmt::format("{}, so the condition must be known when compiling", error.what()));
  }
}

Replacement convert_loop(Call& c) {
  const Subgraph graph = c.get<Subgraph>("body");
  const Size most = c.has_input(0) ? c.size(0) : Trace::kEndless;
  const Values initial = inputs_from(c, 2, std::max<std::size_t>(c.input_count(), 2) - 2);
  const Value yes = ops::scalar(DType::kBool, 1);
  const auto is_true = [&](const Value& value) {
    return c.scope().context.known.find(value) == Sizes{1};
  };
  // Gives the condition, and then the rest. While the loop runs, its condition is true.
  const auto step = [&](const Value& iteration, Values carried) {
    carried.insert(carried.begin(), {iteration, yes});
    for (std::size_t i = 0; i < std::min<std::size_t>(2, graph->inputs.size()); ++i) {
      if (const Type* declared = std::get_if<Type>(&graph->inputs[i].type))
        carried[i] = ops::with_rank(carried[i], declared->rank());
    }
    Values results = c.scope().run_inner(*graph, carried);
    if (results.empty()) fail("its body gives no condition");
    results[0] = reshape(results[0], {});
    return results;
  };

  // A loop that only counts knows its length beforehand, and never reads anything back.
  std::set<const GraphProto*>& conditional = c.scope().context.conditional_loops;
  if (c.has_input(0) && (!c.has_input(1) || is_true(c[1])) && !conditional.contains(graph.get())) {
    struct MayStop {
    };  // Before the loop is made: with a value to keep, it would run though unread.
    try {
      return ops::iterate(most, initial, [&](const Value& iteration, const Values& carried) {
        const Values next = step(iteration, carried);
        if (!is_true(next[0])) throw MayStop{};
        return Values(next.begin() + 1, next.end());
      });
    } catch (const MayStop&) {
      conditional.insert(graph.get());
    }
  }
  Values first = initial;
  first.insert(first.begin(), c.has_input(1) ? reshape(c[1], {}) : yes);
  const Values results =
      ops::iterate_while(most, first, [&](const Value& iteration, const Values& carried) {
        return step(iteration, {carried.begin() + 1, carried.end()});
      });
  return Values(results.begin() + 1, results.end());
}

/// An attribute with a number for each scanned input or output, all zeros by default.
Ints for_each_scanned(Call& c, std::string_view name, std::size_t count) {
  Ints values = c.find<Ints>(name).value_or(Ints(count, 0));
  if (values.size() != count) fail("it needs {} {}, not {}", count, name, values.size());
  return values;
}

/// Runs the graph on the states and on each step of the sequences, along their axes.
Values scan_steps(Call& c, const GraphProto& graph, const Values& states, Values sequences,
                  const Ints& axes, const Ints& backward) {
  const Size steps = sequences[0].size(axes[0]);
  for (std::size_t i = 0; i < sequences.size(); ++i) {
    sequences[i] = ops::require(
        sequences[i], {sequences[i].size(axes[i]), steps, "the scanned inputs differ in length"});
  }
  return ops::iterate(steps, states, [&](const Value& iteration, Values arguments) {
    for (std::size_t i = 0; i < sequences.size(); ++i)
      arguments.push_back(
          take(sequences[i], backward[i] != 0 ? -1 - iteration : iteration, axes[i]));
    return c.scope().run_inner(graph, arguments);
  });
}

/// In opset 8 everything has a batch axis first, and each example has a length of its own.
Values scan_batch(Call& c, const GraphProto& graph, const Values& states, const Values& sequences) {
  const Ints backward = for_each_scanned(c, "directions", sequences.size());
  const Size longest = sequences[0].size(1);
  return ops::iterate(sequences[0].size(0), {}, [&](const Value& example, const Values&) {
    const Size length = c.has_input(0) ? c.size_of(take(c[0], example, 0)) : longest;
    Values own_states;
    Values own_sequences;
    for (const Value& state : states) own_states.push_back(take(state, example, 0));
    for (const Value& sequence : sequences)
      own_sequences.push_back(ops::narrow(take(sequence, example, 0), 0, 0, length));
    Values results =
        scan_steps(c, graph, own_states, own_sequences, Ints(sequences.size(), 0), backward);
    for (Value& result : std::span(results).subspan(states.size())) {
      Sizes after(result.rank(), 0);
      after[0] = longest - result.size(0);
      result = pad(result, Sizes(result.rank(), 0), after);
    }
    return results;
  });
}

Replacement convert_scan(Call& c) {
  const Subgraph graph = c.get<Subgraph>("body");
  const std::size_t first = c.opset < 9 ? 1 : 0;
  const auto scanned = static_cast<std::size_t>(c.get<std::int64_t>("num_scan_inputs"));
  if (scanned == 0 || scanned > c.input_count() || first + scanned > c.input_count())
    fail("it cannot scan {} of its {} inputs", static_cast<std::int64_t>(scanned), c.input_count());
  const Values states = inputs_from(c, first, c.input_count() - first - scanned);
  const Values sequences = inputs_from(c, first + states.size(), scanned);
  if (c.opset < 9) return scan_batch(c, *graph, states, sequences);

  Values results =
      scan_steps(c, *graph, states, sequences, for_each_scanned(c, "scan_input_axes", scanned),
                 for_each_scanned(c, "scan_input_directions", scanned));
  const std::span<Value> outputs = std::span(results).subspan(states.size());
  const Ints axes = for_each_scanned(c, "scan_output_axes", outputs.size());
  const Ints backward = for_each_scanned(c, "scan_output_directions", outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = ops::move_axis(backward[i] != 0 ? reverse(outputs[i], 0) : outputs[i], 0, axes[i]);
  return results;
}

constexpr Operator kControlOperators[] = {
    {"If", convert_if},
    {"Loop", convert_loop},
    {"Scan", convert_scan},
};

}  // namespace

const Family kControlFamily{"Control flow", kControlOperators};

}  // namespace spool::onnx

#include "ops/control.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <unordered_set>

#include "graph/trace.hpp"
#include "ops/elementwise.hpp"
#include "ops/lists.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace spool::ops {
namespace {

std::atomic<std::int64_t> random_calls = 0;

bool is_empty_list(const Value& value) {
  const Values* items = known_items(value);
  return items != nullptr && items->empty();
}

/// Whether one register could hold either.
bool same_kind(const Type& a, const Type& b) {
  return a.dtype == b.dtype && a.rank() == b.rank() && a.is_list == b.is_list;
}

/// The type with nothing in it that only `trace` knows.
Type seen_from_outside(Type type, const Trace& trace) {
  for (Axis& axis : type.axes) axis = {trace.owns(axis.size) ? ragged() : axis.size};
  return type;
}

/// The type that covers both.
Type either(Type a, const Type& b) {
  for (std::size_t axis = 0; axis < a.rank(); ++axis) {
    if (a.axes[axis].size != b.axes[axis].size) a.axes[axis].size = ragged();
  }
  return a;
}

/// Gives a tensor a new symbol for each ragged size. `made` gets them.
Type with_symbols(Type type, Sizes& made) {
  for (Axis& axis : type.axes) {
    if (axis.size == ragged() && !type.is_list) axis.size = made.emplace_back(Trace::new_symbol());
  }
  return type;
}

/// The loop's results, once it no longer computes a constant table in each iteration that reads a
/// slice.
Values with_tables_outside(const Node& loop) {
  std::unordered_set<Value> tables;
  for (const Node* node : in_order_throughout(loop.bodies[0])) {
    if (node->is(kGather) && !node->inputs[0].node().is_literal()) tables.insert(node->inputs[0]);
  }
  return lift(loop, [&](const Value& constant) { return tables.contains(constant); });
}

Values make_control(const Op& op, Values inputs, const Size& argument, Types types,
                    std::vector<Graph> bodies, Attributes attributes = {}) {
  std::vector<Sizes> symbols(types.size());
  for (std::size_t i = 0; i < types.size(); ++i) types[i] = with_symbols(types[i], symbols[i]);
  Values results = make_typed(op, std::move(inputs), {argument}, types, std::move(bodies),
                              std::move(attributes));
  if (&op != &kIf) results = with_tables_outside(results[0].node());
  if (!results.empty() && has_effects(results[0].node())) Trace::add_effect(results[0]);
  for (std::size_t i = 0; i < results.size(); ++i) {
    for (const Size& symbol : symbols[i]) Trace::settles(symbol, results[i]);
  }
  return results;
}

struct Branch {
  Branch(const std::function<Values()>& build, Values& captured) {
    const Trace trace;
    Values results = build();
    for (Value& result : results) {
      if (is_empty_list(result)) result = empty_list(result.type());  // Or it might be captured.
      types.push_back(seen_from_outside(result.type(), trace));
    }
    body = trace.finish_body({}, results, captured);
  }

  bool gives_empty_list(std::size_t result) const {
    return is_empty_list(body.outputs[result].value);
  }

  /// An empty list takes the type that the other branch gives.
  void adopt(std::size_t result, const Type& other) {
    if (gives_empty_list(result) && other.is_list)
      body.outputs[result].value = empty_list(types[result] = other);
  }

  Graph body;
  Types types;
};

/// Finds the types that hold from one iteration to the next, by building the body until they do.
class Loop {
 public:
  Loop(Values initial, const LoopBody& build)
      : carried_(initial.size()), inputs_(std::move(initial)) {
    inputs_.push_back(to_value(0));  // The iteration's number is carried too.
    for (const Value& value : inputs_) types_.push_back(value.type());
    // The first iteration is often a special case, which the body guards by its number. So that
    // says what grows. It may leave a list empty, and then any iteration must say what it holds.
    if (!learn_from(build, inputs_.back())) learn_from(build, parameter("", types_.back()));
    while (!settle(build)) continue;
  }

  Values finish(const Op& op, const Size& count) && {
    inputs_.insert(inputs_.end(), captured_.begin(), captured_.end());
    const Values last = make_control(op, inputs_, count, types_, {body_},
                                     {{"counter", static_cast<std::int64_t>(carried_)}});
    Values results(last.begin(), last.begin() + static_cast<std::ptrdiff_t>(carried_));
    for (const Value& list : std::span(last).subspan(carried_ + 1))
      results.push_back(collect(list, &op == &kRepeat ? max(count, 0) : ragged()));
    return results;
  }

 private:
  Values call(const LoopBody& build, Values carried) const {
    const Value iteration = carried[carried_];
    carried.resize(carried_);
    Trace::set_iteration(iteration);
    Values results = build(iteration, carried);
    if (results.size() < carried_)
      fail("its body gives {} values, and it carries {}", results.size(), carried_);
    results.insert(results.begin() + static_cast<std::ptrdiff_t>(carried_), iteration + 1);
    return results;
  }

  Values parameters(const Types& types) const {
    Values all;
    Sizes symbols;
    for (const Type& type : types) all.push_back(parameter("", with_symbols(type, symbols)));
    return all;
  }

  /// Builds the body on the first values, only to widen the types. A list that starts empty takes
  /// the type of what is put into it. Returns whether all have one.
  bool learn_from(const LoopBody& build, const Value& iteration) {
    const Trace trace;
    Values first = inputs_;
    first.back() = iteration;
    Values next = call(build, first);
    bool is_complete = true;
    for (std::size_t i = 0; i < carried_; ++i) {
      if (!is_empty_list(inputs_[i]) || !next[i].type().is_list) continue;
      is_complete = is_complete && !is_empty_list(next[i]);
      types_[i] = seen_from_outside(next[i].type(), trace);
    }
    widen(next, trace);
    return is_complete;
  }

  /// Builds the body. Returns false if it had to widen the types that it started from.
  bool settle(const LoopBody& build) {
    Values lists;
    {
      const Trace trace;
      Values given = parameters(types_);
      Values next = call(build, given);
      if (widen(next, trace)) return false;
      for (Value& value : std::span(next).subspan(carried_ + 1)) {
        const Rows rows(value, seen_from_outside(value.type(), trace));
        lists.push_back(rows.initial);
        types_.push_back(given.emplace_back(rows.before).type());
        value = rows.after;
      }
      body_ = trace.finish_body(given, next, captured_);
    }
    for (std::size_t i = 0; i < carried_; ++i) {
      if (is_empty_list(inputs_[i])) inputs_[i] = empty_list(types_[i]);
    }
    inputs_.insert(inputs_.end(), lists.begin(), lists.end());
    return true;
  }

  bool widen(const Values& next, const Trace& trace) {
    const Types before = types_;
    for (std::size_t i = 0; i < carried_; ++i) {
      if (!same_kind(types_[i], next[i].type()))
        fail("carried value {} changes from {} to {}", i, types_[i], next[i].type());
      types_[i] = either(types_[i], seen_from_outside(next[i].type(), trace));
    }
    return types_ != before;
  }

  std::size_t carried_;
  Values inputs_;
  Types types_;
  Values captured_;
  Graph body_;
};

}  // namespace

const Op kIf{"if"};
const Op kRepeat{"repeat"};
const Op kWhile{"while"};
const Op kHostCall{"host_call"};

Value next_random_counter() {
  // 2^64 over the golden ratio. It is odd, so multiplying by it loses nothing.
  constexpr std::int64_t kSpread = -0x61c8'8646'80b5'83eb;
  const auto [use, iterations] = Trace::next_use();
  Value counter = global(kRandomCalls, Tensor::scalar(std::int64_t{0})) * kSpread;
  for (const Value& iteration : iterations) counter = (counter + iteration) * kSpread;
  return (bitwise_xor(counter, right_shift(counter, 29)) + use) * kSpread;
}

Graph counting_random_calls(Graph function) {
  std::erase_if(function.assignments, [](const NamedValue& to) { return to.name == kRandomCalls; });
  const Nodes nodes = in_order(function);
  const auto calls = std::ranges::find_if(
      nodes, [](const Node* node) { return node->is(kGlobal) && node->names[0] == kRandomCalls; });
  if (calls != nodes.end()) function.assignments.push_back({kRandomCalls, (*calls)->result() + 1});
  return function;
}

std::int64_t first_random_call(std::uint64_t seed) {
  return static_cast<std::int64_t>(std::rotl(seed, 32));
}

std::int64_t next_random_call() { return random_calls++; }

void seed_random_calls(std::uint64_t seed) { random_calls = first_random_call(seed); }

Values branch(const Size& condition, const std::function<Values()>& then,
              const std::function<Values()>& otherwise) {
  if (surely_differ(condition, 0)) return then();
  if (condition == 0) return otherwise();
  Values captured;
  Branch first(then, captured);
  Branch second(otherwise, captured);
  if (first.types.size() != second.types.size())
    fail("one branch gives {} values, and the other {}", first.types.size(), second.types.size());

  Types types;
  for (std::size_t i = 0; i < first.types.size(); ++i) {
    first.adopt(i, second.types[i]);
    second.adopt(i, first.types[i]);
    const Type& a = first.types[i];
    const Type& b = second.types[i];
    if (!same_kind(a, b)) {
      const std::string why = fmt::format("one branch gives {}, and the other {}", a, b);
      if (a.dtype == b.dtype && a.is_list == b.is_list) throw RanksDiffer(why);
      throw Error(why);
    }
    types.push_back(either(a, b));
  }
  Values results = make_control(kIf, captured, condition, types, {first.body, second.body});
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (first.gives_empty_list(i) && second.gives_empty_list(i)) results[i] = empty_list(types[i]);
  }
  return results;
}

Values iterate(const Size& count, const Values& initial, const LoopBody& body) {
  return Loop(initial, body).finish(kRepeat, count);
}

Values iterate_while(const Size& most, const Values& initial, const LoopBody& body) {
  if (initial.empty() || initial[0].type() != Type{DType::kBool, {}})
    fail("the condition of a loop must be bool[]");
  return Loop(initial, body).finish(kWhile, most);
}

Rows::Rows(const Value& value, const Type& row) {
  Type list{row.dtype, row.axes, true};
  list.axes.insert(list.axes.begin(), {ragged()});
  Sizes none = list.sizes();
  std::ranges::replace(none, ragged(), 0);
  initial = list_of({full(Type::with_sizes(row.dtype, none), 0)});
  before = parameter("", list);
  after = append(before, expand_dims(value, 0));
}

Value with_first_sizes(Value x, const Sizes& sizes, const std::string& why) {
  if (x.sizes() == sizes) return x;
  const std::string message =
      fmt::format("{}, and {} becomes {}", why, Type::with_sizes(x.dtype(), sizes), x.type());
  for (std::size_t axis = 0; axis < sizes.size(); ++axis)
    x = require(x, {x.sizes()[axis], sizes[axis], message});
  return reshape(x, sizes);
}

Values lift(const Node& node, const std::function<bool(const Value&)>& chosen) {
  Values inputs;
  std::vector<Graph> bodies;
  auto read = node.inputs.begin();
  for (const Graph& old : node.bodies) {
    inputs.insert(inputs.end(), read, read + std::ssize(old.inputs));
    read += std::ssize(old.inputs);
    Graph body = rewrite(old, [&](const Node& inner) -> Replacement {
      return inner.bodies.empty() ? Values{} : lift(inner, chosen);
    });
    std::unordered_map<Value, Value> inside;
    for (const Node* inner : in_order(body)) {
      for (const Value& value : inner->is_constant ? inner->results() : Values{}) {
        if (!chosen(value)) continue;
        inputs.push_back(value);
        inside[value] = body.inputs.emplace_back(named_after(parameter("", value.type()), value));
      }
    }
    bodies.push_back(replace(std::move(body), std::move(inside)));
  }
  if (inputs.size() == node.inputs.size()) return node.results();
  const SourceScope scope(node.source);
  return make_typed(*node.op, inputs, node.arguments, node.types, bodies, node.attributes);
}

}  // namespace spool::ops

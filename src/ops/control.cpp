#include "ops/control.hpp"

#include <algorithm>

#include "graph/trace.hpp"
#include "ops/elementwise.hpp"
#include "ops/lists.hpp"

namespace spool::ops {
namespace {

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

Values make_control(const Op& op, Values inputs, const Size& argument, Types types,
                    std::vector<Graph> bodies) {
  std::vector<Sizes> symbols(types.size());
  for (std::size_t i = 0; i < types.size(); ++i) types[i] = with_symbols(types[i], symbols[i]);
  Values results = make_typed(op, std::move(inputs), {argument}, types, std::move(bodies));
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
    const Values last = make_control(op, inputs_, count, types_, {body_});
    Values results(last.begin(), last.begin() + static_cast<std::ptrdiff_t>(carried_));
    for (const Value& list : std::span(last).subspan(carried_ + 1)) {
      Sizes sizes = list.sizes();
      if (&op == &kRepeat) sizes[0] = max(count, 0);
      results.push_back(join(list, 0, false, sizes));
    }
    return results;
  }

 private:
  Values call(const LoopBody& build, Values carried) const {
    const Value iteration = carried[carried_];
    carried.resize(carried_);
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
    Types collected;
    {
      const Trace trace;
      Values given = parameters(types_);
      Values next = call(build, given);
      if (widen(next, trace)) return false;
      for (Value& value : std::span(next).subspan(carried_ + 1)) {
        const Value row = expand_dims(value, {0});
        Type& type = collected.emplace_back(seen_from_outside(row.type(), trace));
        type.axes[0].size = ragged();
        type.is_list = true;
        value = append(given.emplace_back(parameter("", type)), row);
      }
      body_ = trace.finish_body(given, next, captured_);
    }
    for (std::size_t i = 0; i < carried_; ++i) {
      if (is_empty_list(inputs_[i])) inputs_[i] = empty_list(types_[i]);
    }
    for (const Type& type : collected) {
      // Each list starts with a tensor of no rows, which is the result if no iteration runs.
      Sizes sizes = type.sizes();
      std::ranges::replace(sizes, ragged(), 0);
      inputs_.push_back(list_of({full(Type::with_sizes(type.dtype, sizes), 0)}));
      types_.push_back(type);
    }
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

Values cond(const Size& condition, const std::function<Values()>& then,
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

Values repeat(const Size& count, const Values& initial, const LoopBody& body) {
  return Loop(initial, body).finish(kRepeat, count);
}

Values repeat_while(const Size& most, const Values& initial, const LoopBody& body) {
  if (initial.empty() || initial[0].type() != Type{DType::kBool, {}})
    fail("the condition of a loop must be bool[]");
  return Loop(initial, body).finish(kWhile, most);
}

}  // namespace spool::ops

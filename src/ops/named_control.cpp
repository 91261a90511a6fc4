// The public branches and loops. Those of control.hpp work by position, and these add the names.
#include <spool/trace.hpp>

#include <algorithm>

#include "core/text.hpp"
#include "graph/trace.hpp"
#include "ops/control.hpp"
#include "ops/indexing.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

Values all_bare(Values values) {
  for (Value& value : values) value = ops::bare(value);
  return values;
}

Types types_of(const Values& values) {
  Types types;
  for (const Value& value : values) types.push_back(value.type());
  return types;
}

/// The first of `values`, one for each type, with its names.
Values named_as(const Values& values, const Types& types) {
  Values all;
  for (const Type& type : types)
    all.push_back(ops::named(values[all.size()], ops::names_of(type.axes)));
  return all;
}

/// The values, bare, with their axes in the order of `types`. Only their sizes may differ.
Values matched(const Values& values, const Types& types, std::string_view first,
               std::string_view second) {
  if (values.size() != types.size())
    fail("{} {} values, and {} {}", first, types.size(), second, values.size());
  Values all;
  for (const Value& value : values) {
    const Type& type = types[all.size()];
    if (value.dtype() != type.dtype ||
        !std::ranges::is_permutation(ops::names_of(value), ops::names_of(type.axes))) {
      fail("as value {}, {} {}, and {} {}; the element types and the axes must agree", all.size(),
           first, type, second, value.type());
    }
    all.push_back(ops::arranged(value, type.axes));
  }
  return all;
}

Values carried_on(const Values& next, const Types& types) {
  return matched(next, types, "it carries", "its body gives");
}

/// As a bool[].
Value as_condition(std::string_view operation, const Value& predicate) {
  return ops::written(operation, {predicate}, [&] {
    const Value one = ops::require(
        ops::bare(predicate), {predicate.type().count(), 1, "the condition must have one element"});
    return reshape(one.dtype() == DType::kBool ? one : not_equal(one, 0), {});
  });
}

/// The sequences of a scan.
class Sequences {
 public:
  Sequences(const Values& given, const ScanOptions& options) {
    if (given.empty() && !options.length) fail("it needs a sequence, or a length");
    length =
        options.length ? *options.length : given[0].size(ops::position(given[0], options.axis));
    if (surely_less(length, 0)) fail("the length cannot be {}", length);
    if (const auto* text = std::get_if<std::string>(&options.axis.held)) name = *text;
    for (const Value& sequence : given) {
      const std::int64_t axis = ops::position(sequence, options.axis);
      if (!each_.empty()) ops::expect_equal(given[0], each_[0].axis, sequence, axis);
      Names names = ops::names_of(sequence);
      if (name.empty()) name = names.begin()[axis];
      names.erase(names.begin() + axis);
      const Requirement fits{
          sequence.size(axis), length,
          fmt::format("{} must have one slice for each step", ops::mention(sequence, axis))};
      each_.push_back({ops::require(ops::bare(sequence), fits), axis, std::move(names)});
    }
  }

  Values slices(const Value& step) const {
    Values all;
    for (const auto& [value, axis, names] : each_)
      all.push_back(ops::named(take(value, step, axis), names));
    return all;
  }

  Size length;
  std::string name;  ///< Of the axis.

 private:
  struct Sequence {
    Value value;
    std::int64_t axis;
    Names others;
  };

  std::vector<Sequence> each_;
};

}  // namespace

Graph trace(const Values& inputs,
            const std::function<std::vector<NamedValue>(const Values&)>& body) {
  Graph graph{inputs, {}};
  const Trace trace(graph);
  graph.outputs = body(inputs);
  return ops::counting_random_calls(trace.finish(std::move(graph)));
}

Values cond(const Value& predicate, const std::function<Values()>& then,
            const std::function<Values()>& otherwise) {
  const Value holds = as_condition("cond", predicate);
  const Size condition = ops::written("cond", {}, [&] { return Trace::measure(holds); });
  Types types;
  // A node needs a result, even if its branches only call the host.
  const auto at_least_one = [](const Values& results) {
    return results.empty() ? Values{to_value(0)} : results;
  };
  const auto first = [&] {
    const Values results = then();
    types = ops::written("cond", {}, [&] { return types_of(results); });
    return at_least_one(all_bare(results));
  };
  const auto second = [&] {
    const Values results = otherwise();
    return at_least_one(ops::written(
        "cond", {}, [&] { return matched(results, types, "one branch gives", "the other"); }));
  };
  return named_as(ops::branch(condition, first, second), types);
}

Values while_loop(const std::function<Value(const Values&)>& condition,
                  const std::function<Values(const Values&)>& body, const Values& initial) {
  const Types types = ops::written("while_loop", {}, [&] { return types_of(initial); });
  const auto after_test = [&](Values carried) {
    carried.insert(carried.begin(),
                   as_condition("while_loop", condition(named_as(carried, types))));
    return carried;
  };
  const auto without_test = [&](const Values& all) {
    return named_as({all.begin() + 1, all.end()}, types);
  };
  const auto step = [&](const Value&, const Values& carried) {
    const Values next = body(without_test(carried));
    return after_test(ops::written("while_loop", {}, [&] { return carried_on(next, types); }));
  };
  return without_test(ops::iterate_while(Trace::kEndless, after_test(all_bare(initial)), step));
}

Scanned scan(const std::function<Scanned(const Values& carried, const Values& slices)>& body,
             const Values& initial, const Values& sequences, const ScanOptions& options) {
  const Types types = ops::written("scan", {}, [&] { return types_of(initial); });
  const Sequences steps = ops::written("scan", {sequences.begin(), sequences.end()},
                                       [&] { return Sequences(sequences, options); });
  Types rows;
  const auto step = [&](const Value& iteration, const Values& carried) {
    const Value at = options.reverse ? to_value(steps.length - 1) - iteration : iteration;
    const Scanned given = body(named_as(carried, types), steps.slices(at));
    return ops::written("scan", {}, [&] {
      Values next = carried_on(given.carried, types);
      for (std::size_t i = 0; i < next.size(); ++i)
        next[i] = ops::with_first_sizes(next[i], types[i].sizes(),
                                        "what a scan carries must keep its sizes");
      rows = types_of(given.collected);
      for (const Value& value : given.collected) next.push_back(ops::bare(value));
      return next;
    });
  };
  const Values results = ops::iterate(steps.length, all_bare(initial), step);

  Values collected(results.begin() + std::ssize(types), results.end());
  for (Value& value : collected) value = options.reverse ? reverse(value, 0) : value;
  for (Type& type : rows) type.axes.insert(type.axes.begin(), {steps.length, steps.name});
  return ops::written("scan", {}, [&] {
    return Scanned{named_as(results, types), named_as(collected, rows)};
  });
}

Values host_call(const std::string& name, const std::vector<Type>& results,
                 const Values& arguments) {
  return ops::written("host_call", {arguments.begin(), arguments.end()}, [&] {
    if (name.empty()) fail("the import needs a name");
    Symbols given;
    for (const Value& argument : arguments) {
      for (const Size& size : argument.sizes()) given.add(size);
    }
    std::map<std::string, Size> chosen;  // The sizes that are up to the host.
    std::vector<std::pair<Size, std::size_t>> settled;
    Types types;
    for (const Type& result : results) {
      if (result.is_list || result.rank() > kMaxRank) fail("a result cannot be {}", result);
      Sizes sizes = result.sizes();
      for (Size& size : sizes) {
        if (surely_less(size, 0)) fail("a result cannot be {}", result);
        const std::optional<std::string> symbol = size.symbol_name();
        if (!symbol || given.names.contains(*symbol) || Trace::knows(*symbol)) continue;
        if (!chosen.contains(*symbol))
          settled.emplace_back(chosen[*symbol] = Trace::new_symbol(), types.size());
        size = chosen[*symbol];
      }
      types.push_back(Type::with_sizes(result.dtype, sizes));
    }
    types.push_back({DType::kBool, {}});
    const Values made =
        make_typed(ops::kHostCall, all_bare(arguments), {}, types, {}, {{"name", name}});
    Trace::add_effect(made.back());
    for (const auto& [symbol, result] : settled) Trace::settles(symbol, made[result]);
    return named_as(made, results);
  });
}

}  // namespace spool

// A sequence is a list. An optional is the value itself, or no value, so whether it is there is
// always known when compiling.
#include "onnx/operators/families.hpp"
#include "onnx/scope.hpp"
#include "ops/control.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/lists.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace {

/// A list of up to this many tensors is made when compiling, and a longer one in a loop.
constexpr std::int64_t kMostUnrolled = 256;

/// The lists of what `make` gives for each position up to `count`, as a size and as a tensor.
Values lists_from(Call& c, const Size& count, std::size_t list_count,
                  const std::function<Values(const Size&, const Value&)>& make) {
  const auto extend = [&](const Value& position, Values lists) {
    const Values items = make(c.size_of(position), position);
    for (std::size_t i = 0; i < lists.size(); ++i) lists[i] = ops::append(lists[i], items[i]);
    return lists;
  };
  Values lists(list_count, ops::empty_list(c[0].dtype()));
  if (!count.is_constant() || count.value() == 0 || count.value() > kMostUnrolled)
    return ops::iterate(count, lists, extend);
  for (std::int64_t position = 0; position < count.value(); ++position)
    lists = extend(to_value(position), lists);
  return lists;
}

Replacement convert_split_to_sequence(Call& c) {
  const std::int64_t axis = c.integer("axis", 0);
  const bool drops_axis = !c.flag("keepdims", true) && !c.has_input(1);
  const Size size = c[0].size(axis);
  if (c.has_input(1) && !is_integer(c[1].dtype())) fail("the lengths must be integers");
  // Each part starts at the sum of the lengths before it, so many unknown ones are left to a loop.
  if (c.has_input(1) && c[1].rank() > 0 && c[1].type().is_static() &&
      (c[1].node().is_constant || c[1].type().count().value() <= kMostUnrolled)) {
    const Values parts = ops::cut(c[0], axis, c.lengths(1));
    return parts.empty() ? ops::empty_list(c[0].type()) : ops::list_of(parts);
  }
  if (c.has_input(1) && c[1].rank() > 0) {
    // PyTorch splits by a list of ones, and then relies on the size of each part.
    const std::optional<Scalar> each = ops::filling(c[1]);
    const Size total = each ? c[1].size(0) * each->integer() : c.size_of(sum(c[1]));
    const Value x = ops::require(c[0], {total, size, "the parts do not add up to the axis"});
    const Value starts = ops::cumulate(c[1], 0) - c[1];
    return lists_from(c, c[1].size(0), 1, [&](const Size& position, const Value& part) {
      if (each) return Values{ops::narrow(x, axis, position * each->integer(), each->integer())};
      return Values{
          ops::narrow(x, axis, c.size_of(take(starts, part, 0)), c.size_of(take(c[1], part, 0)))};
    });
  }
  const Size length = c.has_input(1) ? c.size(1) : 1;
  if (surely_less(length, 1)) fail("a part cannot have the length {}", length);
  return lists_from(c, (size + length - 1) / length, 1, [&](const Size& position, const Value&) {
    const Size start = position * length;
    const Value part = ops::narrow(c[0], axis, start, length == 1 ? 1 : min(length, size - start));
    return Values{drops_axis ? squeeze(part, {axis}) : part};
  });
}

Replacement convert_sequence_map(Call& c) {
  const Subgraph graph = c.get<Subgraph>("body");
  return lists_from(c, ops::length(c[0]), graph->outputs.size(),
                    [&](const Size& position, const Value&) {
                      Values arguments = c.inputs();
                      for (Value& argument : arguments) {
                        if (argument.type().is_list) argument = ops::item(argument, position);
                      }
                      return c.scope().run_inner(*graph, arguments);
                    });
}

constexpr Operator kSequenceOperators[] = {
    {"ConcatFromSequence",
     [](Call& c) -> Replacement {
       return ops::join(c[0], c.get<std::int64_t>("axis"), c.flag("new_axis"));
     }},
    {"Optional",
     [](Call& c) -> Replacement {
       c.ignore("type");
       return Values{c.optional(0)};
     }},
    {"OptionalGetElement", [](Call& c) -> Replacement { return c[0]; }},
    {"OptionalHasElement",
     [](Call& c) -> Replacement { return constant(Tensor::scalar(c.has_input(0))); }},
    {"SequenceAt", [](Call& c) -> Replacement { return ops::item(c[0], c.size(1)); }},
    {"SequenceConstruct", [](Call& c) -> Replacement { return ops::list_of(c.inputs()); }},
    {"SequenceEmpty",
     [](Call& c) -> Replacement { return ops::empty_list(c.dtype("dtype", DType::kF32)); }},
    {"SequenceErase",
     [](Call& c) -> Replacement { return ops::erase(c[0], c.has_input(1) ? c.size(1) : -1); }},
    {"SequenceInsert",
     [](Call& c) -> Replacement {
       return c.has_input(2) ? ops::insert(c[0], c[1], c.size(2)) : ops::append(c[0], c[1]);
     }},
    {"SequenceLength", [](Call& c) -> Replacement { return to_value(ops::length(c[0])); }},
    {"SequenceMap", convert_sequence_map},
    {"SplitToSequence", convert_split_to_sequence},
};

}  // namespace

const Family kSequencesFamily{"Sequences and optionals", kSequenceOperators};

}  // namespace spool::onnx

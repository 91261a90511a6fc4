#include "compiler/loop_parts.hpp"

#include <algorithm>

#include "graph/trace.hpp"
#include "ops/control.hpp"
#include "ops/elementwise.hpp"

namespace spool {
namespace {

/// Whether an i64[] surely holds this size.
bool holds(const Value& value, const Size& size) {
  const std::optional<Scalar> number = ops::filling(value);
  return number ? size == number->integer() : ops::size_held_by(value) == size;
}

}  // namespace

bool is_loop(const Node& node) { return node.is(ops::kRepeat) || node.is(ops::kWhile); }

const Op kRowOfStep{.name = "row", .instruction = tape::Opcode::kAt};

LoopParts::LoopParts(const Node& loop)
    : counter(static_cast<std::size_t>(loop.attributes.integer("counter"))),
      inputs(loop.inputs),
      types(loop.types),
      body(loop.bodies[0]),
      loop_(loop) {
  for (std::size_t i = types.size(); i < inputs.size(); ++i) captured_[body.inputs[i]] = inputs[i];
  Symbols symbols;
  symbols.add(loop.arguments[0]);
  for (const Value& input : inputs) {
    if (input.type().is_list) continue;
    for (const Axis& axis : input.type().axes) symbols.add(axis.size);
  }
  outer_symbols_ = std::move(symbols.names);
}

Value LoopParts::captured(const Value& inside) const {
  const auto found = captured_.find(inside);
  return found != captured_.end() ? found->second : Value();
}

Value LoopParts::capture(const Value& outside) {
  Value inside = named_after(parameter("", outside.type()), outside);
  inputs.push_back(captured_[inside] = outside);
  body.inputs.push_back(inside);
  return inside;
}

bool LoopParts::is_entered() const {
  return loop_.is(ops::kRepeat) && surely_less(0, loop_.arguments[0]);
}

bool LoopParts::has_outer_sizes(const Node& inner) const {
  Symbols symbols;
  add_symbols(inner, symbols);
  return std::ranges::includes(outer_symbols_, symbols.names);
}

LoopParts::Sweep LoopParts::sweep_of(const Node& indexing) const {
  const Size& count = loop_.arguments[0];
  const Value& index = indexing.inputs[1];
  if (!loop_.is(ops::kRepeat) || index.rank() != 0 || indexing.attributes.integer("axis") != 0 ||
      indexing.attributes.flag("elements") || indexing.inputs[0].size(0) != count) {
    return Sweep::kNone;
  }
  if (index == body.inputs[counter]) return Sweep::kForward;
  if (!ops::is(index, ScalarOp::kSub) || index.node().inputs[1] != body.inputs[counter])
    return Sweep::kNone;
  const Value& last = index.node().inputs[0];
  return holds(captured(last) ? captured(last) : last, count - 1) ? Sweep::kBackward : Sweep::kNone;
}

Values LoopParts::rebuilt() && {
  const Readers readers(body);
  std::size_t kept = types.size();
  for (std::size_t i = kept; i < inputs.size(); ++i) {
    if (readers.of(body.inputs[i]).empty()) continue;
    std::swap(inputs[kept], inputs[i]);
    std::swap(body.inputs[kept++], body.inputs[i]);
  }
  inputs.resize(kept);
  body.inputs.resize(kept);
  return make_typed(*loop_.op, std::move(inputs), loop_.arguments, std::move(types),
                    {std::move(body)}, loop_.attributes);
}

}  // namespace spool

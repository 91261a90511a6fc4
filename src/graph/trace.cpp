#include "graph/trace.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

namespace spool {
namespace {

thread_local Trace* innermost = nullptr;

}  // namespace

void add_symbols(const Node& node, Symbols& symbols) {
  for (const Size& argument : node.arguments) symbols.add(argument);
  for (const Type& type : node.types) {
    for (const Axis& axis : type.axes) symbols.add(axis.size);
  }
  for (const Graph& body : node.bodies) {
    for (const Node* inner : in_order(body)) add_symbols(*inner, symbols);
  }
}

const Op kElement{
    .name = "element",
    .infer =
        [](const Infer& op) {
          return Types{{op[0].dtype, {}}};
        },
    .view = [](const Node& node, const SymbolicView& from) -> std::optional<SymbolicView> {
      const std::optional<SymbolicView> flat = from.reshaped({product(from.sizes)});
      if (!flat) return std::nullopt;
      return {{flat->offset + node.arguments[0] * flat->strides[0], {}, {}}};
    }};

Trace::Trace() : outer_(std::exchange(innermost, this)) {}

Trace::~Trace() { innermost = outer_; }

Trace& Trace::current() {
  if (innermost == nullptr) fail("a size that depends on data, a branch or a loop needs a trace");
  return *innermost;
}

std::string Trace::new_name() {
  Trace* outermost = this;
  while (outermost->outer_ != nullptr) outermost = outermost->outer_;
  // Exporters name a node by a long path, whose last part says enough here.
  const std::string& source = SourceScope::current();
  const std::string node = source.substr(source.rfind('/') + 1);
  return *symbols_.insert(fmt::format("{}#{}", node, outermost->symbol_count_++)).first;
}

Size Trace::measure(const Value& integers, std::int64_t index) {
  if (is_float(integers.dtype())) fail("a size must be an integer, not {}", integers.dtype());
  for (Trace* trace = &current(); trace != nullptr; trace = trace->outer_) {
    const auto found = trace->measured_.find(integers);
    if (found != trace->measured_.end() && found->second.contains(index))
      return found->second.at(index);
  }
  const std::string name = current().new_name();
  const bool is_signed = info(integers.dtype()).kind == DTypeKind::kSigned;
  const Size symbol = is_signed ? signed_symbol(name) : Size::symbol(name);
  settles(symbol, make(kElement, {integers}, {}, {index}));
  return current().measured_[integers][index] = symbol;
}

Size Trace::new_symbol() { return Size::symbol(current().new_name()); }

void Trace::settles(const Size& symbol, const Value& value) {
  current().sizes_.push_back({symbol.symbol_name().value(), value});
}

Value Trace::definition(const std::string& symbol) {
  for (const Trace* trace = innermost; trace != nullptr; trace = trace->outer_) {
    const auto found = std::ranges::find(trace->sizes_, symbol, &NamedValue::name);
    if (found != trace->sizes_.end()) return found->value;
  }
  return {};
}

bool Trace::owns(const Size& size) const {
  Symbols symbols;
  symbols.add(size);
  return std::ranges::any_of(symbols.names,
                             [&](const std::string& name) { return symbols_.contains(name); });
}

template <class IsOuter>
Values Trace::gather_sizes(Graph& graph, IsOuter is_outer) const {
  Symbols needed;
  Values outer;
  std::unordered_set<Value> seen;
  const auto walk = [&](const Value& root) {
    for (Values pending{root}; !pending.empty();) {
      const Value value = std::move(pending.back());
      pending.pop_back();
      if (!seen.insert(value).second) continue;
      const Node& node = value.node();
      if (is_outer(node)) {
        outer.push_back(value);
      } else {
        add_symbols(node, needed);
        pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
      }
    }
  };
  for (const NamedValue& output : graph.outputs) walk(output.value);
  for (const NamedValue& assignment : graph.assignments) walk(assignment.value);
  for (auto size = sizes_.rbegin(); size != sizes_.rend(); ++size) {
    if (!needed.names.contains(size->name)) continue;
    walk(size->value);
    graph.sizes.push_back(*size);
  }
  std::ranges::reverse(graph.sizes);
  return outer;
}

Graph Trace::finish(Graph function) const {
  gather_sizes(function, [](const Node&) { return false; });
  return function;
}

Graph Trace::finish_body(const Values& parameters, const Values& results, Values& captured) const {
  Graph body{parameters, {}};
  for (const Value& result : results) body.outputs.push_back({result.name(), result});
  const auto is_outer = [&](const Node& node) {
    return node.is(kGlobal) || (node.serial < first_serial_ && !node.is_constant);
  };
  std::unordered_map<Value, Value> inside;
  for (const Value& value : gather_sizes(body, is_outer)) {
    captured.push_back(value);
    inside[value] = body.inputs.emplace_back(parameter(value.name(), value.type()));
  }
  return replace(body, inside);
}

}  // namespace spool

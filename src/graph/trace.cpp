#include "graph/trace.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/limits.hpp"

namespace spool {
namespace {

thread_local Trace* innermost_trace = nullptr;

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

bool has_effects(const Graph& graph) {
  return std::ranges::count(graph.sizes, "", &NamedValue::name) > 0;
}

bool has_effects(const Node& node) {
  return std::ranges::any_of(node.bodies, [](const Graph& body) { return has_effects(body); });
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

Trace::Trace(std::size_t levels)
    : outer_(std::exchange(innermost_trace, this)),
      depth_(outer_ != nullptr ? outer_->depth_ + levels : 0) {}

Trace::Trace() : Trace(1) { check_limit(Limit::kNesting, depth_, "a branch or a loop"); }

Trace::Trace(const Graph& begun) : Trace(0) {
  goes_on_ = true;
  sizes_ = begun.sizes;
  for (const auto& [symbol, value] : sizes_) definitions_.emplace(symbol, value);
  Symbols mentioned;
  for (const Node* node : in_order(begun)) add_symbols(*node, mentioned);
  symbols_ = std::move(mentioned.names);
  std::size_t& count = outermost().symbol_count_;
  for (const std::string& name : symbols_) {
    if (const std::size_t mark = name.rfind('#'); mark != std::string::npos)
      count = std::max<std::size_t>(count, std::strtoull(&name[mark + 1], nullptr, 10) + 1);
  }
}

Trace::~Trace() { innermost_trace = outer_; }

Trace& Trace::current() {
  if (innermost_trace == nullptr)
    fail("a size that depends on data, a branch, a loop or a call to the host needs a trace");
  return *innermost_trace;
}

Trace& Trace::outermost() { return outer_ != nullptr ? outer_->outermost() : *this; }

std::string Trace::new_name() {
  // Exporters name a node by a long path, whose last part says enough here.
  const std::string& source = SourceScope::current();
  const std::string node = source.substr(source.rfind('/') + 1);
  return *symbols_.insert(fmt::format("{}#{}", node, outermost().symbol_count_++)).first;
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
  const std::string name = symbol.symbol_name().value();
  current().sizes_.push_back({name, value});
  current().definitions_.emplace(name, value);
}

Value Trace::definition(const std::string& symbol) {
  for (const Trace* trace = innermost_trace; trace != nullptr; trace = trace->outer_) {
    const auto found = trace->definitions_.find(symbol);
    if (found != trace->definitions_.end()) return found->second;
  }
  return {};
}

bool Trace::owns(const Size& size) const {
  Symbols symbols;
  symbols.add(size);
  return std::ranges::any_of(symbols.names,
                             [&](const std::string& name) { return symbols_.contains(name); });
}

bool Trace::began_after(std::uint64_t serial) {
  return innermost_trace != nullptr && innermost_trace->first_serial_ > serial;
}

bool Trace::knows(const std::string& symbol) {
  for (const Trace* trace = innermost_trace; trace != nullptr; trace = trace->outer_) {
    if (trace->symbols_.contains(symbol)) return true;
  }
  return false;
}

void Trace::add_effect(const Value& value) { current().sizes_.push_back({"", value}); }

void Trace::extend(const Node& node, const Node& longer) {
  if (&longer == &node) return;
  if (!current().has(node) && has_effects(node))
    fail("it calls the host, so its gradient must be taken in the body that it is in");
  current().extensions_[node.result()] = longer.result();
}

const Node& Trace::extended(const Node& node) {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): a node is never a temporary.
  if (node.bodies.empty() || innermost_trace == nullptr) return node;
  const auto found = innermost_trace->extensions_.find(node.result());
  return found != innermost_trace->extensions_.end() ? extended(found->second.node()) : node;
}

std::pair<std::int64_t, Values> Trace::next_use() {
  thread_local std::int64_t untraced = 0;
  if (innermost_trace == nullptr) return {--untraced, {}};
  Values iterations;
  for (const Trace* trace = innermost_trace; trace != nullptr; trace = trace->outer_) {
    if (trace->iteration_) iterations.push_back(trace->iteration_);
  }
  return {innermost_trace->outermost().use_count_++, iterations};
}

Graph Trace::completed(Graph graph) const {
  graph.sizes = sizes_;
  if (extensions_.empty()) return graph;
  std::unordered_map<const Node*, Values> made;
  return Rewriter().run(graph, [&](const Node& old, const Rewriter& now) -> Replacement {
    if (old.bodies.empty() || !has(old)) return {};
    const Node& longest = extended(old);
    Values& results = made[&longest];
    if (results.empty()) {
      Values inputs = longest.inputs;
      for (Value& input : inputs)
        input = std::ranges::count(old.inputs, input) > 0 ? now[input] : input;
      results =
          (inputs == longest.inputs ? longest.result() : remake(longest, inputs)).node().results();
    }
    return Values(results.begin(), results.begin() + std::ssize(old.types));
  });
}

template <class IsOuter>
Values Trace::gather_sizes(Graph& graph, IsOuter is_outer) {
  Symbols needed;
  Values outer;
  NodeTable<bool> seen;
  const auto walk = [&](const Value& root) {
    for (Values pending{root}; !pending.empty();) {
      const Value value = std::move(pending.back());
      pending.pop_back();
      if (std::exchange(seen[value], true)) continue;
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
  const std::vector<NamedValue> all = std::exchange(graph.sizes, {});
  for (auto size = all.rbegin(); size != all.rend(); ++size) {
    if (!size->name.empty() && !needed.names.contains(size->name)) continue;
    walk(size->value);
    graph.sizes.push_back(*size);
  }
  std::ranges::reverse(graph.sizes);
  return outer;
}

Graph Trace::finish(Graph function) const {
  function = completed(std::move(function));
  gather_sizes(function, [](const Node&) { return false; });
  return function;
}

Graph Trace::finish_body(const Values& parameters, const Values& results, Values& captured) const {
  Graph body{parameters, {}};
  for (const Value& result : results) body.outputs.push_back({result.name(), result});
  body = completed(std::move(body));
  const auto is_outer = [&](const Node& node) {
    return node.is(kGlobal) || (node.serial < first_serial_ && !node.is_constant);
  };
  std::unordered_map<Value, Value> inside;
  for (const Value& value : gather_sizes(body, is_outer)) {
    captured.push_back(value);
    inside[value] = body.inputs.emplace_back(named_after(parameter("", value.type()), value));
  }
  return replace(body, inside);
}

}  // namespace spool

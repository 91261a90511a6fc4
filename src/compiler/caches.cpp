#include "compiler/caches.hpp"

#include <algorithm>

#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

/// Whether the view changes nothing, though it may call a size by what that must equal.
bool is_identity(const Node& view) {
  if (view.is(ops::kRequire)) return true;
  if (!view.is(ops::kReshape)) return false;
  const auto are_equal = [&](const Size& a, const Size& b) {
    for (const Node* below = &view.inputs[0].node(); below->is(ops::kRequire);
         below = &below->inputs[0].node()) {
      if (below->arguments == Sizes{a, b} || below->arguments == Sizes{b, a}) return true;
    }
    return a == b;
  };
  return std::ranges::equal(view.inputs[0].sizes(), view.arguments, are_equal);
}

void add_requirements(const Node& view, std::vector<Requirement>& all) {
  if (view.op->requirements != nullptr)
    std::ranges::move(view.op->requirements(view), std::back_inserter(all));
}

Size product_from(const Value& value, std::size_t axis) {
  const Sizes sizes = value.sizes();
  return product(std::span(sizes).subspan(axis));
}

/// `past`, if the value is that with something after it.
Value match_concatenation(const Value& longer, Cache& cache) {
  const Node& node = longer.node();
  if (!node.is(ops::kConcat) || node.inputs.size() != 2) return {};
  cache.axis = static_cast<std::size_t>(node.attributes.integer("axis"));
  cache.appended = node.inputs[1];
  return node.inputs[0];
}

/// `past`, if the value is that padded at the end of one axis, with some rows then replaced. That
/// is how each sequence of a batch appends at a length of its own.
Value match_replaced_rows(const Value& longer, const Readers& readers, Cache& cache) {
  const auto source = [&](const Node& node) -> const Node* {
    return readers.is_sole(node.inputs[0]) ? &node.inputs[0].node() : nullptr;
  };
  const Node* scatter = longer.node().is(ops::kReshape) ? source(longer.node()) : nullptr;
  if (scatter == nullptr || !scatter->is(ops::kScatter) || scatter->types[0].rank() != 2 ||
      scatter->attributes.integer("axis") != 0 || scatter->attributes.flag("elements") ||
      scatter->attributes.has("negative") || scatter->attributes.text("fold") != "replace") {
    return {};
  }
  const Node* table = source(*scatter);
  const Node* pad = table != nullptr && table->is(ops::kReshape) ? source(*table) : nullptr;
  if (pad == nullptr || pad->op->primitive != &primitives::kPad) return {};

  const Value& past = pad->inputs[0];
  const Sizes sizes = longer.sizes();
  const Sizes before(pad->arguments.begin(), pad->arguments.end() - std::ssize(past.type().axes));
  const Sizes old_sizes = past.sizes();
  cache.axis =
      static_cast<std::size_t>(std::ranges::mismatch(sizes, old_sizes).in1 - sizes.begin());
  cache.rows = scatter->inputs[1];
  cache.appended = scatter->inputs[2];
  const bool matches = pad->types[0].sizes() == sizes && cache.axis < sizes.size() &&
                       before == Sizes(sizes.size(), 0) && pad->attributes.real("value") == 0 &&
                       pad->attributes.integers("steps") == Ints(sizes.size(), 1) &&
                       product_from(past, cache.axis + 1) == table->types[0].size(1) &&
                       product_from(longer, cache.axis + 1) == table->types[0].size(1);
  return matches ? past : Value();
}

std::optional<Cache> as_cache(const Graph& graph, const Readers& readers, const Value& longer) {
  Cache cache{0, 0, longer, {}, {}, {}};
  Value past = match_concatenation(longer, cache);
  if (!past) past = match_replaced_rows(longer, readers, cache);
  if (!past) return std::nullopt;
  for (; readers.is_sole(past) && is_identity(past.node()); past = Value(past.node().inputs[0]))
    add_requirements(past.node(), cache.requirements);

  // Another reader might be given the buffer to overwrite.
  cache.input =
      static_cast<std::size_t>(std::ranges::find(graph.inputs, past) - graph.inputs.begin());
  const bool is_cache = cache.input < graph.inputs.size() && readers.is_sole(past) &&
                        past.type().axes[cache.axis].size.symbol_name() &&
                        cache.appended != longer.node().inputs[0];
  return is_cache ? std::optional(cache) : std::nullopt;
}

}  // namespace

std::vector<Cache> find_caches(const Graph& graph) {
  const auto may_grow = [](const NamedValue& output) {
    const Node& node = output.value.node();
    return node.is(ops::kConcat) ||
           (node.is(ops::kReshape) && node.inputs[0].node().is(ops::kScatter));
  };
  if (std::ranges::none_of(graph.outputs, may_grow)) return {};
  const Readers readers(graph);
  std::vector<Cache> caches;
  for (const auto& [name, value] : graph.outputs) {
    if (std::ranges::count(caches, value, &Cache::longer) > 0) continue;
    if (std::optional<Cache> cache = as_cache(graph, readers, value))
      caches.push_back(std::move(*cache));
  }
  return caches;
}

Prefix as_prefix(const Value& value, std::size_t axis) {
  Prefix prefix{value, ops::all_axes(value.rank()), {}};
  for (;; prefix.whole = Value(prefix.whole.node().inputs[0])) {
    const Node& view = prefix.whole.node();
    const bool is_start = view.is(ops::kSlice) && view.arguments[0] == 0 &&
                          view.attributes.integer("step") == 1 &&
                          view.attributes.integer("axis") == prefix.order[axis];
    if (view.is(ops::kTranspose)) {
      prefix.order = ops::permuted<std::int64_t>(view.attributes.integers("order"), prefix.order);
    } else if (!is_start && !is_identity(view)) {
      return prefix;
    }
    add_requirements(view, prefix.requirements);
  }
}

}  // namespace spool

#include "ops/lists.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "graph/trace.hpp"

namespace spool::ops {
namespace {

using tape::Opcode;

const Op kList{.name = "list", .instruction = Opcode::kList};
const Op kAt{.name = "item", .instruction = Opcode::kAt};
const Op kInsert{.name = "insert", .instruction = Opcode::kInsert};
const Op kErase{.name = "erase", .instruction = Opcode::kErase};
const Op kJoin{.name = "join", .instruction = Opcode::kJoin};

const Type& list_type(const Value& list) {
  if (!list.type().is_list) fail("{} is a tensor, not a list", quote(list.name()));
  return list.type();
}

/// The type of a list, once it also holds this tensor.
Type holding(Type list, const Value& tensor) {
  if (tensor.type().is_list || tensor.dtype() != list.dtype || tensor.rank() != list.rank())
    fail("a {} cannot hold {}: its tensors share one element type and rank", list, tensor.type());
  for (std::size_t axis = 0; axis < list.rank(); ++axis) {
    if (list.axes[axis].size != tensor.sizes()[axis]) list.axes[axis].size = ragged();
  }
  return list;
}

/// The index that a position means among `count` places, if that is known.
std::optional<std::ptrdiff_t> known_index(const Size& position, const Values* items,
                                          std::int64_t places_past_end) {
  if (items == nullptr || !position.is_constant()) return std::nullopt;
  const std::int64_t count = std::ssize(*items);
  const std::int64_t given =
      position == tape::kListEnd && places_past_end > 0 ? count : position.value();
  if (given < -count || given >= count + places_past_end)
    fail("position {} is out of range for a list of {}", given, count);
  return given < 0 ? given + count : given;
}

/// A tensor out of a list, with a new symbol for each size that is ragged.
Value take_out(const Op& op, const Value& list, Sizes arguments, Sizes sizes) {
  Sizes symbols;
  for (Size& size : sizes) {
    if (size == ragged()) size = symbols.emplace_back(Trace::new_symbol());
  }
  Value tensor =
      make_typed(op, {list}, std::move(arguments), {Type::with_sizes(list.dtype(), sizes)})[0];
  for (const Size& symbol : symbols) Trace::settles(symbol, tensor);
  return tensor;
}

}  // namespace

const Op kCollect{.name = "collect", .instruction = Opcode::kJoin, .grad = [](const Backward& b) {
                    return Values{b.dy()};
                  }};

Size ragged() { return Size::symbol("?"); }

Value list_of(const Values& tensors) {
  Type type = Type::with_sizes(tensors.at(0).dtype(), tensors[0].sizes());
  type.is_list = true;
  for (const Value& tensor : tensors) type = holding(type, tensor);
  return make_typed(kList, tensors, {}, {type})[0];
}

Value empty_list(DType dtype) { return empty_list(Type{dtype, {}}); }

Value empty_list(Type type) {
  type.is_list = true;
  return make_typed(kList, {}, {}, {type})[0];
}

const Values* known_items(const Value& list) {
  return list.node().is(kList) ? &list.node().inputs : nullptr;
}

Size length(const Value& list) {
  list_type(list);
  if (const Values* items = known_items(list)) return std::ssize(*items);
  Size symbol = Trace::new_symbol();
  Trace::settles(symbol, list);
  return symbol;
}

Value item(const Value& list, const Size& position) {
  const Type& type = list_type(list);
  const Values* items = known_items(list);
  if (const auto index = known_index(position, items, 0)) return items->begin()[*index];
  return take_out(kAt, list, {position}, type.sizes());
}

Value insert(const Value& list, const Value& tensor, const Size& position) {
  const Type& type = list_type(list);
  const Values* known = known_items(list);
  if (known != nullptr && known->empty()) return list_of({tensor});
  const Type result = holding(type, tensor);
  const auto index = known_index(position, known, 1);
  if (!index) return make_typed(kInsert, {list, tensor}, {position}, {result})[0];
  Values items = *known;
  items.insert(items.begin() + *index, tensor);
  return list_of(items);
}

Value append(const Value& list, const Value& tensor) {
  return insert(list, tensor, tape::kListEnd);
}

Value erase(const Value& list, const Size& position) {
  const Type& type = list_type(list);
  const auto index = known_index(position, known_items(list), 0);
  if (!index) return make_typed(kErase, {list}, {position}, {type})[0];
  Values items = *known_items(list);
  items.erase(items.begin() + *index);
  return items.empty() ? empty_list(type) : list_of(items);
}

Value join(const Value& list, std::int64_t axis, bool is_new_axis,
           const std::optional<Sizes>& sizes) {
  Sizes joined = list_type(list).sizes();
  if (const Values* known = known_items(list)) {
    Values parts = *known;
    for (Value& part : parts) part = is_new_axis ? expand_dims(part, {axis}) : part;
    return concatenate(parts, axis);
  }
  const std::size_t along = resolve_axis(axis, joined.size() + (is_new_axis ? 1 : 0));
  if (is_new_axis) joined.insert(joined.begin() + static_cast<std::ptrdiff_t>(along), 1);
  joined[along] = ragged();
  return take_out(kJoin, list, {static_cast<std::int64_t>(along), is_new_axis ? 1 : 0},
                  sizes.value_or(joined));
}

Value collect(const Value& rows, const Size& count) {
  Sizes sizes = rows.sizes();
  sizes[0] = count;
  return take_out(kCollect, rows, {0, 0}, sizes);
}

}  // namespace spool::ops

#include "ops/lists.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "graph/trace.hpp"
#include "ops/control.hpp"
#include "ops/views.hpp"

namespace spool::ops {
namespace {

using tape::Opcode;

/// A list with a tensor for each position, which `make` is given.
Value list_from(const Size& count, DType dtype, const std::function<Value(const Size&)>& make) {
  return iterate(count, {empty_list(dtype)}, [&](const Value& position, const Values& list) {
    return Values{append(list[0], make(Trace::measure(position)))};
  })[0];
}

/// 1 for a position that counts from the end, and otherwise 0.
Size counts_back(const Size& position) { return min(max(Size(0) - position, 0), 1); }

/// Puts a tensor back where `erase` took one from.
Value restore(const Value& list, const Value& tensor, const Size& position) {
  const Size back = counts_back(position);
  return insert(list, tensor, back == 0 ? position : position + back * (length(list) + 1));
}

Values grad_of_list(const Backward& b) {
  Values shares;
  for (const Value& x : b.node.inputs)
    shares.push_back(reshape(item(b.dy(), std::ssize(shares)), x.sizes()));
  return shares;
}

Values grad_of_insert(const Backward& b) {
  const Size& given = b.node.arguments[0];
  const Size position = given == tape::kListEnd ? Size(-1) : given - counts_back(given);
  return {erase(b.dy(), position), reshape(item(b.dy(), position), b.input(1).sizes())};
}

Values grad_of_erase(const Backward& b) {
  const Size& position = b.node.arguments[0];
  return {restore(b.dy(), zeros(item(b.input(0), position).sizes(), b.dy().dtype()), position)};
}

Values grad_of_join(const Backward& b) {
  const std::int64_t axis = b.node.arguments[0].value();
  if (b.node.arguments[1] != 0) {
    return {list_from(b.dy().size(axis), b.dy().dtype(), [&](const Size& position) {
      return squeeze(narrow(b.dy(), axis, position, 1), axis);
    })};
  }
  const auto cut_one = [&](const Value& position, const Values& carried) {
    const Value part = item(b.input(0), Trace::measure(position));
    const Value share = narrow(b.dy(), axis, Trace::measure(carried[1]), part.size(axis));
    return Values{append(carried[0], reshape(share, part.sizes())), carried[1] + part.size(axis)};
  };
  return {iterate(length(b.input(0)), {empty_list(b.dy().dtype()), to_value(0)}, cut_one)[0]};
}

const Op kList{.name = "list", .instruction = Opcode::kList, .grad = grad_of_list};
const Op kInsert{.name = "insert", .instruction = Opcode::kInsert, .grad = grad_of_insert};
const Op kErase{.name = "erase", .instruction = Opcode::kErase, .grad = grad_of_erase};
const Op kJoin{.name = "join", .instruction = Opcode::kJoin, .grad = grad_of_join};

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

const Op kItem{.name = "item", .instruction = Opcode::kAt};
const Op kCollect{.name = "collect", .instruction = Opcode::kJoin, .grad = [](const Backward& b) {
                    return Values{b.dy()};
                  }};

Size ragged() { return Size::symbol("?"); }

Value list_of(const Values& tensors) {
  if (tensors.empty()) fail("a list needs a tensor, to tell its type");
  Type type = Type::with_sizes(tensors[0].dtype(), tensors[0].sizes());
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
  return take_out(kItem, list, {position}, type.sizes());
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

Value add_to_item(const Value& list, const Size& position, const Value& tensor) {
  const Value before = item(list, position);
  return restore(erase(list, position), before + reshape(tensor, before.sizes()), position);
}

Value add_lists(const Value& a, const Value& b) {
  return list_from(length(a), a.dtype(), [&](const Size& position) {
    const Value first = item(a, position);
    return first + reshape(item(b, position), first.sizes());
  });
}

Value zeros_like_list(const Value& list, DType dtype) {
  return list_from(length(list), dtype, [&](const Size& position) {
    return zeros(item(list, position).sizes(), dtype);
  });
}

Value collect(const Value& rows, const Size& count) {
  Sizes sizes = rows.sizes();
  sizes[0] = count;
  return take_out(kCollect, rows, {0, 0}, sizes);
}

}  // namespace spool::ops

#include "ops/indexing.hpp"

#include <spool/ops/sort.hpp>

#include "core/unknown_size.hpp"
#include "onnx/operators/families.hpp"
#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace {

Replacement convert_gather(Call& c) {
  const std::int64_t axis = c.integer("axis", 0);
  const Size& size = c[0].size(axis);
  // One constant index that is surely in range picks a view.
  if (c[1].rank() == 0 && c[1].node().is_literal() && is_integer(c[1].dtype())) {
    const Size index = c.size(1);
    if (surely_less(index, size) && surely_at_most(0 - size, index))
      return squeeze(ops::narrow(c[0], axis, index.value() < 0 ? index + size : index, 1), {axis});
  }
  return take(c[0], c[1], axis);
}

/// Their number decides a rank.
Value coordinates(const Value& indices) {
  if (indices.rank() > 0 && !indices.size(-1).is_constant()) throw UnknownSize(indices.size(-1));
  return indices;
}

std::string fold_of(Call& c) {
  const std::string name = c.choice("reduction", {"none", "add", "mul", "max", "min"});
  static const std::map<std::string, std::string> kRenamed{
      {"none", "replace"}, {"add", "sum"}, {"mul", "product"}};
  return kRenamed.contains(name) ? kRenamed.at(name) : name;
}

Replacement convert_scatter_elements(Call& c) {
  return ops::put_along(c[0], c[1], c[2], c.integer("axis", 0), fold_of(c));
}

Replacement convert_non_zero(Call& c) {
  const Value mask = flatten(cast(c[0], DType::kBool));
  const Sizes sizes = c[0].rank() == 0 ? Sizes{1} : c[0].sizes();
  return stack(ops::coordinates(ops::true_positions(mask), sizes));
}

Replacement convert_compress(Call& c) {
  if (c[1].rank() != 1) fail("the condition must have one axis, and is {}", c[1].type());
  const auto axis = c.find<std::int64_t>("axis");
  return take(axis ? c[0] : flatten(c[0]), ops::true_positions(c[1]), axis.value_or(0));
}

Replacement convert_top_k(Call& c) {
  const std::int64_t axis = c.integer("axis", -1);
  c.ignore("sorted");  // They always are.
  const Size count = c.opset < 10 ? c.get<std::int64_t>("k") : c.size(1);
  const Value positions = ops::sorted_positions(c[0], axis, count, c.flag("largest", true));
  return Values{ops::take_along(c[0], positions, axis), positions};
}

template <auto kFunction>
Replacement arg_extreme(Call& c) {
  const std::int64_t axis = c.integer("axis", 0);
  const Value positions = kFunction(c[0], axis, c.flag("select_last_index"));
  return c.flag("keepdims", true) ? positions : squeeze(positions, {axis});
}

Replacement convert_hardmax(Call& c) {
  const Value x = c.opset >= 13 ? c[0] : flatten(c[0], c.integer("axis", 1));
  const std::int64_t axis = c.opset >= 13 ? c.integer("axis", -1) : -1;
  const Value positions = iota(Type{DType::kI64, x.type().axes}, axis);
  return reshape(cast(equal(positions, ops::position_of_max(x, axis)), x.dtype()), c[0].sizes());
}

Replacement convert_one_hot(Call& c) {
  const Size depth = c.size_of(cast(c[1], DType::kI64));
  const std::int64_t axis = c.integer("axis", -1);
  const Value given = expand_dims(cast(c[0], DType::kI64), {axis});
  Type type = given.type();
  type.axes[resolve_axis(axis, type.rank())].size = depth;
  const Value is_hot =
      equal(iota(type, axis), where(less(given, 0), given + to_value(depth), given));
  const Value choices = reshape(c[2], {2});
  return where(is_hot, reshape(ops::narrow(choices, 0, 1, 1), {}),
               reshape(ops::narrow(choices, 0, 0, 1), {}));
}

Replacement convert_reverse_sequence(Call& c) {
  const std::int64_t time = c.integer("time_axis", 0);
  const std::int64_t batch = c.integer("batch_axis", 1);
  ops::axis_set({time, batch}, 2);
  Sizes sizes(c[0].rank(), 1);
  sizes[resolve_axis(batch, sizes.size())] = c[0].size(batch);
  const Value lengths = reshape(c[1], sizes);
  const Value steps = iota(Type{lengths.dtype(), c[0].type().axes}, time);
  return ops::take_along(c[0], where(less(steps, lengths), lengths - 1 - steps, steps), time);
}

Replacement convert_unique(Call& c) {
  const auto axis = c.find<std::int64_t>("axis");
  const std::int64_t along = axis.value_or(0);
  const auto [values, firsts, inverse, counts] = unique_all(axis ? c[0] : flatten(c[0]), along);
  if (c.flag("sorted", true)) return Values{values, firsts, inverse, counts};
  const Value as_met = argsort(firsts);
  return Values{take(values, as_met, along), take(firsts, as_met, 0),
                take(argsort(as_met), inverse, 0), take(counts, as_met, 0)};
}

constexpr Operator kIndexingOperators[] = {
    {"ArgMax", arg_extreme<ops::position_of_max>},
    {"ArgMin", arg_extreme<ops::position_of_min>},
    {"Compress", convert_compress},
    {"Gather", convert_gather},
    {"GatherElements",
     [](Call& c) -> Replacement { return ops::take_along(c[0], c[1], c.integer("axis", 0)); }},
    {"GatherND",
     [](Call& c) -> Replacement {
       return ops::take_at(c[0], coordinates(c[1]), c.integer("batch_dims", 0));
     }},
    {"Hardmax", convert_hardmax},
    {"NonZero", convert_non_zero},
    {"OneHot", convert_one_hot},
    {"ReverseSequence", convert_reverse_sequence},
    {"Scatter", convert_scatter_elements},
    {"ScatterElements", convert_scatter_elements},
    {"ScatterND",
     [](Call& c) -> Replacement { return ops::put_at(c[0], coordinates(c[1]), c[2], fold_of(c)); }},
    {"TopK", convert_top_k},
    {"Unique", convert_unique},
};

}  // namespace

const Family kIndexingFamily{"Indexing and sorting", kIndexingOperators};

}  // namespace spool::onnx

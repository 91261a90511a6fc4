#include "ops/create.hpp"

#include <algorithm>
#include <cmath>

#include "graph/trace.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

using ops::written;

/// The expression that returns an index or an argument.
Expression lone_leaf(ScalarOp op, std::size_t which) {
  Expression body;
  body.results = {body.add_leaf(op, DType::kI64, which)};
  return body;
}

/// The type that a number has if nothing says otherwise.
DType own_dtype(const Operand& operand) {
  if (const Value* value = operand.value()) return value->dtype();
  if (std::holds_alternative<bool>(operand.held)) return DType::kBool;
  if (std::holds_alternative<std::uint64_t>(operand.held)) return DType::kU64;
  return std::holds_alternative<double>(operand.held) ? DType::kF32 : DType::kI64;
}

Value filled_with(std::string_view operation, const Dims& shape, const Operand& value,
                  DType dtype) {
  return written(operation, {value},
                 [&] { return broadcast_to(cast(ops::as_value(value, dtype), dtype), shape); });
}

Value only_element(const Value& x) {
  if (surely_differ(x.type().count(), 1)) fail("{} must have one element", ops::mention(x));
  return named_after(reshape(x, {}), x, form::kRearranged);
}

/// The bounds and the step of `arange`.
struct Range {
  bool is_real() const {
    return is_float(own_dtype(start)) || is_float(own_dtype(stop)) || is_float(own_dtype(step));
  }

  Operand start;
  Operand stop;
  Operand step;
};

/// The number, if it is a plain constant. A weight, or a view of a constant, may need a gradient.
std::optional<double> known(const Operand& operand) {
  const Value value =
      operand.value() != nullptr ? *operand.value() : ops::lone(operand, DType::kF64);
  if (operand.value() != nullptr && !value.node().is(kConstant)) return std::nullopt;
  const std::optional<Scalar> held = ops::filling(value);
  return held ? std::optional(held->to_double(value.dtype())) : std::nullopt;
}

/// How many elements a range has, and a number that is 1 if it has an end at all.
struct Length {
  Size count;
  Size has_end;
};

Length whole_length(const Range& range) {
  const auto size = [](const Operand& number) {
    return to_size(number.value() != nullptr ? *number.value() : ops::lone(number, DType::kI64));
  };
  const Size start = size(range.start);
  const Size stop = size(range.stop);
  const Size step = size(range.step);
  const Size sign = 1 - 2 * is_less(step, 0);
  const Size stride = max(step * sign, 1);
  return {(max((stop - start) * sign, 0) + stride - 1) / stride, 1 - is_equal(step, 0)};
}

Length real_length(const Range& range) {
  const auto start = known(range.start);
  const auto stop = known(range.stop);
  const auto step = known(range.step);
  if (start && stop && step) {
    const double steps = std::ceil((*stop - *start) / *step);
    if (*step == 0 || !(steps < Trace::kEndless)) return {0, 0};
    return {static_cast<std::int64_t>(std::max(steps, 0.0)), 1};
  }
  const auto real = [](const Operand& number) { return ops::lone(number, DType::kF64); };
  const Value steps = ceil((real(range.stop) - real(range.start)) / real(range.step));
  const Value has_end = logical_and(real(range.step), less(steps, Trace::kEndless));
  const Size count = to_size(cast(where(has_end, maximum(steps, 0), -1), DType::kI64));
  return {max(count, 0), 1 - is_less(count, 0)};
}

/// 0, 1, ... for each element of the range.
Value steps_of(const Range& range) {
  const auto [count, has_end] = range.is_real() ? real_length(range) : whole_length(range);
  return ops::require_at_most(ops::indices_up_to(count), 1, has_end,
                              "the step is 0, or the range has no end");
}

/// `number(i)` for each i below a count that is known and modest, rounded from f64 as the graph is
/// written. Then the device need not have that type.
template <class Number>
Value tabulated(const Size& count, DType dtype, Number number) {
  constexpr std::int64_t kLongest = std::int64_t{1} << 20;
  if (dtype == DType::kF64 || !count.is_constant() || count.value() < 0 || count.value() > kLongest)
    return {};
  Tensor table = Tensor::uninitialized(DType::kF64, {count.value()});
  for (std::int64_t i = 0; i < table.count(); ++i) {
    store(DType::kF64, table.mutable_bytes(), i,
          Scalar::of(DType::kF64, number(static_cast<double>(i))));
  }
  return constant(convert(table, dtype));
}

/// start + i step without f64, where that gives the same; otherwise nothing.
Value without_f64(const Value& i, const Size& offset, double start, double step, DType dtype) {
  // Halves, quarters and the like are counted as integers.
  for (int bits = 0; bits <= 16; ++bits) {
    const double parts = std::ldexp(1, bits);
    const auto is_whole = [&](double x) {
      return x * parts == std::floor(x * parts) && std::abs(x * parts) < 0x1p31;
    };
    if (!is_whole(start) || !is_whole(step)) continue;
    if (dtype != DType::kF32 && (parts > 1 || !is_float(dtype))) break;
    const Value whole =
        i * static_cast<std::int64_t>(step * parts) + static_cast<std::int64_t>(start * parts);
    return cast(whole, dtype) * (1 / parts);
  }
  if (!offset.is_constant()) return {};
  const auto first = static_cast<double>(offset.value());
  return tabulated(i.size(0), dtype, [&](double at) { return (at + first) * step + start; });
}

}  // namespace

namespace ops {

Value lone(const Operand& value, DType dtype) {
  return cast(only_element(as_value(value, dtype)), dtype);
}

Value as_tensor(const Size& size) {
  const std::optional<std::string> symbol = size.symbol_name();
  const Value source = symbol ? Trace::definition(*symbol) : Value();
  return source && source.node().is(kElement) ? cast(source, DType::kI64) : to_value(size);
}

Value positions_along(const Sizes& sizes, std::int64_t axis) {
  const std::size_t along = resolve_axis(axis, sizes.size());
  Sizes alone(sizes.size() - along, 1);
  alone[0] = sizes[along];
  return iota(alone);
}

Value indices_up_to(const Size& count, DType dtype) { return iota(Dims{count}, 0, dtype); }

}  // namespace ops

Value full(const Dims& shape, const Operand& value, const std::optional<DType>& dtype) {
  return filled_with("full", shape, value, dtype.value_or(own_dtype(value)));
}

Value zeros(const Dims& shape, DType dtype) { return filled_with("zeros", shape, 0, dtype); }

Value ones(const Dims& shape, DType dtype) { return filled_with("ones", shape, 1, dtype); }

Value full_like(const Value& x, const Operand& value, const std::optional<DType>& dtype) {
  return filled_with("full_like", x.type().axes, value, dtype.value_or(x.dtype()));
}

Value zeros_like(const Value& x, const std::optional<DType>& dtype) {
  return filled_with("zeros_like", x.type().axes, 0, dtype.value_or(x.dtype()));
}

Value ones_like(const Value& x, const std::optional<DType>& dtype) {
  return filled_with("ones_like", x.type().axes, 1, dtype.value_or(x.dtype()));
}

Value iota(const Dims& shape, const AxisRef& axis, DType dtype) {
  return written("iota", {}, [&] {
    const auto along = static_cast<std::size_t>(ops::position(parameter("", {dtype, shape}), axis));
    const Value positions = ops::map(lone_leaf(ScalarOp::kIndex, along), {}, shape.sizes());
    return ops::named(cast(positions, dtype), ops::names_of(shape));
  });
}

Value arange(const Operand& start, const std::optional<Operand>& stop, const Operand& step,
             const RangeOptions& options) {
  return written("arange", {start, stop.value_or(0), step}, [&] {
    if (stop && options.count) fail("it takes a stop or a count, not both");
    const Range range =
        stop || options.count ? Range{start, stop.value_or(0), step} : Range{0, start, step};
    Value numbers = options.count ? ops::indices_up_to(*options.count) : steps_of(range);
    if (options.offset != 0) numbers = numbers + ops::as_tensor(options.offset);

    const DType dtype = options.dtype.value_or(range.is_real() ? DType::kF32 : DType::kI64);
    if (const auto first = known(range.start), stride = known(step);
        range.is_real() && first && stride && *stride != 0) {
      if (const Value narrow = without_f64(numbers, options.offset, *first, *stride, dtype))
        return ops::named(narrow, {options.axis});
    }

    const DType wide = range.is_real() ? DType::kF64 : DType::kI64;
    const auto is = [](const Operand& operand, double number) {
      return operand.value() == nullptr && known(operand) == number;
    };
    numbers = cast(numbers, wide);
    if (!is(step, 1)) numbers = numbers * ops::lone(step, wide);
    if (!is(range.start, 0)) numbers = numbers + ops::lone(range.start, wide);
    return ops::named(cast(numbers, dtype), {options.axis});
  });
}

Value linspace(double start, double stop, const Size& num, DType dtype, const std::string& axis) {
  return written("linspace", {}, [&] {
    const Value table = tabulated(num, dtype, [&](double i) {
      const auto last = static_cast<double>(std::max<std::int64_t>(num.value() - 1, 1));
      const double number = i == last ? stop : i * ((stop - start) / last) + start;
      return is_float(dtype) ? number : std::floor(number);
    });
    if (table) return ops::named(table, {axis});

    const Value steps = ops::indices_up_to(num, DType::kF64);
    const Value last = to_value(max(num - 1, 1), DType::kF64);
    const Value numbers = where(equal(steps, last), stop, steps * ((stop - start) / last) + start);
    return ops::named(cast(is_float(dtype) ? numbers : floor(numbers), dtype), {axis});
  });
}

Value eye(const Size& n, const std::optional<Size>& m, const Size& k, DType dtype) {
  return written("eye", {}, [&] {
    const Dims shape{n, m.value_or(n)};
    return cast(equal(iota(shape, 1) - iota(shape, 0), ops::as_tensor(k)), dtype);
  });
}

Value one_hot(const Value& idx, const Size& num_classes, DType dtype, const std::string& axis) {
  return written("one_hot", {idx}, [&] {
    if (!is_integer(idx.dtype())) fail("{} must hold integers", ops::mention(idx));
    const Value given = cast(ops::bare(idx), DType::kI64);
    const Value classes = given + ops::zeros_if_in_range(given, num_classes, false);
    Names names = ops::names_of(idx);
    names.push_back(axis);
    const Value is_hot = equal(expand_dims(classes, -1), ops::indices_up_to(num_classes));
    return ops::named(cast(is_hot, dtype), names);
  });
}

Values meshgrid(const Values& operands, GridOrder indexing) {
  return written("meshgrid", {operands.begin(), operands.end()}, [&] {
    Dims grid;
    for (const Value& x : operands)
      grid.push_back(x.rank() == 1 ? x.type().axes[0] : Axis{x.type().count()});
    Ints places = ops::all_axes(grid.size());
    if (indexing == GridOrder::kXy && grid.size() > 1) std::swap(places[0], places[1]);
    grid = ops::permuted<Axis>(grid, places);
    Values stretched;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      Sizes alone(grid.size(), 1);
      alone.begin()[places[i]] = operands[i].type().count();
      stretched.push_back(
          ops::named(broadcast_to(reshape(operands[i], alone), grid.sizes()), ops::names_of(grid)));
    }
    return stretched;
  });
}

Value to_value(const Size& size, DType dtype) {
  if (size.is_constant())
    return constant(filled(dtype, {}, Scalar::of_integer(dtype, size.value())));
  return cast(ops::map(lone_leaf(ScalarOp::kArgument, 0), {}, {}, {size}), dtype);
}

Size to_size(const Value& x) {
  return written("to_size", {x}, [&]() -> Size {
    if (is_float(x.dtype())) fail("a size must be an integer, not {}", x.dtype());
    const Value element = only_element(x);
    const std::optional<Scalar> held = ops::filling(x);
    if (held && x.type().is_static())
      return x.dtype() == DType::kU64 && held->integer() < 0 ? Trace::kEndless : held->integer();
    const bool is_narrowed = x.dtype() == DType::kI32 && ops::is(element, ScalarOp::kCast);
    if (const auto size = ops::size_held_by(is_narrowed ? element.node().inputs[0] : element))
      return *size;
    return Trace::measure(element);
  });
}

}  // namespace spool

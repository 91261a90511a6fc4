#include "ops/reduce.hpp"

#include <spool/ops/sort.hpp>

#include <algorithm>
#include <cmath>
#include <functional>

#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

Value reduce(std::string fold, const Values& xs, const Sizes& kept) {
  Expression body;
  for (const Value& x : xs) {
    body.results.push_back(body.add_leaf(ScalarOp::kInput, x.dtype(), body.results.size()));
  }
  Sizes arguments = xs[0].sizes();
  arguments.insert(arguments.end(), kept.begin(), kept.end());
  return make(ops::kReduce, xs,
              {{"body", std::move(body)}, {"fold", std::move(fold)}, {"rank", std::ssize(kept)}},
              std::move(arguments));
}

Values grad_of_reduce(const Backward& b) {
  Values gradients(b.gradients.size());
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const Value& dy = b.gradients[i];
    const Value& x = b.input(i);
    if (!dy) continue;
    if (b.node.attributes.text("fold") == "sum") {
      gradients[i] = broadcast_to(dy, x.sizes());
    } else if (b.node.attributes.text("fold") == "product") {
      // The product of the others, which dividing by x would not give where x is 0.
      const Value is_zero = equal(x, 0);
      const Value ones = cast(is_zero, dy.dtype());
      const Value factors = where(is_zero, 1, cast(x, dy.dtype()));
      const Value others = reduce("product", {factors}, dy.sizes()) / factors;
      gradients[i] = where(equal(ops::sum_to(ones, dy.sizes()), ones), dy * others, 0);
    } else {  // Those that tie for the extreme share its gradient equally.
      const Value won = cast(equal(x, b.node.result(i)), dy.dtype());
      gradients[i] = won * (dy / ops::sum_to(won, dy.sizes()));
    }
  }
  return gradients;
}

Value reduce_transposed(const Node& node, const Values& inputs, const Ints& order) {
  return reduce(node.attributes.text("fold"), inputs,
                ops::permuted<Size>(node.types[0].sizes(), ops::inverse(order)));
}

const Op kKnownSum{.name = "with_known_sum",
                   .infer = [](const Infer& op) { return Types{op[0]}; },
                   .expand = [](const Node& node) { return Values{node.inputs[0]}; }};

/// The axes that a reduction is over, by position.
struct Over {
  /// Folds x, which has no names.
  Value fold(std::string how, const Value& x) const {
    Sizes kept = x.sizes();
    for (const std::int64_t axis : axes) kept[static_cast<std::size_t>(axis)] = 1;
    return finish(reduce(std::move(how), {x}, kept));
  }
  Value finish(const Value& folded) const { return keepdims ? folded : squeeze(folded, axes); }
  Over keeping() const { return {axes, true}; }
  Size count(const Value& x) const { return product(ops::permuted<Size>(x.sizes(), axes)); }

  Ints axes;
  bool keepdims;
};

Value reduction(std::string_view operation, const Value& x, const AxisRefs& axis, bool keepdims,
                const std::function<Value(const Value&, const Over&)>& body) {
  return ops::written(operation, {x}, [&] {
    const Over over{ops::positions(x, axis), keepdims};
    Names names;
    for (const std::int64_t each : ops::all_axes(x.rank())) {
      if (keepdims || std::ranges::count(over.axes, each) == 0)
        names.push_back(x.type().axes[static_cast<std::size_t>(each)].name);
    }
    return ops::named(body(ops::bare(x), over), names);
  });
}

/// As `reduction`, for a body that takes f32 or f64: a narrow float would overflow in a sum. Floats
/// get their type back.
Value real_reduction(std::string_view operation, const Value& x, const AxisRefs& axis,
                     bool keepdims, const std::function<Value(const Value&, const Over&)>& body) {
  return reduction(operation, x, axis, keepdims, [&](const Value& v, const Over& over) {
    const Value result = body(cast(v, v.dtype() == DType::kF64 ? DType::kF64 : DType::kF32), over);
    return is_float(v.dtype()) ? cast(result, v.dtype()) : result;
  });
}

Value bools_as(DType dtype, const Value& x) {
  return x.dtype() == DType::kBool ? cast(x, dtype) : x;
}

Value extreme(std::string how, const Value& x, const Over& over) {
  return cast(over.fold(std::move(how), bools_as(DType::kU8, x)), x.dtype());
}

Value average(const Value& x, const Over& over) {
  return over.fold("sum", x) / to_value(over.count(x), x.dtype());
}

Value variance(const Value& x, const Over& over, std::int64_t ddof) {
  const Value centered = x - average(x, over.keeping());
  return over.fold("sum", centered * centered) / to_value(max(over.count(x) - ddof, 0), x.dtype());
}

/// The square root, with a gradient of 0 at 0, as PyTorch's `norm` and `std` have.
Value root(const Value& x) {
  const Value is_zero = equal(x, 0);
  return where(is_zero, 0, sqrt(where(is_zero, 1, x)));
}

Value middle(const Value& x, const Over& over) {
  Ints order = ops::all_axes(x.rank());
  for (const std::int64_t axis : over.axes) std::erase(order, axis);
  Sizes rows = ops::permuted<Size>(x.sizes(), order);
  order.insert(order.end(), over.axes.begin(), over.axes.end());
  rows.push_back(over.count(x));
  const Value all = reshape(transpose(x, order), rows);
  rows.back() = max(rows.back(), 1);  // A NaN stands in for nothing.
  const Value sorted = sort(ops::filled_up(all, -1, rows.back(), NAN)).values;
  const auto at = [&](const Size& position) { return ops::narrow(sorted, -1, position, 1); };
  const Size last = rows.back() - 1;
  const Value halfway = at(last / 2) * 0.5 + at(rows.back() / 2) * 0.5;
  Sizes kept = x.sizes();
  for (const std::int64_t axis : over.axes) kept.begin()[axis] = 1;
  return over.finish(reshape(where(isnan(at(last)), at(last), halfway), kept));
}

Value log_sum_exp(const Value& x, const Over& over) {
  const Value largest = over.keeping().fold("max", stop_gradient(x));
  const Value shift = where(isfinite(largest), largest, 0);
  return over.finish(log(over.keeping().fold("sum", exp(x - shift))) + shift);
}

}  // namespace

namespace ops {

const Op kReduce{.name = "reduce",
                 .primitive = &primitives::kReduce,
                 .grad = grad_of_reduce,
                 .transposed = reduce_transposed};

Values sums_to(const Values& xs, const Sizes& sizes) {
  Sizes kept = sizes;
  kept.insert(kept.begin(), xs[0].rank() - sizes.size(), 1);
  Values sums = kept == xs[0].sizes() ? xs : reduce("sum", xs, kept).node().results();
  for (Value& each : sums) each = reshape(each, sizes);
  return sums;
}

Value sum_to(const Value& x, const Sizes& sizes) {
  if (x.node().is(kKnownSum)) {
    const Value& total = x.node().inputs[1];
    Sizes kept = sizes;
    kept.insert(kept.begin(), x.rank() - sizes.size(), 1);
    if (kept == total.sizes()) return reshape(total, sizes);
  }
  return sums_to({x}, sizes)[0];
}

Value with_known_sum(const Value& x, const Value& total) { return make(kKnownSum, {x, total}); }

}  // namespace ops

Value sum(const Value& x, const AxisRefs& axis, bool keepdims) {
  return reduction("sum", x, axis, keepdims, [](const Value& v, const Over& over) {
    return over.fold("sum", bools_as(DType::kI64, v));
  });
}

Value prod(const Value& x, const AxisRefs& axis, bool keepdims) {
  return reduction("prod", x, axis, keepdims, [](const Value& v, const Over& over) {
    return over.fold("product", bools_as(DType::kI64, v));
  });
}

Value mean(const Value& x, const AxisRefs& axis, bool keepdims) {
  return real_reduction("mean", x, axis, keepdims, average);
}

Value median(const Value& x, const AxisRefs& axis, bool keepdims) {
  return real_reduction("median", x, axis, keepdims, middle);
}

Value amax(const Value& x, const AxisRefs& axis, bool keepdims) {
  return reduction("amax", x, axis, keepdims,
                   [](const Value& v, const Over& over) { return extreme("max", v, over); });
}

Value amin(const Value& x, const AxisRefs& axis, bool keepdims) {
  return reduction("amin", x, axis, keepdims,
                   [](const Value& v, const Over& over) { return extreme("min", v, over); });
}

Value all(const Value& x, const AxisRefs& axis, bool keepdims) {
  return reduction("all", x, axis, keepdims, [](const Value& v, const Over& over) {
    return extreme("min", cast(v, DType::kBool), over);
  });
}

Value any(const Value& x, const AxisRefs& axis, bool keepdims) {
  return reduction("any", x, axis, keepdims, [](const Value& v, const Over& over) {
    return extreme("max", cast(v, DType::kBool), over);
  });
}

Value count_nonzero(const Value& x, const AxisRefs& axis, bool keepdims) {
  return reduction("count_nonzero", x, axis, keepdims, [](const Value& v, const Over& over) {
    return over.fold("sum", cast(cast(v, DType::kBool), DType::kI64));
  });
}

Value logsumexp(const Value& x, const AxisRefs& axis, bool keepdims) {
  return real_reduction("logsumexp", x, axis, keepdims, log_sum_exp);
}

Value norm(const Value& x, const AxisRefs& axis, bool keepdims) {
  return real_reduction("norm", x, axis, keepdims, [](const Value& v, const Over& over) {
    return root(over.fold("sum", v * v));
  });
}

Value var(const Value& x, const AxisRefs& axis, bool keepdims, std::int64_t ddof) {
  return real_reduction("var", x, axis, keepdims,
                        [&](const Value& v, const Over& over) { return variance(v, over, ddof); });
}

Value stddev(const Value& x, const AxisRefs& axis, bool keepdims, std::int64_t ddof) {
  return real_reduction("stddev", x, axis, keepdims, [&](const Value& v, const Over& over) {
    return root(variance(v, over, ddof));
  });
}

}  // namespace spool

// A random number is a hash of its position, its node's seed, the iterations of the loops around
// that, and the count of the session's calls. So it is the same on any device and for any threads.
#include <bit>
#include <numbers>

#include "onnx/operators/families.hpp"
#include "onnx/scope.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"

namespace spool::onnx {
namespace {

/// A permutation of u32 in which each bit of the result depends on all of x's. The numbers are
/// those of MurmurHash3's last step.
Value scramble(Value x) {
  x = ops::bit_xor(x, ops::shift_right(x, 16)) * 0x85ebca6bU;
  x = ops::bit_xor(x, ops::shift_right(x, 13)) * 0xc2b2ae35U;
  return ops::bit_xor(x, ops::shift_right(x, 16));
}

/// f32 from 0 up to 1, other ones at each use.
Value uniform(Call& c, const Sizes& sizes, std::optional<float> seed) {
  Context& context = c.scope().context;
  if (!context.calls) context.calls = global("random.calls", Tensor::scalar(std::int64_t{0}));
  Values counters = c.scope().iterations();
  counters.insert(counters.begin(), {to_value(++context.draws), context.calls});
  Value key = to_value(std::bit_cast<std::uint32_t>(seed.value_or(0)), DType::kU32);
  for (const Value& counter : counters) key = scramble(key + cast(counter, DType::kU32));

  const Value positions = ops::arange(product(sizes), DType::kU32);
  const Value bits = scramble(ops::bit_xor(scramble(positions + key), scramble(ops::bit_not(key))));
  return reshape(cast(cast(ops::shift_right(bits, 8), DType::kI32), DType::kF32) * 0x1p-24, sizes);
}

Value uniform(Call& c, const Sizes& sizes) { return uniform(c, sizes, c.find<float>("seed")); }

Value between(Call& c, const Sizes& sizes) {
  const double low = c.real("low", 0);
  return uniform(c, sizes) * (c.real("high", 1) - low) + low;
}

/// By Box and Muller's method.
Value normal(Call& c, const Sizes& sizes) {
  const Value radius = sqrt(log(1 - uniform(c, sizes)) * -2);
  const Value angle = uniform(c, sizes) * (2 * std::numbers::pi);
  return radius * ops::cos(angle) * c.real("scale", 1) + c.real("mean", 0);
}

template <auto kDraw>
Replacement of_shape(Call& c) {
  const Ints shape = c.get<Ints>("shape");
  return cast(kDraw(c, {shape.begin(), shape.end()}), c.dtype("dtype", DType::kF32));
}

template <auto kDraw>
Replacement like_input(Call& c) {
  return cast(kDraw(c, c[0].sizes()), c.dtype("dtype", c[0].dtype()));
}

Value bernoulli(Call& c, const Sizes& sizes) {
  return less(uniform(c, sizes), cast(c[0], DType::kF32));
}

Replacement convert_multinomial(Call& c) {
  if (c[0].rank() != 2) fail("it takes [batch, class], not {}", c[0].type());
  const Value running = expand_dims(ops::cumulate(softmax(cast(c[0], DType::kF32)), 1), {1});
  const Value total = amax(running, Ints{2}, true);
  const Value drawn = uniform(c, {c[0].size(0), c.integer("sample_size", 1), 1}) * total;
  const Value passed = logical_and(less_equal(running, drawn), less(running, total));
  return sum(cast(passed, c.dtype("dtype", DType::kI32)), Ints{2});
}

/// (x, factors). It is their product, except in the "predict" of a training tape.
const Op kDropout{
    .name = "dropout",
    .infer = [](const Infer& op) { return Types{op[0]}; },
    .expand = [](const Node& node) { return Values{node.inputs[0] * node.inputs[1]}; },
    .grad =
        [](const Backward& b) {
          return Values{b.dy() * b.input(1), {}};
        },
    .inference = [](const Node& node) { return Values{node.inputs[0]}; },
};

Replacement convert_dropout(Call& c) {
  c.ignore("ratio");  // Before opset 12, a model could not ask for training.
  c.ignore("is_test");
  const auto seed = static_cast<float>(c.integer("seed", 0));
  const Value& x = c[0];
  if (!c.has_input(2) || c.scope().context.known.find(c[2]) == Sizes{0})
    return Values{x, full(Type{c.opset < 10 ? x.dtype() : DType::kBool, x.type().axes}, 1)};

  const Value asked = c.has_input(1) ? cast(c[1], DType::kF32) : ops::scalar(DType::kF32, 0.5);
  const Value ratio = where(reshape(c[2], {}), reshape(asked, {}), 0);
  const Value kept = greater_equal(uniform(c, x.sizes(), seed), ratio);
  const Value wide = ops::widened(x);
  const Value factors = where(kept, 1 / (1 - cast(ratio, wide.dtype())), 0);
  return Values{cast(make(kDropout, {wide, factors}), x.dtype()), kept};
}

constexpr Operator kOperators[] = {
    {"Bernoulli", like_input<bernoulli>},       {"Dropout", convert_dropout},
    {"Multinomial", convert_multinomial},       {"RandomNormal", of_shape<normal>},
    {"RandomNormalLike", like_input<normal>},   {"RandomUniform", of_shape<between>},
    {"RandomUniformLike", like_input<between>},
};

}  // namespace

const Family kRandomFamily{"Random numbers", kOperators};

}  // namespace spool::onnx

#include <bit>

#include "onnx/operators/families.hpp"
#include "onnx/scope.hpp"
#include "ops/control.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/random.hpp"

namespace spool::onnx {
namespace {

std::uint32_t key_of(double seed) { return std::bit_cast<std::uint32_t>(static_cast<float>(seed)); }

/// The counter is another at each use, in each iteration and in each call.
Value uniform(double seed, const Sizes& sizes) {
  return random_uniform(sizes, key_of(seed), 0, ops::next_random_counter());
}

Value uniform(Call& c, const Sizes& sizes) { return uniform(c.real("seed", 0), sizes); }

Value between(Call& c, const Sizes& sizes) {
  const double low = c.real("low", 0);
  return uniform(c, sizes) * (c.real("high", 1) - low) + low;
}

Value normal(Call& c, const Sizes& sizes) {
  const auto key = key_of(c.real("seed", 0));
  return random_normal(sizes, key, 0, ops::next_random_counter()) * c.real("scale", 1) +
         c.real("mean", 0);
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

Replacement convert_dropout(Call& c) {
  c.ignore("ratio");  // Before opset 12, a model could not ask for training.
  c.ignore("is_test");
  const auto seed = static_cast<double>(c.integer("seed", 0));
  const Value& x = c[0];
  if (!c.has_input(2) || c.scope().context.known.find(c[2]) == Sizes{0} ||
      (c.has_input(1) && ops::is_filled_with(c[1], 0))) {
    return Values{x, full(Type{c.opset < 10 ? x.dtype() : DType::kBool, x.type().axes}, 1)};
  }

  const Value asked = c.has_input(1) ? cast(c[1], DType::kF32) : ops::scalar(DType::kF32, 0.5);
  const Value ratio = where(reshape(c[2], {}), reshape(asked, {}), 0);
  const Value wide = ops::widened(x);
  const auto [result, kept] = ops::dropout(wide, ratio, 1 / (1 - cast(ratio, wide.dtype())),
                                           key_of(seed), ops::next_random_counter());
  return Values{cast(result, x.dtype()), kept};
}

constexpr Operator kRandomOperators[] = {
    {"Bernoulli", like_input<bernoulli>},       {"Dropout", convert_dropout},
    {"Multinomial", convert_multinomial},       {"RandomNormal", of_shape<normal>},
    {"RandomNormalLike", like_input<normal>},   {"RandomUniform", of_shape<between>},
    {"RandomUniformLike", like_input<between>},
};

}  // namespace

const Family kRandomFamily{"Random numbers", kRandomOperators};

}  // namespace spool::onnx

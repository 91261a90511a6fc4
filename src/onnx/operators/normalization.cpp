#include "onnx/operators/normalization.hpp"

#include <algorithm>

#include "onnx/operators/families.hpp"
#include "onnx/operators/operands.hpp"
#include "ops/elementwise.hpp"
#include "ops/normalization.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace {

/// LRN takes a step for each channel in its window. Real ones have about five.
constexpr std::int64_t kMaxLrnSize = 1024;

Ints axes_from(std::int64_t axis, std::size_t rank) {
  const Ints axes = ops::all_axes(rank);
  return {axes.begin() + static_cast<std::ptrdiff_t>(resolve_axis(axis, rank)), axes.end()};
}

Replacement convert_batch_normalization(Call& c) {
  c.ignore("is_test");  // The count of outputs says the same.
  const bool training = c.opset >= 14 ? c.flag("training_mode") : c.wants_output(1);
  const bool per_position = !c.flag("spatial", true) && c[1].rank() > 1;
  // Inputs of mixed types meet in one that holds them all.
  const auto any_is = [&](auto test) {
    return std::ranges::any_of(c.inputs(), test, &Value::dtype);
  };
  DType dtype = c[0].dtype();
  if (any_is([&](DType each) { return each != dtype; }))
    dtype = any_is([](DType each) { return each == DType::kF64; }) ? DType::kF64 : DType::kF32;

  Values inputs{cast(c[0], dtype)};
  if (c[0].rank() == 1) inputs[0] = expand_dims(inputs[0], {1});
  if (per_position) inputs[0] = flatten(inputs[0], 1);
  for (std::size_t input = 1; input < 5; ++input)
    inputs.push_back(cast(per_position ? flatten(c[input]) : c[input], dtype));
  // ONNX's momentum is the old statistics' share, and its running variance is the biased one.
  Values results = ops::batch_norm_results(inputs, {.training = training,
                                                    .momentum = 1 - c.real("momentum", 0.9F),
                                                    .eps = c.real("epsilon", 1e-5F),
                                                    .unbiased = false});
  if (training && c.output_count() > 3) {
    const ops::Moments batch(ops::channels_last(inputs[0]), ops::all_axes(inputs[0].rank() - 1), 0);
    results.insert(results.end(), {batch.average, batch.variance});
  }
  for (std::size_t output = 0; output < results.size(); ++output) {
    const Value& like = c[output == 0 ? 0 : 3];
    results[output] = cast(reshape(results[output], like.sizes()), like.dtype());
  }
  return results;
}

Replacement convert_layer_normalization(Call& c) {
  const DType stash = c.dtype("stash_type", DType::kF32);
  const std::int64_t axis = c.integer("axis", -1);
  const double epsilon = c.real("epsilon", 1e-5F);
  const ops::Moments moments(ops::widened(c[0]), axes_from(axis, c[0].rank()), epsilon);
  return Values{layer_normalize(c[0], c[1], c.optional(2), axis, epsilon),
                cast(moments.average, stash), cast(moments.inverse_deviation, stash)};
}

Replacement convert_rms_normalization(Call& c) {
  c.ignore("stash_type");  // The statistics are never narrower than f32.
  const Value normal = rms_normalize(c[0], c.integer("axis", -1), c.real("epsilon", 1e-5F));
  return cast(normal, c[1].dtype()) * c[1];
}

/// Normalises input 0 over its space and each of the groups of its channels. The scale and the bias
/// have `parameters` elements: one for each channel, or one for each group.
Value normalize_groups(Call& c, const Size& groups, const Size& parameters) {
  const Value x = ops::widened(c[0]);
  const Size& batch = x.size(0);
  const Size& channels = x.size(1);
  // From [rows, count] to [rows, channels, 1...].
  const auto per_channel = [&](const Value& values, const Size& rows, const Size& count) {
    const Size members = count == channels ? 1 : channels / count;
    Sizes sizes(x.rank(), 1);
    sizes[0] = rows;
    sizes[1] = channels;
    return reshape(broadcast_to(reshape(values, {rows, count, 1}), {rows, count, members}), sizes);
  };
  // Space first, so that the image is read in whichever layout it has.
  const auto average = [&](const Value& values) {
    Value means = x.rank() > 2 ? mean(values, axes_from(2, x.rank()), true) : values;
    if (groups == channels) return means;
    means = mean(reshape(means, {batch, groups, channels / groups}), Ints{2});
    return per_channel(means, batch, groups);
  };
  const Value centred = x - average(x);
  const Value factor = rsqrt(average(centred * centred) + c.real("epsilon", 1e-5F)) *
                       per_channel(cast(c[1], x.dtype()), 1, parameters);
  return cast(centred * factor + per_channel(cast(c[2], x.dtype()), 1, parameters), c[0].dtype());
}

Replacement convert_instance_normalization(Call& c) {
  return normalize_groups(c, c[0].size(1), c[0].size(1));
}

Replacement convert_group_normalization(Call& c) {
  c.ignore("stash_type");
  const std::int64_t groups = positive(c, "num_groups");
  const Size& channels = c[0].size(1);
  if (surely_differ(channels / groups * groups, channels))
    fail("{} channels do not make {} groups", channels, groups);
  return normalize_groups(c, groups, c.opset < 21 ? groups : channels);
}

Replacement convert_lp_normalization(Call& c) {
  const Value x = ops::widened(c[0]);
  const Ints axis{c.integer("axis", -1)};
  const std::int64_t p = c.integer("p", 2);
  if (p != 1 && p != 2) fail("p must be 1 or 2, not {}", p);
  const Value norm = p == 1 ? sum(abs(x), axis, true) : sqrt(sum(x * x, axis, true));
  return cast(x / where(equal(norm, 0), 1, norm), c[0].dtype());
}

Replacement convert_mean_variance_normalization(Call& c) {
  const ops::Moments moments(ops::widened(c[0]), c.find<Ints>("axes").value_or(Ints{0, 2, 3}), 0);
  return cast(moments.centred / (sqrt(moments.variance) + 1e-9), c[0].dtype());
}

Replacement convert_lrn(Call& c) {
  const std::int64_t size = positive(c, "size");
  if (size > kMaxLrnSize) fail("size must be at most {}, not {}", kMaxLrnSize, size);
  const Value x = ops::widened(c[0]);
  const Size& channels = x.size(1);
  Sizes before(x.rank(), 0);
  Sizes after(x.rank(), 0);
  before[1] = (size - 1) / 2;
  after[1] = size / 2;
  const Value squares = pad(x * x, before, after);
  Value total = ops::narrow(squares, 1, 0, channels);
  for (std::int64_t start = 1; start < size; ++start)
    total = total + ops::narrow(squares, 1, start, channels);
  const Value base =
      total * (c.real("alpha", 1e-4F) / static_cast<double>(size)) + c.real("bias", 1);
  return cast(x * pow(base, -c.real("beta", 0.75F)), c[0].dtype());
}

constexpr Operator kNormalizationOperators[] = {
    {"BatchNormalization", convert_batch_normalization},
    {"GroupNormalization", convert_group_normalization},
    {"InstanceNormalization", convert_instance_normalization},
    {"LRN", convert_lrn},
    {"LayerNormalization", convert_layer_normalization},
    {"LpNormalization", convert_lp_normalization},
    {"MeanVarianceNormalization", convert_mean_variance_normalization},
    {"RMSNormalization", convert_rms_normalization},
};

}  // namespace

const Family kNormalizationFamily{"Normalisation", kNormalizationOperators};

Value inverse_rms(const Value& x, std::int64_t axis, double epsilon) {
  return ops::inverse_rms(x, axes_from(axis, x.rank()), epsilon);
}

Value rms_normalize(const Value& x, std::int64_t axis, double epsilon) {
  return rms_norm(x, {}, epsilon, axes_from(axis, x.rank()));
}

Value layer_normalize(const Value& x, const Value& scale, const Value& bias, std::int64_t axis,
                      double epsilon) {
  const Sizes sizes = x.sizes();
  const Sizes row(sizes.end() - std::ssize(axes_from(axis, x.rank())), sizes.end());
  const auto normalize = [&](const Value& factor, const Value& shift) {
    const auto as_row = [&](const Value& value) { return flatten(broadcast_to(value, row)); };
    return reshape(layer_norm(flatten(x, axis), as_row(factor), as_row(shift), epsilon), sizes);
  };
  const Value zero = ops::scalar(x.dtype(), 0);
  const Value factor = cast(scale, x.dtype());
  const Value shift = bias ? cast(bias, x.dtype()) : zero;
  if (std::max(factor.rank(), shift.rank()) <= row.size()) return normalize(factor, shift);
  return normalize(ops::scalar(x.dtype(), 1), zero) * broadcast_to(factor, sizes) +
         broadcast_to(shift, sizes);
}

}  // namespace spool::onnx

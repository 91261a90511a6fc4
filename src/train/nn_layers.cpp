#include <spool/nn/layers.hpp>

#include <algorithm>

#include "core/text.hpp"
#include "ops/axes.hpp"
#include "train/nn_weights.hpp"

namespace spool::nn {
namespace {

/// The names of a weight's axes. One of `out` that is also among `in` goes without.
Names weight_axes(Names out, const Names& in) {
  for (const std::string& name : in) std::ranges::replace(out, name, std::string());
  out.insert(out.end(), in.begin(), in.end());
  return out;
}

WindowOptions pool_window(const PoolOptions& options) {
  return {.stride = options.stride ? Ints(*options.stride) : Ints(),
          .padding = {options.padding.begin(), options.padding.end()},
          .axes = options.axes};
}

/// A norm's weight. If it has none, ones tell the operation its axes.
Value or_ones(const Value& weight, const Features& shape, const Value& x) {
  return weight ? weight
                : with_axes(ones(Type::of(x.dtype(), shape.shape).axes, x.dtype()), shape.names);
}

}  // namespace

Features::Features(std::initializer_list<Dims::Item> axes) {
  const Type type{DType::kF32, Dims(axes)};
  names = ops::names_of(type.axes);
  shape = type.shape();
  element_count(shape);  // Refuses a negative size.
}

const std::string& Features::name() const {
  if (names.size() != 1) fail("this layer takes one axis, not {}", names.size());
  return names[0];
}

std::int64_t Features::size() const {
  name();
  return shape[0];
}

Padding::Padding(const char* word) : is_same(std::string_view(word) == "same") {
  if (!is_same && std::string_view(word) != "valid")
    fail("padding must be numbers, 'same' or 'valid', not {}", quote(word));
}

Linear::Linear(Module* owner, std::string name, const Features& in_features,
               const Features& out_features, bool bias)
    : Module(owner, std::move(name)), out_(out_features.names) {
  if (std::ranges::count(in_features.names, "") == 0) over_ = in_features.names;
  const double bound = inverse_root(element_count(in_features.shape));
  weight.reset(uniform(append(out_features.shape, in_features.shape), bound),
               weight_axes(out_, in_features.names));
  if (bias) this->bias.reset(uniform(out_features.shape, bound), out_);
}

Value Linear::forward(const Value& x) const {
  const Value y = linear(x, weight, bias, over_);
  Names names = ops::names_of(y);
  std::ranges::copy(out_, names.end() - std::ssize(out_));
  return with_axes(y, names);
}

Embedding::Embedding(Module* owner, std::string name, const Features& num_embeddings,
                     const Features& embedding_dim)
    : Module(owner, std::move(name)) {
  Names axes = embedding_dim.names;
  axes.insert(axes.begin(), num_embeddings.name());
  weight.reset(normal(append({num_embeddings.size()}, embedding_dim.shape)), axes);
}

Value Embedding::forward(const Value& x) const { return take(weight, x, 0); }

Convolution::Convolution(Module* owner, std::string name, const Features& in, const Features& out,
                         const Extents& kernel, const ConvOptions& options, std::size_t rank,
                         bool is_transposed)
    : Module(owner, std::move(name)),
      window_{.stride = options.stride,
              .padding = {options.padding.each.begin(), options.padding.each.end()},
              .dilation = options.dilation},
      groups_(options.groups),
      is_transposed_(is_transposed) {
  const std::int64_t groups = options.groups;
  if (groups < 1 || in.size() % groups != 0 || out.size() % groups != 0) {
    fail("{}: {} and {} channels do not divide into {} groups", describe("Conv", path()), in.size(),
         out.size(), groups);
  }
  Names space = options.axes.empty() ? Names(rank) : options.axes;
  const auto fits = [&](const Ints& each) { return each.size() == 1 || each.size() == rank; };
  if (!fits(kernel) || !fits(options.dilation) || space.size() != rank)
    fail("{}: it has {} spatial axes", describe("Conv", path()), rank);
  if (options.padding.is_same) {
    if (is_transposed || std::ranges::any_of(options.stride, [](auto step) { return step != 1; }))
      fail("{}: padding 'same' needs a stride of 1, and no transposition",
           describe("Conv", path()));
    for (std::size_t axis = 0; axis < rank; ++axis) {
      const Size total =
          Size(kernel[axis % kernel.size()] - 1) * options.dilation[axis % options.dilation.size()];
      window_.pad_before.push_back(total / 2);
      window_.pad_after.push_back(total - total / 2);
    }
  }
  Names axes = weight_axes({out.name()}, {in.name()});
  if (is_transposed) std::swap(axes[0], axes[1]);
  axes.insert(axes.end(), space.begin(), space.end());

  Shape filter{(is_transposed ? out : in).size() / groups};
  for (std::size_t axis = 0; axis < rank; ++axis) filter.push_back(kernel[axis % kernel.size()]);
  const double bound = inverse_root(element_count(filter));
  weight.reset(uniform(append({(is_transposed ? in : out).size()}, filter), bound), axes);
  if (options.bias) bias.reset(uniform({out.size()}, bound), out.names);
}

Value Convolution::forward(const Value& x) const {
  return (is_transposed_ ? conv_transpose : conv)(x, weight, bias, window_, groups_);
}

MaxPool::MaxPool(Module* owner, std::string name, const Extents& kernel_size,
                 const PoolOptions& options)
    : Module(owner, std::move(name)), kernel_(kernel_size), window_(pool_window(options)) {}

Value MaxPool::forward(const Value& x) const { return max_pool(x, kernel_, window_); }

AvgPool::AvgPool(Module* owner, std::string name, const Extents& kernel_size,
                 const PoolOptions& options)
    : Module(owner, std::move(name)), kernel_(kernel_size), window_(pool_window(options)) {}

Value AvgPool::forward(const Value& x) const { return avg_pool(x, kernel_, window_); }

BatchNorm::BatchNorm(Module* owner, std::string name, const Features& num_features, double eps,
                     double momentum, bool affine)
    : Module(owner, std::move(name)),
      running_mean(this, "running_mean", repeated({num_features.size()}, 0), num_features.names),
      running_var(this, "running_var", repeated(num_features.shape, 1), num_features.names),
      options_{.momentum = momentum, .eps = eps} {
  if (!affine) return;
  weight.reset(repeated(num_features.shape, 1), num_features.names);
  bias.reset(repeated(num_features.shape, 0), num_features.names);
}

Value BatchNorm::forward(const Value& x) const {
  BatchNormOptions options = options_;
  options.training = training();
  return batch_norm(x, running_mean, running_var, weight, bias, options);
}

LayerNorm::LayerNorm(Module* owner, std::string name, const Features& normalized_shape, double eps,
                     bool elementwise_affine, bool bias)
    : Module(owner, std::move(name)), shape_(normalized_shape), eps_(eps) {
  if (!elementwise_affine) return;
  weight.reset(repeated(normalized_shape.shape, 1), normalized_shape.names);
  if (bias) this->bias.reset(repeated(normalized_shape.shape, 0), normalized_shape.names);
}

Value LayerNorm::forward(const Value& x) const {
  return layer_norm(x, or_ones(weight, shape_, x), bias, eps_);
}

RMSNorm::RMSNorm(Module* owner, std::string name, const Features& normalized_shape,
                 std::optional<double> eps, bool elementwise_affine)
    : Module(owner, std::move(name)), shape_(normalized_shape), eps_(eps) {
  if (elementwise_affine) weight.reset(repeated(normalized_shape.shape, 1), normalized_shape.names);
}

Value RMSNorm::forward(const Value& x) const {
  return rms_norm(x, or_ones(weight, shape_, x), eps_);
}

Dropout::Dropout(Module* owner, std::string name, double p)
    : Module(owner, std::move(name)), p_(p) {}

Value Dropout::forward(const Value& x) const { return training() ? dropout(x, p_) : x; }

}  // namespace spool::nn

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

WindowOptions pool_window(const Extents& kernel, const PoolOptions& options) {
  return {.strides = options.stride.value_or(kernel),
          .padding = {options.padding.begin(), options.padding.end()},
          .axes = options.axes};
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

Linear::Linear(Module* owner, std::string name, const Features& in, const Features& out,
               bool with_bias)
    : Module(owner, std::move(name)), out_(out.names) {
  if (std::ranges::count(in.names, "") == 0) over_ = in.names;
  const double bound = inverse_root(element_count(in.shape));
  weight.reset(uniform(append(out.shape, in.shape), bound), weight_axes(out.names, in.names));
  if (with_bias) bias.reset(uniform(out.shape, bound), out.names);
}

Value Linear::forward(const Value& x) const {
  const Value y = linear(x, weight, bias, over_);
  Names names = ops::names_of(y);
  std::ranges::copy(out_, names.end() - std::ssize(out_));
  return with_axes(y, names);
}

Embedding::Embedding(Module* owner, std::string name, const Features& rows, const Features& out)
    : Module(owner, std::move(name)) {
  Names axes = out.names;
  axes.insert(axes.begin(), rows.name());
  weight.reset(normal(append({rows.size()}, out.shape)), axes);
}

Value Embedding::forward(const Value& x) const { return take(weight, x, 0); }

Convolution::Convolution(Module* owner, std::string name, const Features& in, const Features& out,
                         const Extents& kernel, ConvOptions options, std::size_t rank,
                         bool is_transposed)
    : Module(owner, std::move(name)), options_(std::move(options)), is_transposed_(is_transposed) {
  const std::int64_t groups = options_.groups;
  if (groups < 1 || in.size() % groups != 0 || out.size() % groups != 0) {
    fail("{}: {} and {} channels do not divide into {} groups", describe("Conv", path()), in.size(),
         out.size(), groups);
  }
  Names space = options_.axes.empty() ? Names(rank) : options_.axes;
  if ((kernel.size() != 1 && kernel.size() != rank) || space.size() != rank)
    fail("{}: it has {} spatial axes", describe("Conv", path()), rank);
  Names axes = weight_axes({out.name()}, {in.name()});
  if (is_transposed) std::swap(axes[0], axes[1]);
  axes.insert(axes.end(), space.begin(), space.end());

  Shape filter{(is_transposed ? out : in).size() / groups};
  for (std::size_t axis = 0; axis < rank; ++axis) filter.push_back(kernel[axis % kernel.size()]);
  const double bound = inverse_root(element_count(filter));
  weight.reset(uniform(append({(is_transposed ? in : out).size()}, filter), bound), axes);
  if (options_.bias) bias.reset(uniform({out.size()}, bound), out.names);
}

Value Convolution::forward(const Value& x) const {
  const WindowOptions window{.strides = options_.stride,
                             .dilations = options_.dilation,
                             .padding = {options_.padding.begin(), options_.padding.end()}};
  return (is_transposed_ ? conv_transpose : conv)(x, weight, window, options_.groups, bias);
}

MaxPool::MaxPool(Module* owner, std::string name, const Extents& kernel, const PoolOptions& options)
    : Module(owner, std::move(name)), kernel_(kernel), window_(pool_window(kernel, options)) {}

Value MaxPool::forward(const Value& x) const { return max_pool(x, kernel_, window_); }

AvgPool::AvgPool(Module* owner, std::string name, const Extents& kernel, const PoolOptions& options)
    : Module(owner, std::move(name)), kernel_(kernel), window_(pool_window(kernel, options)) {}

Value AvgPool::forward(const Value& x) const { return average_pool(x, kernel_, window_); }

BatchNorm::BatchNorm(Module* owner, std::string name, const Features& channels, double eps,
                     double momentum)
    : Module(owner, std::move(name)),
      weight(this, "weight", repeated({channels.size()}, 1), channels.names),
      bias(this, "bias", repeated(channels.shape, 0), channels.names),
      running_mean(this, "running_mean", repeated(channels.shape, 0), channels.names),
      running_var(this, "running_var", repeated(channels.shape, 1), channels.names),
      options_{.epsilon = eps, .momentum = momentum} {}

Value BatchNorm::forward(const Value& x) const {
  BatchNormOptions options = options_;
  options.training = training();
  return batch_norm(x, weight, bias, running_mean, running_var, options);
}

LayerNorm::LayerNorm(Module* owner, std::string name, const Features& over, double eps,
                     bool with_bias)
    : Module(owner, std::move(name)),
      weight(this, "weight", repeated(over.shape, 1), over.names),
      eps_(eps) {
  if (with_bias) bias.reset(repeated(over.shape, 0), over.names);
}

Value LayerNorm::forward(const Value& x) const { return layer_norm(x, weight, bias, eps_); }

RMSNorm::RMSNorm(Module* owner, std::string name, const Features& over, double eps)
    : Module(owner, std::move(name)),
      weight(this, "weight", repeated(over.shape, 1), over.names),
      eps_(eps) {}

Value RMSNorm::forward(const Value& x) const { return rms_norm(x, weight, eps_); }

Dropout::Dropout(Module* owner, std::string name, double p)
    : Module(owner, std::move(name)), p_(p) {}

Value Dropout::forward(const Value& x) const { return training() ? dropout(x, p_) : x; }

}  // namespace spool::nn

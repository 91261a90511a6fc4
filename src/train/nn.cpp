#include <spool/nn.hpp>

#include <cmath>

#include "graph/node.hpp"
#include "ops/views.hpp"
#include "train/random.hpp"

namespace spool::nn {
namespace {

thread_local Random initial_weights(0);

/// Uniform within 1 / sqrt(fan_in).
Tensor uniform(const Shape& shape, std::int64_t fan_in) {
  Tensor tensor = Tensor::uninitialized(DType::kF32, shape);
  const double bound = fan_in > 0 ? 1 / std::sqrt(fan_in) : 0;
  for (float& value : tensor.mutable_values<float>())
    value = static_cast<float>(initial_weights.symmetric() * bound);
  return tensor;
}

Tensor repeated(std::int64_t count, double value) {
  return filled(DType::kF32, {count}, Scalar::of(DType::kF32, value));
}

std::string dotted(const std::string& path, const std::string& name) {
  return path.empty() ? name : path + "." + name;
}

}  // namespace

void manual_seed(std::uint64_t seed) { initial_weights = Random(seed); }

Module::Module(const Module* owner, const std::string& name)
    : owner_(owner), path_(owner != nullptr ? dotted(owner->path_, name) : name) {}

Value Module::operator()(const Value& x) const {
  const SourceScope scope(path_);
  return forward(x);
}

Graph Module::trace(const Value& x, const std::string& output) const {
  return {{x}, {{output, (*this)(x)}}};
}

Value Module::parameter(const std::string& name, const Tensor& initial) const {
  return spool::weight(dotted(path_, name), initial);
}

Linear::Linear(const Module* owner, const std::string& name, std::int64_t in, std::int64_t out,
               bool with_bias)
    : Module(owner, name),
      weight(parameter("weight", uniform({out, in}, in))),
      bias(with_bias ? parameter("bias", uniform({out}, in)) : Value()) {}

Value Linear::forward(const Value& x) const {
  const Value y = matmul(x, ops::transpose_matrices(weight).named(weight.name()));
  return bias ? y + bias : y;
}

Conv2d::Conv2d(const Module* owner, const std::string& name, std::int64_t in, std::int64_t out,
               std::int64_t kernel, const Conv2dOptions& options)
    : Module(owner, name), options_(options) {
  if (options.groups < 1 || in % options.groups != 0) {
    fail("{}: {} input channels do not divide into {} groups", describe("Conv2d", name), in,
         options.groups);
  }
  const Shape filter{in / options.groups, kernel, kernel};
  weight = parameter("weight", uniform(append({out}, filter), element_count(filter)));
  if (options.bias) bias = parameter("bias", uniform({out}, element_count(filter)));
}

Value Conv2d::forward(const Value& x) const {
  const Sizes padding(2, options_.padding);
  const Value y =
      conv(x, weight, {Ints(2, options_.stride), Ints(2, options_.dilation), padding, padding},
           options_.groups);
  return bias ? ops::channels_first(ops::channels_last(y) + bias) : y;
}

BatchNorm::BatchNorm(const Module* owner, const std::string& name, std::int64_t channels,
                     double eps, double momentum)
    : Module(owner, name),
      weight(parameter("weight", repeated(channels, 1))),
      bias(parameter("bias", repeated(channels, 0))),
      running_mean(parameter("running_mean", repeated(channels, 0))),
      running_var(parameter("running_var", repeated(channels, 1))),
      options_{.epsilon = eps, .momentum = momentum} {}

Value BatchNorm::forward(const Value& x) const {
  BatchNormOptions options = options_;
  options.training = training();
  return batch_norm(x, weight, bias, running_mean, running_var, options);
}

}  // namespace spool::nn

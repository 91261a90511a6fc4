// Layers, with PyTorch's names, layouts and initial distributions.
#pragma once

#include <spool/ops.hpp>

#include <utility>

namespace spool::nn {

/// Seeds the initial weights of the layers that this thread makes from now on. The seed starts at
/// 0.
SPOOL_API void manual_seed(std::uint64_t seed);

/// A layer or a model: weights, and a function that uses them. A member is made with its owner and
/// its name, which together give the names of its weights:
///
///     struct Classifier : nn::Module {
///       nn::Linear hidden{this, "hidden", 784, 256};  // "hidden.weight" and "hidden.bias"
///       nn::Linear out{this, "out", 256, 10};
///       Value forward(const Value& x) const override { return out(relu(hidden(x))); }
///     };
class SPOOL_API Module {
 public:
  Module() = default;
  /// `owner` may be null; if not, it must outlive this.
  Module(const Module* owner, const std::string& name);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  /// `forward`, with the operations attributed to this module in messages and listings.
  Value operator()(const Value& x) const;

  /// The graph from `x`, made by `input`, to a result called `output`.
  Graph trace(const Value& x, const std::string& output = "output") const;

  /// Whether this module and its members use the batch's statistics. They do at first.
  void train(bool training = true) { training_ = training; }
  bool training() const { return training_ && (owner_ == nullptr || owner_->training()); }

 protected:
  virtual Value forward(const Value& x) const = 0;

  /// A weight of this module.
  Value parameter(const std::string& name, const Tensor& initial) const;

 private:
  const Module* owner_ = nullptr;
  std::string path_;
  bool training_ = true;
};

/// x Wᵀ + b over the last axis.
class SPOOL_API Linear : public Module {
 public:
  Linear(const Module* owner, const std::string& name, std::int64_t in, std::int64_t out,
         bool with_bias = true);

  Value weight;
  Value bias;

 protected:
  Value forward(const Value& x) const override;
};

struct Conv2dOptions {
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
};

/// Over [batch, channel, height, width], with a square kernel.
class SPOOL_API Conv2d : public Module {
 public:
  Conv2d(const Module* owner, const std::string& name, std::int64_t in, std::int64_t out,
         std::int64_t kernel, const Conv2dOptions& options = {});

  Value weight;
  Value bias;

 protected:
  Value forward(const Value& x) const override;

 private:
  Conv2dOptions options_;
};

/// Over [batch, channel, space...].
class SPOOL_API BatchNorm : public Module {
 public:
  BatchNorm(const Module* owner, const std::string& name, std::int64_t channels, double eps = 1e-5,
            double momentum = 0.1);

  Value weight;
  Value bias;
  Value running_mean;
  Value running_var;

 protected:
  Value forward(const Value& x) const override;

 private:
  BatchNormOptions options_;
};

/// The maximum of each square of `size` by `size` pixels.
inline Value max_pool2d(const Value& x, std::int64_t size) {
  return max_pool(x, {size, size}, {.strides = {size, size}});
}

}  // namespace spool::nn

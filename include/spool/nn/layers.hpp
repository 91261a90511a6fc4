// Layers from one tensor to another. Given names, each finds its axes by them, in any order. Given
// only sizes, it goes by position, as in PyTorch. ops/network.hpp says when x may lack the names.
#pragma once

#include <spool/nn/module.hpp>

namespace spool::nn {

// NOLINTBEGIN(google-explicit-constructor): each of these exists to be converted to.

/// The axes that a layer reads or makes: `784`, `{"pixel", 784}` or `{{"head", 4}, {"dim", 16}}`.
struct SPOOL_API Features {
  Features(std::int64_t size) : Features({Axis{size}}) {}
  Features(std::string name, std::int64_t size) : Features({Axis{size, std::move(name)}}) {}
  Features(std::initializer_list<Dims::Item> axes);

  /// Each of these refuses more axes than one.
  const std::string& name() const;
  std::int64_t size() const;

  Names names;
  Shape shape;
};

/// A number for each spatial axis, or one for them all.
struct Extents : Ints {
  Extents(std::int64_t all) : Ints{all} {}
  Extents(std::initializer_list<std::int64_t> each) : Ints(each) {}
};

/// `Extents` on both sides, or "valid" for none, or "same" for as much as keeps the sizes.
struct SPOOL_API Padding {
  template <std::integral T>
  Padding(T all) : each(all) {}
  Padding(std::initializer_list<std::int64_t> given) : each(given) {}
  Padding(const char* word);

  Extents each = 0;
  bool is_same = false;
};

// NOLINTEND(google-explicit-constructor)

/// x Wᵀ + b. `in_features` go, and the result ends with `out_features`, which may have their names.
class SPOOL_API Linear : public Module {
 public:
  Linear(Module* owner, std::string name, const Features& in_features, const Features& out_features,
         bool bias = true);

  Parameter weight{this, "weight"};
  Parameter bias{this, "bias"};

 protected:
  Value forward(const Value& x) const override;

 private:
  AxisRefs over_;
  Names out_;
};

/// For each index, its row of a table. The result has the axes of the indices, and then a row's.
class SPOOL_API Embedding : public Module {
 public:
  Embedding(Module* owner, std::string name, const Features& num_embeddings,
            const Features& embedding_dim);

  Parameter weight{this, "weight"};

 protected:
  Value forward(const Value& x) const override;
};

struct ConvOptions {
  Extents stride = 1;
  Padding padding = 0;
  Extents dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
  Names axes{};  ///< The spatial axes. By default they are the last ones besides the channels.
};

template <std::size_t Rank, bool IsTransposed = false>
struct Conv;

/// What the convolutions below share.
class SPOOL_API Convolution : public Module {
 public:
  Parameter weight{this, "weight"};
  Parameter bias{this, "bias"};

 protected:
  Value forward(const Value& x) const override;

 private:
  template <std::size_t, bool>
  friend struct Conv;

  Convolution(Module* owner, std::string name, const Features& in, const Features& out,
              const Extents& kernel, const ConvOptions& options, std::size_t rank,
              bool is_transposed);

  WindowOptions window_;
  std::int64_t groups_;
  bool is_transposed_;
};

/// By position, over [batch, channel, space...].
template <std::size_t Rank, bool IsTransposed>
struct Conv : Convolution {
  Conv(Module* owner, std::string name, const Features& in_channels, const Features& out_channels,
       const Extents& kernel_size, const ConvOptions& options = {})
      : Convolution(owner, std::move(name), in_channels, out_channels, kernel_size, options, Rank,
                    IsTransposed) {}
};
using Conv1d = Conv<1>;
using Conv2d = Conv<2>;
using Conv3d = Conv<3>;
using ConvTranspose1d = Conv<1, true>;
using ConvTranspose2d = Conv<2, true>;

struct PoolOptions {
  std::optional<Extents> stride{};  ///< By default the kernel.
  Extents padding = 0;
  AxisRefs axes{};  ///< The spatial axes. By default x is [batch, channel, space...].
};

/// The greatest element of each window.
class SPOOL_API MaxPool : public Module {
 public:
  MaxPool(Module* owner, std::string name, const Extents& kernel_size,
          const PoolOptions& options = {});

 protected:
  Value forward(const Value& x) const override;

 private:
  Ints kernel_;
  WindowOptions window_;
};

/// The mean of each window, its padding included.
class SPOOL_API AvgPool : public Module {
 public:
  AvgPool(Module* owner, std::string name, const Extents& kernel_size,
          const PoolOptions& options = {});

 protected:
  Value forward(const Value& x) const override;

 private:
  Ints kernel_;
  WindowOptions window_;
};

/// By position, over [batch, channel, space...]. A training tape updates the running statistics.
class SPOOL_API BatchNorm : public Module {
 public:
  BatchNorm(Module* owner, std::string name, const Features& num_features, double eps = 1e-5,
            double momentum = 0.1, bool affine = true);

  Parameter weight{this, "weight"};
  Parameter bias{this, "bias"};
  Parameter running_mean;
  Parameter running_var;

 protected:
  Value forward(const Value& x) const override;

 private:
  BatchNormOptions options_;
};

/// By position, over the last axes.
class SPOOL_API LayerNorm : public Module {
 public:
  LayerNorm(Module* owner, std::string name, const Features& normalized_shape, double eps = 1e-5,
            bool elementwise_affine = true, bool bias = true);

  Parameter weight{this, "weight"};
  Parameter bias{this, "bias"};

 protected:
  Value forward(const Value& x) const override;

 private:
  Features shape_;
  double eps_;
};

/// By position, over the last axes.
class SPOOL_API RMSNorm : public Module {
 public:
  RMSNorm(Module* owner, std::string name, const Features& normalized_shape,
          std::optional<double> eps = {}, bool elementwise_affine = true);

  Parameter weight{this, "weight"};

 protected:
  Value forward(const Value& x) const override;

 private:
  Features shape_;
  std::optional<double> eps_;
};

/// `dropout` while training, and otherwise nothing.
class SPOOL_API Dropout : public Module {
 public:
  Dropout(Module* owner, std::string name, double p = 0.5);

 protected:
  Value forward(const Value& x) const override;

 private:
  double p_;
};

/// An operation as a layer.
template <Value (*Operation)(const Value&)>
class Activation : public Module {
 public:
  using Module::Module;

 protected:
  Value forward(const Value& x) const override { return Operation(x); }
};
using ReLU = Activation<relu>;
using GELU = Activation<gelu>;

/// Merges the axes from `start_dim` on into one, without a name.
class Flatten : public Module {
 public:
  Flatten(Module* owner, std::string name, AxisRef start_dim = 1)
      : Module(owner, std::move(name)), start_(std::move(start_dim)) {}

 protected:
  Value forward(const Value& x) const override { return flatten(x, start_); }

 private:
  AxisRef start_;
};

}  // namespace spool::nn

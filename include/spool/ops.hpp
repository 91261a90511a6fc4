// The operations that build a graph. They follow NumPy, and PyTorch for the layers of networks.
// Operands broadcast and share one element type. A negative axis counts from the end.
#pragma once

#include <spool/graph.hpp>

#include <concepts>
#include <optional>
#include <variant>

namespace spool {

using Ints = std::vector<std::int64_t>;

// ---- Element by element ----

/// A value, or a number that takes the element type of the other operand.
struct Operand {
  Operand(Value value) : held(std::move(value)) {}  // NOLINT(google-explicit-constructor)
  Operand(double number) : held(number) {}          // NOLINT(google-explicit-constructor)
  template <std::integral T>
  Operand(T number) : held(static_cast<std::int64_t>(number)) {}  // NOLINT(google-explicit-*)

  std::variant<Value, double, std::int64_t> held;
};

SPOOL_API Value add(const Operand& a, const Operand& b);
SPOOL_API Value sub(const Operand& a, const Operand& b);
SPOOL_API Value mul(const Operand& a, const Operand& b);
/// True division: integers give f32.
SPOOL_API Value div(const Operand& a, const Operand& b);
SPOOL_API Value pow(const Operand& a, const Operand& b);
/// NaN if either is NaN.
SPOOL_API Value maximum(const Operand& a, const Operand& b);
SPOOL_API Value minimum(const Operand& a, const Operand& b);
SPOOL_API Value equal(const Operand& a, const Operand& b);
SPOOL_API Value less(const Operand& a, const Operand& b);
SPOOL_API Value less_equal(const Operand& a, const Operand& b);
SPOOL_API Value greater(const Operand& a, const Operand& b);
SPOOL_API Value greater_equal(const Operand& a, const Operand& b);
SPOOL_API Value logical_and(const Value& a, const Value& b);
SPOOL_API Value logical_or(const Value& a, const Value& b);
SPOOL_API Value logical_not(const Value& x);
SPOOL_API Value where(const Value& condition, const Operand& a, const Operand& b);
SPOOL_API Value clip(const Value& x, const Operand& low, const Operand& high);
/// To an integer: toward zero, keeping the low bits; NaN gives 0 and an infinity the nearest end.
SPOOL_API Value cast(const Value& x, DType dtype);

SPOOL_API Value neg(const Value& x);
SPOOL_API Value abs(const Value& x);
SPOOL_API Value floor(const Value& x);
SPOOL_API Value sqrt(const Value& x);
SPOOL_API Value rsqrt(const Value& x);
SPOOL_API Value exp(const Value& x);
SPOOL_API Value log(const Value& x);
SPOOL_API Value erf(const Value& x);
SPOOL_API Value tanh(const Value& x);
SPOOL_API Value sigmoid(const Value& x);
SPOOL_API Value relu(const Value& x);
/// The exact form, x Φ(x).
SPOOL_API Value gelu(const Value& x);

inline Value operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Value operator-(const Operand& a, const Operand& b) { return sub(a, b); }
inline Value operator*(const Operand& a, const Operand& b) { return mul(a, b); }
inline Value operator/(const Operand& a, const Operand& b) { return div(a, b); }
inline Value operator-(const Value& x) { return neg(x); }

// ---- From nothing ----

SPOOL_API Value full(const Type& type, double value);
/// Each element's position along `axis`.
SPOOL_API Value iota(const Type& type, std::int64_t axis);
/// The size as a tensor of rank 0.
SPOOL_API Value to_value(const Size& size, DType dtype = DType::kI64);

// ---- Moving elements. The first seven cost nothing: their readers use strides. ----

/// One size may be -1, for "the rest".
SPOOL_API Value reshape(const Value& x, const Sizes& sizes);
/// Merges the axes from `start` on into one.
SPOOL_API Value flatten(const Value& x, std::int64_t start = 0);
/// Axis i of the result is axis `order[i]` of x.
SPOOL_API Value transpose(const Value& x, const Ints& order);
SPOOL_API Value expand_dims(const Value& x, const Ints& axes);
SPOOL_API Value squeeze(const Value& x, const Ints& axes);
SPOOL_API Value broadcast_to(const Value& x, const Sizes& sizes);
/// `count` elements along `axis`, from `start` in steps of `step`. All must exist.
SPOOL_API Value slice(const Value& x, std::int64_t axis, const Size& start, const Size& count,
                      std::int64_t step = 1);
SPOOL_API Value concatenate(const Values& parts, std::int64_t axis);
/// Adds `value` before and after the elements, by one amount for each axis.
SPOOL_API Value pad(const Value& x, const Sizes& before, const Sizes& after, double value = 0);
/// The axes of `indices` replace `axis`. A negative index counts from the end.
SPOOL_API Value gather(const Value& x, const Value& indices, std::int64_t axis = 0);

// ---- Reductions. Without axes, over all of them. ----

SPOOL_API Value sum(const Value& x, const std::optional<Ints>& axes = {}, bool keepdims = false);
SPOOL_API Value mean(const Value& x, const std::optional<Ints>& axes = {}, bool keepdims = false);
SPOOL_API Value amax(const Value& x, const std::optional<Ints>& axes = {}, bool keepdims = false);
SPOOL_API Value amin(const Value& x, const std::optional<Ints>& axes = {}, bool keepdims = false);

// ---- Networks ----

SPOOL_API Value matmul(const Value& a, const Value& b);
SPOOL_API Value softmax(const Value& x, std::int64_t axis = -1);
SPOOL_API Value log_softmax(const Value& x, std::int64_t axis = -1);
/// Over the last axis. `scale` and `bias` have that axis alone.
SPOOL_API Value layer_norm(const Value& x, const Value& scale, const Value& bias,
                           double epsilon = 1e-5);
/// softmax(q kᵀ scale + bias) v, of [batch, head, position, feature] tensors. `bias` is optional.
SPOOL_API Value attention(const Value& q, const Value& k, const Value& v, const Value& bias,
                          double scale);

/// How a window moves over the spatial axes. An empty list means ones, or zeros for padding.
struct WindowOptions {
  Ints strides{};
  Ints dilations{};
  Sizes pad_before{};
  Sizes pad_after{};
};

/// x is [batch, channel, space...] and `weights` are [out, channel / groups, space...].
SPOOL_API Value conv(const Value& x, const Value& weights, const WindowOptions& window = {},
                     std::int64_t groups = 1);
/// x is [batch, channel, space...]. Padding never wins the maximum.
SPOOL_API Value max_pool(const Value& x, const Ints& kernel, const WindowOptions& window = {});
SPOOL_API Value average_pool(const Value& x, const Ints& kernel, const WindowOptions& window = {},
                             bool count_padding = true);

struct BatchNormOptions {
  /// Use the batch's statistics. A training tape then also updates the running ones at each step,
  /// and its "predict" uses those.
  bool training = false;
  double epsilon = 1e-5;
  double momentum = 0.1;  ///< The batch's share of the new running statistics.
  bool unbiased = true;   ///< Whether the running variance has Bessel's correction.
};

/// x is [batch, channel, space...]; the others are [channel].
SPOOL_API Value batch_norm(const Value& x, const Value& scale, const Value& bias,
                           const Value& running_mean, const Value& running_variance,
                           const BatchNormOptions& options = {});

/// The mean over examples. Classes are the last axis of `logits`; `labels` have the other axes.
SPOOL_API Value cross_entropy(const Value& logits, const Value& labels);
/// The mean of the squared differences.
SPOOL_API Value mse(const Value& prediction, const Value& target);

}  // namespace spool

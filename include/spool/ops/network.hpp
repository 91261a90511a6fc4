// Networks.
//
// Weights have PyTorch's layouts, and their names say which axes of x they apply to. Without names
// everything goes by position, as in PyTorch. In `linear`, the norms and the recurrent layers, the
// last axes of x stand in for names that it lacks, if they have none and are of the right sizes.
#pragma once

#include <spool/arguments.hpp>

namespace spool {

/// Exponentials that are scaled to sum to 1 along an axis.
SPOOL_API Value softmax(const Value& x, const AxisRef& axis = -1);
/// The logarithm of `softmax`, without its underflow.
SPOOL_API Value log_softmax(const Value& x, const AxisRef& axis = -1);

/// x Wᵀ + b. A weight without names is [out, in], and sums over the last axis of x. One with names
/// sums `over` these, by default all that it shares with x, and its other axes end the result.
SPOOL_API Value linear(const Value& x, const Value& weight, const Value& bias = {},
                       const AxisRefs& over = {});

/// (x - mean) / sqrt(variance + eps) × weight + bias. By default it is over the axes that `weight`
/// names, or else over as many of the last as `weight` has, or else over the last.
SPOOL_API Value layer_norm(const Value& x, const Value& weight = {}, const Value& bias = {},
                           double eps = 1e-5, const AxisRefs& axis = {});
/// x / sqrt(mean(x²) + eps) × weight, over the axes of `layer_norm`. By default `eps` is 2^-23, or
/// 2^-52 for f64.
SPOOL_API Value rms_norm(const Value& x, const Value& weight = {}, std::optional<double> eps = {},
                         const AxisRefs& axis = {});

struct BatchNormOptions {
  /// Use the batch's statistics. A training tape then also updates the running ones at each step,
  /// and its "predict" uses those.
  bool training = false;
  double momentum = 0.1;  ///< The batch's share of the new running statistics.
  double eps = 1e-5;
  bool unbiased = true;  ///< Whether the running variance has Bessel's correction.
};

/// A batch norm's result, and what its running statistics become.
struct Normalized {
  Value output;
  Value running_mean;
  Value running_var;
};

/// Normalises each channel over all the other axes. The four vectors have an element for each
/// channel, which is the axis of x that they name, or else axis 1. An x of more than two axes must
/// have that name.
SPOOL_API Value batch_norm(const Value& x, const Value& running_mean, const Value& running_var,
                           const Value& weight = {}, const Value& bias = {},
                           const BatchNormOptions& options = {});
/// `batch_norm`, for a caller who keeps the running statistics.
SPOOL_API Normalized batch_norm_with_statistics(const Value& x, const Value& running_mean,
                                                const Value& running_var, const Value& weight = {},
                                                const Value& bias = {},
                                                const BatchNormOptions& options = {});

/// Sets each element to 0 with chance p, and divides the others by 1 - p. Without a key, each call
/// draws anew. In the "predict" of a training tape it is x.
SPOOL_API Value dropout(const Value& x, double p = 0.5, const std::optional<Operand>& key = {});

/// How a window moves. A list has a number for each spatial axis, or one for them all.
struct WindowOptions {
  Ints stride{};       ///< By default 1 for a convolution, and the kernel's size for a pooling.
  Sizes padding{};     ///< On both sides.
  Ints dilation{};     ///< By default 1.
  AxisRefs axes{};     ///< The 1 to 3 spatial axes. By default x is [batch, channel, space...].
  Sizes pad_before{};  ///< In addition to `padding`.
  Sizes pad_after{};   ///< In addition to `padding`.
};

/// `weight` is [out, channel / groups, space...]. Where its channel or spatial axes have names,
/// those of x are found by them, in any order. The result has the axes of x, and its channels take
/// the name of `out` if that has one.
SPOOL_API Value conv(const Value& x, const Value& weight, const Value& bias = {},
                     const WindowOptions& window = {}, std::int64_t groups = 1);
/// What takes the gradient of a `conv`'s result to that of its image, with the same rule for names.
/// `weight` is [channel, out / groups, space...]. The padding is cut off the result, and a negative
/// `pad_after` makes it longer.
SPOOL_API Value conv_transpose(const Value& x, const Value& weight, const Value& bias = {},
                               const WindowOptions& window = {}, std::int64_t groups = 1);
/// The greatest element of each window, which is never padding. The result has the axes of x.
SPOOL_API Value max_pool(const Value& x, const Ints& kernel_size, const WindowOptions& window = {});
/// The mean of each window. The result has the axes of x.
SPOOL_API Value avg_pool(const Value& x, const Ints& kernel_size, const WindowOptions& window = {},
                         bool count_include_pad = true);

struct RotaryOptions {
  AxisRef axis = -2;         ///< The positions.
  AxisRef over = -1;         ///< The features, of which there must be an even number.
  double base = 10000.0;     ///< Of n pairs, number i turns by position / base^(i / n).
  bool interleaved = false;  ///< Whether a pair is two neighbours, or one feature from each half.
};

/// The rotary embedding: turns pairs of features by angles that grow with the position. `positions`
/// is the first one, which may be known only at run time; or a vector of them all; or a tensor that
/// meets the other axes of x.
SPOOL_API Value rotary(const Value& x, const Operand& positions = 0,
                       const RotaryOptions& options = {});

struct AttentionOptions {
  /// The queries are the last positions of the keys, and each sees none that comes after it.
  bool causal = false;
  std::optional<double> scale{};  ///< By default 1 / sqrt(features).
  std::string over{};             ///< The features. By default q and k both end with them.
  std::string axis{};             ///< The keys. By default it is the one axis of k that q lacks.
  std::string query{};            ///< The queries: `axis` if q has it, or else one that k lacks.
  std::string head = "head";      ///< The heads, if there is an axis of this name.
};

/// softmax(q kᵀ × scale + mask) v, as one kernel. A mask of bools is true where a query may see a
/// key, and a query that sees none gives zeros. k and v may have fewer heads than q; each then
/// serves a run of q's. If an axis has no name, all three are [..., head, position, feature], and
/// the mask broadcasts to [..., head, query, key]. If all have names, their order is free: the
/// result has that of q, with the features of v, and `axis` means the keys in the mask.
SPOOL_API Value attention(const Value& q, const Value& k, const Value& v, const Value& mask = {},
                          const AttentionOptions& options = {});

/// A cache, and all the positions that it holds of some sequences.
struct Appended {
  Value cache;
  Value all;
};

/// `paged_update` with the positions of src from `start` on, and then `paged_gather` of all up to
/// their last. Besides `axis`, src has a batch axis or none, and then those of a row of the cache.
/// `all` has the axes of src.
SPOOL_API Appended paged_append(const Value& cache, const Value& src, const Value& block_table,
                                const Size& block_size, const Size& start,
                                const AxisRef& axis = -2);

struct RecurrentOptions {
  Value bias_ih{};
  Value bias_hh{};
  AxisRef axis = 0;      ///< The steps.
  bool reverse = false;  ///< Whether it starts at the last step.
};

/// The hidden state at every step, and the states after the last.
struct LstmResult {
  Value output;
  Value hidden;
  Value cell;
};

/// The hidden state at every step, and after the last.
struct GruResult {
  Value output;
  Value hidden;
};

/// One layer of PyTorch's LSTM, whose gates are input, forget, candidate and output. `weight_ih` is
/// [4 × hidden, in], and reads the axis of x that it names, or else the last. In the output, the
/// second axis of `weight_hh` takes that one's place. A state has the output's axes but the steps,
/// and starts at 0 unless it is given.
SPOOL_API LstmResult lstm(const Value& x, const Value& weight_ih, const Value& weight_hh,
                          const Value& hidden = {}, const Value& cell = {},
                          const RecurrentOptions& options = {});
/// One layer of PyTorch's GRU, whose gates are reset, update and candidate, with the axes of
/// `lstm`.
SPOOL_API GruResult gru(const Value& x, const Value& weight_ih, const Value& weight_hh,
                        const Value& hidden = {}, const RecurrentOptions& options = {});

/// The mean over examples of -log_softmax(logits) at their labels. The classes are the axis that
/// the labels lack; if those have no names, it is the last. As in PyTorch, `weight` has a number
/// for each class, and a label that equals `ignore_index` does not count; if none counts, the loss
/// is 0. Float labels with the axes of the logits are probabilities of the classes, which are last.
SPOOL_API Value cross_entropy(const Value& logits, const Value& labels, const Value& weight = {},
                              std::int64_t ignore_index = -100, double label_smoothing = 0);
/// The mean binary cross-entropy of `sigmoid(logits)`, for a target from 0 to 1. The axes meet as
/// in `mse`.
SPOOL_API Value bce(const Value& logits, const Value& target);
/// The mean of the squared differences. Nothing broadcasts. If either has no names, the axes meet
/// by position.
SPOOL_API Value mse(const Value& prediction, const Value& target);
/// The mean of the absolute differences. The axes meet as in `mse`.
SPOOL_API Value l1(const Value& prediction, const Value& target);

}  // namespace spool

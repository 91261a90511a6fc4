// The parts of ONNX's and ONNX Runtime's attention operators. Unless said otherwise, a tensor here
// is [batch, head, position, feature].
#pragma once

#include "onnx/operator.hpp"

namespace spool::onnx {

/// From [batch, position, head * feature], and back.
Value split_heads(const Value& x, const Size& heads);
Value merge_heads(const Value& x);

/// x after the positions of `past`, which may be no value.
Value after_past(const Value& past, const Value& x);

/// A cache [batch, ...] whose positions on `axis` are replaced by those of x. `positions` are
/// [batch, as many as x has].
Value write_positions(const Value& cache, const Value& positions, const Value& x,
                      std::int64_t axis);

/// The rotary embedding: turns as many pairs of features as the tables have angles. Those are
/// [batch or 1, position, pair]. A pair is two neighbours if `interleaved`, and otherwise one
/// feature from each half of those that turn.
Value rotate(const Value& x, const Value& cosines, const Value& sines, bool interleaved);

/// Scaled dot-product attention. Each head of the keys serves a group of the queries' heads. A
/// query that may see no key gives zeros.
class Attention {
 public:
  /// A `scale` of 0 means 1 / sqrt(features), and a `softcap` of 0 means none.
  Attention(const Value& q, const Value& k, const Value& v, double scale, double softcap = 0);

  /// Positions that broadcast against the scores, [batch, head, query, key].
  Value query_positions() const;
  Value key_positions() const;

  /// Each of these takes a tensor that broadcasts to the scores.
  void add(const Value& bias);
  void allow_only(const Value& mask);
  /// Query i sees the keys up to i + `past`.
  void make_causal(const Size& past);
  /// One more score for each head, [head], that takes its share of the softmax and has no value.
  void add_sink(const Value& scores);

  enum Stage : std::uint8_t { kScaled, kCapped, kBiased, kWeights };
  /// Spelled out, in f32 at least.
  Value scores(Stage stage) const;
  /// By the fused primitive, unless there is a cap or a sink.
  Value result() const;

 private:
  /// Each head of x times the matrix of its group.
  Value grouped_product(const Value& x, const Value& matrices) const;

  DType dtype_;
  Value q_, k_, v_, bias_, sink_;
  double scale_, softcap_;
  bool is_causal_ = false;  ///< As the primitive's attribute has it, and not in `bias_`.
};

}  // namespace spool::onnx

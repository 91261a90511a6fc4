// Layers over sequences. If their features have a name, the steps are the axis that their options
// name, and the order of the axes is free.
#pragma once

#include <spool/nn/layers.hpp>

namespace spool::nn {

struct RecurrentLayerOptions {
  std::int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;  ///< By position, x is [batch, step, in] and not [step, batch, in].
  bool bidirectional = false;
  std::string axis = "time";
};

/// What `LSTM` and `GRU` share. A state has a first axis, called "layer" if there are names, with
/// an element for each layer and direction. As a `Module`, one gives only its output.
class SPOOL_API Recurrent : public Module {
  friend class LSTM;
  friend class GRU;

  /// From x, the two weights and the states, to the output and the next states.
  using Sweep = Values (*)(const Value&, const Value&, const Value&, const Values&,
                           const RecurrentOptions&);

  Recurrent(Module* owner, std::string name, const Features& in, const Features& hidden,
            const RecurrentLayerOptions& options, std::int64_t gates);
  /// Gives the output, and then the states.
  Values run(Sweep sweep, Value x, const Values& states) const;

  struct Direction {
    Direction(Module* owner, const std::string& suffix);
    Parameter weight_ih, weight_hh, bias_ih, bias_hh;
  };

  std::deque<Direction> directions_;
  std::string hidden_;
  AxisRef steps_;
  std::size_t per_layer_;
};

class SPOOL_API LSTM : public Recurrent {
 public:
  LSTM(Module* owner, std::string name, const Features& input_size, const Features& hidden_size,
       const RecurrentLayerOptions& options = {})
      : Recurrent(owner, std::move(name), input_size, hidden_size, options, 4) {}

  LstmResult operator()(const Value& x, const Value& hidden = {}, const Value& cell = {}) const;

 protected:
  Value forward(const Value& x) const override { return (*this)(x).output; }
};

class SPOOL_API GRU : public Recurrent {
 public:
  GRU(Module* owner, std::string name, const Features& input_size, const Features& hidden_size,
      const RecurrentLayerOptions& options = {})
      : Recurrent(owner, std::move(name), input_size, hidden_size, options, 3) {}

  GruResult operator()(const Value& x, const Value& hidden = {}) const;

 protected:
  Value forward(const Value& x) const override { return (*this)(x).output; }
};

/// The keys and values that one attention layer has seen, as `paged_append` keeps them.
struct PagedCache {
  Value keys;
  Value values;
  Value block_table;  ///< [block], or [batch, block].
  std::int64_t block_size;
};

struct AttentionLayerOptions {
  std::int64_t kv_heads = 0;  ///< How many heads the keys and values have, if fewer.
  bool causal = false;
  bool rotary = false;
  bool bias = true;
  std::string axis = "time";
};

/// Self-attention, with the weights of PyTorch's MultiheadAttention. By position, x is [...,
/// position, feature]. A mask is that of `attention`; by name, its axes are among "head", "key" and
/// those of x. If x lacks `axis`, the positions are its last other axis, which must have no name.
class SPOOL_API Attention : public Module {
 public:
  Attention(Module* owner, std::string name, const Features& features, std::int64_t heads,
            const AttentionLayerOptions& options = {});

  Value operator()(const Value& x, const Value& mask = {}) const;
  /// An empty cache of so many blocks.
  PagedCache new_cache(const Value& block_table, std::int64_t blocks,
                       std::int64_t block_size) const;
  /// Puts x into the cache from position `start` on, and attends to all that is there.
  Value decode(const Value& x, PagedCache& cache, const Size& start) const;

  Parameter in_proj_weight{this, "in_proj_weight"};
  Parameter in_proj_bias{this, "in_proj_bias"};
  Linear out_proj;

 protected:
  Value forward(const Value& x) const override { return (*this)(x); }

 private:
  Value attend(const Value& x, const Value& mask, PagedCache* cache, const Size& start) const;

  std::string features_;
  AttentionLayerOptions options_;
  std::int64_t heads_;
  std::int64_t width_ = 0;  ///< Of one head.
};

struct TransformerOptions {
  AttentionLayerOptions attention{};
  std::int64_t feedforward = 0;  ///< The hidden features; by default four times the features.
  double dropout = 0;            ///< Of what each half adds.
};

/// x + attention(norm(x)), and then x + linear(gelu(linear(norm(x)))). The weights are those of
/// PyTorch's TransformerEncoderLayer with `norm_first`.
class SPOOL_API TransformerBlock : public Module {
 public:
  TransformerBlock(Module* owner, std::string name, const Features& features, std::int64_t heads,
                   const TransformerOptions& options = {});

  Value operator()(const Value& x, const Value& mask = {}) const;
  /// With a cache from `self_attn.new_cache`.
  Value decode(const Value& x, PagedCache& cache, const Size& start) const;

  Attention self_attn;
  Linear linear1, linear2;
  LayerNorm norm1, norm2;
  Dropout dropout;

 protected:
  Value forward(const Value& x) const override { return (*this)(x); }

 private:
  Value finish(const Value& x, const Value& attended) const;
};

}  // namespace spool::nn

#include <spool/nn/sequences.hpp>

#include "core/text.hpp"
#include "ops/linear.hpp"
#include "train/nn_weights.hpp"

namespace spool::nn {
namespace {

Features hidden_features(const Features& features, const TransformerOptions& options) {
  return {features.name().empty() ? "" : "feedforward",
          options.feedforward != 0 ? options.feedforward : 4 * features.size()};
}

}  // namespace

Recurrent::Direction::Direction(Module* owner, const std::string& suffix)
    : weight_ih(owner, "weight_ih" + suffix),
      weight_hh(owner, "weight_hh" + suffix),
      bias_ih(owner, "bias_ih" + suffix),
      bias_hh(owner, "bias_hh" + suffix) {}

Recurrent::Recurrent(Module* owner, std::string name, const Features& in, const Features& hidden,
                     const RecurrentLayerOptions& options, std::int64_t gates)
    : Module(owner, std::move(name)),
      hidden_(hidden.name()),
      steps_(in.name().empty() ? AxisRef(options.batch_first ? -2 : 0) : AxisRef(options.axis)),
      per_layer_(options.bidirectional ? 2 : 1) {
  if (options.num_layers < 1 || in.name().empty() != hidden_.empty())
    fail("{}: it needs a layer, and names for both axes or neither", describe("Recurrent", path()));
  const std::int64_t rows = gates * hidden.size();
  const double bound = inverse_root(hidden.size());
  const Features stacked{hidden_, hidden.size() * static_cast<std::int64_t>(per_layer_)};
  for (std::int64_t layer = 0; layer < options.num_layers; ++layer) {
    const Features& fed = layer == 0 ? in : stacked;
    for (std::size_t way = 0; way < per_layer_; ++way) {
      Direction& made =
          directions_.emplace_back(this, fmt::format("_l{}{}", layer, way == 1 ? "_reverse" : ""));
      made.weight_ih.reset(uniform({rows, fed.size()}, bound), {"", fed.name()});
      made.weight_hh.reset(uniform({rows, hidden.size()}, bound), {"", hidden_});
      if (!options.bias) continue;
      made.bias_ih.reset(uniform({rows}, bound));
      made.bias_hh.reset(uniform({rows}, bound));
    }
  }
}

Values Recurrent::run(Sweep sweep, Value x, const Values& states) const {
  const Scope scope(this);
  const auto pick = [](const std::string& name, bool by_name, std::int64_t position) {
    return by_name ? AxisRef(name) : AxisRef(position);
  };
  const AxisRef layers = pick("layer", !hidden_.empty(), 0);
  std::vector<Values> carried;  // For each state, that of each direction.
  for (const Value& state : states) {
    carried.push_back(state ? unstack(state, layers) : Values(directions_.size()));
    if (carried.back().size() != directions_.size())
      fail("the state {} must have {} layers and directions", state.type(), directions_.size());
  }
  Values outputs;
  for (std::size_t i = 0; i < directions_.size(); ++i) {
    const Direction& own = directions_[i];
    Values initial;
    for (const Values& state : carried) initial.push_back(state[i]);
    const Values results = sweep(x, own.weight_ih, own.weight_hh, initial,
                                 {own.bias_ih, own.bias_hh, steps_, i % per_layer_ == 1});
    for (std::size_t state = 0; state < carried.size(); ++state)
      carried[state][i] = results[state + 1];
    outputs.push_back(results[0]);
    if (outputs.size() == per_layer_)
      x = concatenate(std::exchange(outputs, {}), pick(hidden_, !hidden_.empty(), -1));
  }
  Values results{x};
  for (const Values& state : carried) results.push_back(stack(state, layers));
  return results;
}

LstmResult LSTM::operator()(const Value& x, const Value& hidden, const Value& cell) const {
  const Sweep sweep = [](const Value& fed, const Value& ih, const Value& hh, const Values& states,
                         const RecurrentOptions& options) {
    const LstmResult result = lstm(fed, ih, hh, states[0], states[1], options);
    return Values{result.output, result.hidden, result.cell};
  };
  const Values results = run(sweep, x, {hidden, cell});
  return {results[0], results[1], results[2]};
}

GruResult GRU::operator()(const Value& x, const Value& hidden) const {
  const Sweep sweep = [](const Value& fed, const Value& ih, const Value& hh, const Values& states,
                         const RecurrentOptions& options) {
    const GruResult result = gru(fed, ih, hh, states[0], options);
    return Values{result.output, result.hidden};
  };
  const Values results = run(sweep, x, {hidden});
  return {results[0], results[1]};
}

Attention::Attention(Module* owner, std::string name, const Features& features, std::int64_t heads,
                     const AttentionLayerOptions& options)
    : Module(owner, std::move(name)),
      out_proj(this, "out_proj", features, features, false),
      features_(features.name()),
      options_(options),
      heads_(heads) {
  if (options_.kv_heads == 0) options_.kv_heads = heads;
  if (heads < 1 || features.size() % heads != 0 || options_.kv_heads < 1 ||
      heads % options_.kv_heads != 0) {
    fail("{}: {} features do not divide into {} heads that share {} of keys",
         describe("Attention", path()), features.size(), heads, options_.kv_heads);
  }
  width_ = features.size() / heads;
  const std::int64_t rows = (heads + 2 * options_.kv_heads) * width_;
  const double bound = std::sqrt(6) * inverse_root(rows + features.size());  // Glorot's.
  in_proj_weight.reset(uniform({rows, features.size()}, bound), {"", features_});
  if (!options.bias) return;
  in_proj_bias.reset(repeated({rows}, 0));
  out_proj.bias.reset(repeated(features.shape, 0), features.names);
}

Value Attention::operator()(const Value& x, const Value& mask) const {
  return attend(x, mask, nullptr, 0);
}

PagedCache Attention::new_cache(const Value& block_table, std::int64_t blocks,
                                std::int64_t block_size) const {
  const Value empty =
      zeros({Size(blocks) * block_size, options_.kv_heads, width_}, in_proj_weight.dtype());
  return {empty, empty, block_table, block_size};
}

Value Attention::decode(const Value& x, PagedCache& cache, const Size& start) const {
  return attend(x, {}, &cache, start);
}

Value Attention::attend(const Value& x, const Value& mask, PagedCache* cache,
                        const Size& start) const {
  const Scope scope(this);
  const std::int64_t shared = options_.kv_heads;
  const Value projected = linear(x, in_proj_weight, in_proj_bias);
  const bool by_name = !features_.empty() && (ops::has_axis(x, options_.axis) || x.rank() < 2 ||
                                              !ops::name_of(projected, -2).empty());
  if (by_name && !ops::has_axis(x, options_.axis)) {
    fail("{}: {} has no axis {}; name axes with `with_axes` or `rename`",
         describe("Attention", path()), ops::mention(x), quote(options_.axis));
  }
  Value all = split(projected, -1,
                    {{features_.empty() ? "" : "head", heads_ + 2 * shared}, {features_, width_}});
  all = moveaxis(all, by_name ? AxisRef(options_.axis) : -3, -2);  // [..., head, position, feature]
  Value q = slice(all, -3, 0, heads_);
  Value k = slice(all, -3, heads_, heads_ + shared);
  Value v = slice(all, -3, heads_ + shared);
  if (options_.rotary) {
    q = rotary(q, start);
    k = rotary(k, start);
  }
  const auto as_keys = [&](Value seen, Value PagedCache::*rows) {
    if (cache != nullptr) {
      Appended appended =
          paged_append(cache->*rows, seen, cache->block_table, cache->block_size, start);
      cache->*rows = std::move(appended.cache);
      seen = std::move(appended.all);
    }
    return by_name ? rename(seen, {{options_.axis, "key"}}) : seen;
  };
  const Value y = attention(q, as_keys(k, &PagedCache::keys), as_keys(v, &PagedCache::values), mask,
                            {.causal = options_.causal});
  return out_proj(merge(swapaxes(y, -3, -2), {-2, -1}, features_));
}

TransformerBlock::TransformerBlock(Module* owner, std::string name, const Features& features,
                                   std::int64_t heads, const TransformerOptions& options)
    : Module(owner, std::move(name)),
      self_attn(this, "self_attn", features, heads, options.attention),
      linear1(this, "linear1", features, hidden_features(features, options),
              options.attention.bias),
      linear2(this, "linear2", hidden_features(features, options), features,
              options.attention.bias),
      norm1(this, "norm1", features, 1e-5, true, options.attention.bias),
      norm2(this, "norm2", features, 1e-5, true, options.attention.bias),
      dropout(this, "dropout", options.dropout) {}

Value TransformerBlock::operator()(const Value& x, const Value& mask) const {
  return finish(x, self_attn(norm1(x), mask));
}

Value TransformerBlock::decode(const Value& x, PagedCache& cache, const Size& start) const {
  return finish(x, self_attn.decode(norm1(x), cache, start));
}

Value TransformerBlock::finish(const Value& x, const Value& attended) const {
  const Scope scope(this);
  // The attention has named the features, which x may have had only by position.
  Names names = ops::names_of(x);
  const std::string& features = ops::name_of(attended, -1);
  if (!features.empty() && !ops::has_axis(x, features)) names.back() = features;
  const Value y = with_axes(x, names) + dropout(attended);
  return y + dropout(linear2(gelu(linear1(norm2(y)))));
}

}  // namespace spool::nn

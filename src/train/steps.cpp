#include "train/steps.hpp"

#include <algorithm>
#include <limits>

#include "graph/trace.hpp"
#include "ops/control.hpp"
#include "ops/elementwise.hpp"
#include "train/buckets.hpp"
#include "train/names.hpp"
#include "train/optimizer.hpp"

namespace spool::train {
namespace {

/// A loss and its gradients times their weight. Batches are joined by adding these.
struct Sums {
  Value loss;
  Value weight;
  Values gradients;

  Value mean_of(const Value& total) const {
    return total * cast(where(equal(weight, 0), 0, 1 / weight), total.dtype());
  }
};

Value times(const Value& x, const Value& factor) {
  return cast(x, wide_type(x)) * cast(factor, wide_type(x));
}

/// Builds the functions that assign the weights, or that prepare to.
class Builder {
 public:
  Builder(const Graph& forward, Values weights, Values gradients, const TrainOptions& options)
      : forward_(forward),
        options_(options),
        loss_(forward.outputs[0].value),
        weight_(forward.outputs[1].value),
        weights_(std::move(weights)),
        gradients_(std::move(gradients)),
        statistics_(statistics_updates(forward)) {
    for (const Node* node : in_order(forward)) {
      if (node->is(kGlobal)) globals_[node->names[0]] = node->result();
    }
    if (options.accumulate == 1) return;
    pending_ = global(kPending, Tensor::scalar(std::int64_t{0}));
    held_.loss = global(fmt::format("{}_loss", kPending), Tensor::scalar(0.0F));
    held_.weight = global(fmt::format("{}_weight", kPending), Tensor::scalar(0.0F));
    for (const Value& weight : weights_) held_.gradients.push_back(optimizer_state("sum", weight));
  }

  Graph step() const {
    if (!pending_) return updating(loss_, statistics_, loss_, gradients_);
    return updating(loss_, statistics_, with_held(weighted(weight_)));
  }

  Graph accumulate() const {
    Graph graph = function(loss_, statistics_);
    const Sums sums = with_held(weighted(weight_));
    const auto assign = [&](const Value& state, const Value& value) {
      graph.assignments.push_back({state.name(), value});
    };
    for (std::size_t i = weights_.size(); i-- > 0;) assign(held_.gradients[i], sums.gradients[i]);
    assign(held_.loss, sums.loss);
    assign(held_.weight, sums.weight);
    assign(pending_, pending_ + 1);
    return graph;
  }

  Graph step_together() const {
    std::string name = "counts";
    while (std::ranges::count(forward_.inputs, name, &Value::name) > 0) name += "_";
    const Value counts = input(name, "f32[]");
    const Sums own = weighted(weight_ * counts);
    const Sums held = pending_ ? with_held(own) : own;

    Values sent{own.loss, own.weight, held.loss, held.weight};
    for (const NamedValue& each : statistics_) sent.push_back(times(each.value, own.weight));
    sent.insert(sent.end(), held.gradients.rbegin(), held.gradients.rend());
    const Values all = sum_over_ranks(sent);

    const Sums batch{all[0], all[1], {}};
    std::vector<NamedValue> statistics;
    for (const auto& [statistic, mine] : statistics_) {
      const Value mean = cast(batch.mean_of(all[4 + statistics.size()]), mine.dtype());
      statistics.push_back(
          {statistic, where(equal(batch.weight, 0), globals_.at(statistic), mean)});
    }
    Graph graph = updating(batch.mean_of(batch.loss), statistics,
                           {all[2], all[3], {all.rbegin(), all.rbegin() + std::ssize(weights_)}});
    graph.inputs.push_back(counts);
    return graph;
  }

 private:
  Sums weighted(const Value& weight) const {
    Sums sums{loss_ * weight, weight, {}};
    for (const Value& gradient : gradients_) sums.gradients.push_back(times(gradient, weight));
    return sums;
  }

  /// What is held counts only while batches are pending, so an update need not clear it.
  Sums with_held(Sums sums) const {
    const Value any = greater(pending_, 0);
    sums.loss = sums.loss + where(any, held_.loss, 0);
    sums.weight = sums.weight + where(any, held_.weight, 0);
    for (std::size_t i = 0; i < weights_.size(); ++i)
      sums.gradients[i] = sums.gradients[i] + where(any, held_.gradients[i], 0);
    return sums;
  }

  Graph function(const Value& loss, const std::vector<NamedValue>& statistics) const {
    Graph graph{forward_.inputs, {{"loss", loss}}, forward_.assignments};
    for (const auto& [name, value] : statistics)
      graph.assignments.push_back({name, where(isfinite(loss), value, globals_.at(name))});
    return graph;
  }

  Graph updating(const Value& loss, const std::vector<NamedValue>& statistics,
                 const Sums& sums) const {
    Values means;
    for (const Value& total : sums.gradients) means.push_back(sums.mean_of(total));
    return updating(loss, statistics, sums.loss, means);
  }

  /// The update is left out unless `checked` is finite, and the loss then is not finite either.
  Graph updating(Value loss, const std::vector<NamedValue>& statistics, const Value& checked,
                 const Values& gradients) const {
    const auto [assignments, is_made] = update(options_, weights_, gradients, isfinite(checked));
    if (checked != loss || options_.clip_norm > 0) {
      loss = where(logical_or(is_made, logical_not(isfinite(loss))), loss,
                   std::numeric_limits<double>::quiet_NaN());
    }
    Graph graph = function(loss, statistics);
    std::ranges::copy(assignments, std::back_inserter(graph.assignments));
    if (pending_) graph.assignments.push_back({kPending, zeros({}, DType::kI64)});
    return graph;
  }

  const Graph& forward_;
  const TrainOptions& options_;
  Value loss_;
  Value weight_;
  Values weights_;
  Values gradients_;
  std::vector<NamedValue> statistics_;
  std::map<std::string, Value> globals_;
  Value pending_;  ///< None without accumulation.
  Sums held_;
};

}  // namespace

Steps::Steps(const Graph& forward, const std::vector<Parameter>& parameters,
             const TrainOptions& options)
    : gradients{forward.inputs, {}} {
  const Trace trace(forward);
  Values stored;
  for (const Parameter& parameter : parameters) stored.push_back(parameter.stored);
  const Values slopes = grad(forward.outputs[0].value, stored);

  // As in PyTorch, a weight that the loss does not reach is left alone, and does not decay.
  Values reached;
  Values their_slopes;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    gradients.outputs.push_back(parameters[i].in_model_layout(slopes[i]));
    if (ops::is_filled_with(slopes[i], 0)) continue;
    reached.push_back(stored[i]);
    their_slopes.push_back(slopes[i]);
  }
  if (reached.empty()) fail("the loss has no gradient for any of the weights that are to train");
  gradients.outputs.push_back(forward.outputs[0]);  // Computing the loss also checks the labels.
  gradients = trace.finish(std::move(gradients));

  const Builder builder(forward, reached, their_slopes, options);
  step = trace.finish(builder.step());
  if (options.accumulate > 1) accumulate = trace.finish(builder.accumulate());
  // Last, since every function that the trace finishes after this would call the host too.
  step_together = trace.finish(builder.step_together());
}

}  // namespace spool::train

// RNN, GRU and LSTM. Each direction is one loop, after one product of all its inputs.
#include "onnx/operators/recurrent.hpp"

#include "onnx/operators/families.hpp"
#include "onnx/operators/named_activations.hpp"
#include "onnx/operators/operands.hpp"
#include "ops/control.hpp"
#include "ops/elementwise.hpp"
#include "ops/views.hpp"

namespace spool::onnx {
namespace {

enum Input : std::uint8_t { kX, kW, kR, kBias, kLengths, kInitialStates, kPeepholes = 7 };

using Names = std::vector<std::string>;

/// The first axis of x is that of the directions.
Value of_direction(const Value& x, std::int64_t direction) {
  return squeeze(ops::narrow(x, 0, direction, 1), {0});
}

Value project_floats(const Call& c, const Value& x, std::size_t number, std::int64_t direction,
                     const Size& width) {
  const Value weights = of_sizes(c[number], {c[kW].size(0), width, x.size(-1)});
  return matmul(x, ops::transpose_matrices(ops::widened(of_direction(weights, direction))));
}

/// What the three operators share. Narrow floats are computed in f32.
class Recurrence {
 public:
  /// Given a direction, its projected input at one step, and the states: gives the next states.
  using Cell = std::function<Values(std::int64_t direction, const Value& x, const Values& states)>;

  Recurrence(Call& c, std::int64_t gates, const Names& default_activations,
             Projection project = project_floats)
      : c_(c),
        project_(project),
        gates_(gates),
        direction_(c.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        batch_first_(c.flag("layout")),
        clip_(c.find<float>("clip")),
        hidden_(c.find<std::int64_t>("hidden_size") ? positive(c, "hidden_size") : c[kR].size(2)) {
    if (c.opset < 7) c.ignore("output_sequence");
    for (const Input weights : {kW, kR}) {
      of_sizes(c[weights], {directions_, c[weights].size(1), c[weights].size(2)});
    }
    read_activations(default_activations);
  }

  /// `count` of the gates that lie side by side on the last axis.
  Value gate(const Value& all, std::int64_t first, std::int64_t count = 1) const {
    return ops::narrow(all, -1, hidden_ * first, hidden_ * count);
  }

  /// One direction of an input that holds `count` vectors of the hidden size.
  Value vectors(Input number, std::int64_t direction, std::int64_t count) const {
    return ops::widened(
        of_direction(of_sizes(c_[number], {directions_, hidden_ * count}), direction));
  }

  Value recur(const Value& h, std::int64_t direction) const {
    return project_(c_, h, kR, direction, hidden_ * gates_);
  }

  const NamedActivation& activation(std::int64_t direction, std::int64_t which) const {
    const std::int64_t each = std::ssize(activations_) / directions_;
    return activations_[static_cast<std::size_t>(direction * each + which)];
  }

  Value activate(const Value& x, std::int64_t direction, std::int64_t which) const {
    return activation(direction, which)(clip_ ? clip(x, -*clip_, *clip_) : x);
  }

  /// Gives the first state at every step, and then each state at the last. The projected input
  /// holds its own bias, and that of the recurrence for the first `merged_gates`.
  Values run(std::size_t state_count, std::int64_t merged_gates, const Cell& cell) const {
    const Value x = ops::widened(time_first(of_rank(c_[kX], 3)));
    std::vector<Values> parts(state_count + 1);
    for (std::int64_t direction = 0; direction < directions_; ++direction) {
      Value projected = project_(c_, x, kW, direction, hidden_ * gates_);
      if (c_.has_input(kBias)) {
        const Value biases = vectors(kBias, direction, 2 * gates_);
        const Value merged = gate(biases, gates_, merged_gates);
        projected = projected + (gate(biases, 0, gates_) +
                                 pad(merged, {0}, {hidden_ * (gates_ - merged_gates)}));
      }
      const Values results = sweep(projected, direction, state_count, cell);
      parts[0].push_back(expand_dims(results.back(), {1}));
      for (std::size_t i = 0; i < state_count; ++i) {
        parts[i + 1].push_back(expand_dims(results[i], {0}));
      }
    }

    const Value steps = concatenate(parts[0], 1);
    Values outputs{batch_first_ ? ops::move_axis(steps, 2, 0) : steps};
    for (std::size_t i = 1; i < parts.size(); ++i) {
      outputs.push_back(time_first(concatenate(parts[i], 0)));
    }
    for (Value& output : outputs) output = cast(output, c_[kX].dtype());
    return outputs;
  }

 private:
  void read_activations(const Names& defaults) {
    Names names = c_.find<Names>("activations").value_or(defaults);
    if (names.size() == defaults.size() && directions_ == 2) {
      const Names forward = names;
      names.insert(names.end(), forward.begin(), forward.end());
    }
    // RNN's own default lists two, whatever the direction.
    if (names.size() == 2 && defaults.size() == 1 && directions_ == 1) names.pop_back();
    const std::int64_t needed = std::ssize(defaults) * directions_;
    if (std::ssize(names) != needed) fail("it needs {} activations, not {}", needed, names.size());

    const auto alphas =
        c_.find<std::vector<float>>("activation_alpha").value_or(std::vector<float>());
    const auto betas =
        c_.find<std::vector<float>>("activation_beta").value_or(std::vector<float>());
    auto alpha = alphas.begin();
    auto beta = betas.begin();
    for (const std::string& name : names) {
      NamedActivation& next = activations_.emplace_back(activation_named(name));
      if (next.parameter_count > 0 && alpha != alphas.end()) next.alpha = *alpha++;
      if (next.parameter_count > 1 && beta != betas.end()) next.beta = *beta++;
    }
  }

  /// Between the node's layout and [step or direction, batch, feature], either way.
  Value time_first(const Value& x) const { return batch_first_ ? transpose(x, {1, 0, 2}) : x; }

  /// Gives the last states, and then the first state at every step. A sequence keeps its states
  /// through the steps beyond its length, so that in reverse it starts at its own end.
  Values sweep(const Value& projected, std::int64_t direction, std::size_t state_count,
               const Cell& cell) const {
    const Size& steps = projected.size(0);
    const Size& batch = projected.size(1);
    const bool backward = direction == 1 || direction_ == "reverse";
    Values initial(state_count, full(Type::with_sizes(projected.dtype(), {batch, hidden_}), 0));
    for (std::size_t i = 0; i < state_count; ++i) {
      if (!c_.has_input(kInitialStates + i)) continue;
      const Value all = time_first(of_rank(c_[kInitialStates + i], 3));
      initial[i] =
          ops::widened(of_direction(of_sizes(all, {directions_, batch, hidden_}), direction));
    }
    Value lengths;
    if (c_.has_input(kLengths)) {
      lengths = expand_dims(cast(of_sizes(c_[kLengths], {batch}), DType::kI64), {1});
    }

    Values results =
        ops::iterate(steps, initial, [&](const Value& iteration, const Values& states) {
          const Value step = backward ? to_value(steps - 1) - iteration : iteration;
          Values next = cell(direction, take(projected, step, 0), states);
          next.push_back(next[0]);
          for (std::size_t i = 0; lengths && i < next.size(); ++i) {
            next[i] = where(less(step, lengths), next[i], i < state_count ? Operand(states[i]) : 0);
          }
          return next;
        });
    if (backward) results.back() = reverse(results.back(), 0);
    return results;
  }

  Call& c_;
  Projection project_;
  std::int64_t gates_;
  std::string direction_;
  std::int64_t directions_;
  bool batch_first_;
  std::optional<float> clip_;
  Size hidden_;
  std::vector<NamedActivation> activations_;
};

Replacement convert_rnn(Call& c) {
  const Recurrence net(c, 1, {"Tanh"});
  return net.run(1, 1, [&](std::int64_t direction, const Value& x, const Values& states) {
    return Values{net.activate(net.recur(states[0], direction) + x, direction, 0)};
  });
}

/// The gates are update, reset and candidate.
Replacement convert_gru(Call& c) {
  const Recurrence net(c, 3, {"Sigmoid", "Tanh"});
  const bool reset_last = c.flag("linear_before_reset");
  const auto cell = [&](std::int64_t direction, const Value& x, const Values& states) {
    const Value& h = states[0];
    const Value weights = of_sizes(of_direction(c[kR], direction), {h.size(1) * 3, h.size(1)});
    const auto recur = [&](const Value& from, std::int64_t first, std::int64_t count) {
      return matmul(from, net.gate(ops::transpose_matrices(ops::widened(weights)), first, count));
    };
    const Value recurred = recur(h, 0, reset_last ? 3 : 2);
    const auto gate = [&](std::int64_t which) {
      return net.activate(net.gate(recurred, which) + net.gate(x, which), direction, 0);
    };
    const Value reset = gate(1);
    const Value bias = c.has_input(kBias) ? net.gate(net.vectors(kBias, direction, 6), 5) : Value();
    const Value remembered =
        reset_last ? reset * plus_optional(net.gate(recurred, 2), bias) : recur(reset * h, 2, 1);
    const Value candidate = net.activate(remembered + net.gate(x, 2), direction, 1);
    return Values{candidate + gate(0) * (h - candidate)};
  };
  return net.run(1, reset_last ? 2 : 3, cell);
}

constexpr Operator kRecurrentOperators[] = {
    {"GRU", convert_gru},
    {"LSTM", [](Call& c) -> Replacement { return lstm(c, project_floats); }},
    {"RNN", convert_rnn},
};

}  // namespace

Values lstm(Call& c, Projection project) {
  enum Gate : std::uint8_t { kInputGate, kOutputGate, kForgetGate, kCandidate };
  const Recurrence net(c, 4, {"Sigmoid", "Tanh", "Tanh"}, project);
  const bool coupled = c.flag("input_forget");
  return net.run(2, 4, [&](std::int64_t direction, const Value& x, const Values& states) {
    const Value sums = net.recur(states[0], direction) + x;
    const auto gate = [&](Gate which, const Value& memory) {
      Value total = net.gate(sums, which);
      if (c.has_input(kPeepholes)) {
        total = total + net.gate(net.vectors(kPeepholes, direction, 3), which) * memory;
      }
      return net.activate(total, direction, 0);
    };
    const Value admitted = gate(kInputGate, states[1]);
    const Value kept = coupled ? 1 - admitted : gate(kForgetGate, states[1]);
    const Value memory =
        kept * states[1] + admitted * net.activate(net.gate(sums, kCandidate), direction, 1);
    return Values{gate(kOutputGate, memory) * net.activation(direction, 2)(memory), memory};
  });
}

const Family kRecurrentFamily{"Recurrent networks", kRecurrentOperators};

}  // namespace spool::onnx

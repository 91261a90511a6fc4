// LSTM and GRU. Each is one loop, after one product of all its inputs.
#include <spool/ops/index.hpp>

#include "ops/control.hpp"
#include "ops/elementwise.hpp"
#include "ops/linear.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

/// Given the gates' sums from the input and from the hidden state, and the states: the next states.
using Cell = Values (*)(const Value& fed, const Value& recurred, const Values& states);

/// The gates that lie side by side on the last axis.
Values by_gate(const Value& all, std::size_t count, const Value& state) {
  return ops::cut(all, -1, Sizes(count, state.size(-1)));
}

Values lstm_cell(const Value& fed, const Value& recurred, const Values& states) {
  enum Gate : std::uint8_t { kInput, kForget, kCandidate, kOutput };
  const Values sums = by_gate(recurred + fed, 4, states[0]);
  const Value cell =
      sigmoid(sums[kForget]) * states[1] + sigmoid(sums[kInput]) * tanh(sums[kCandidate]);
  return {sigmoid(sums[kOutput]) * tanh(cell), cell};
}

Values gru_cell(const Value& fed, const Value& recurred, const Values& states) {
  enum Gate : std::uint8_t { kReset, kUpdate, kCandidate };
  const Values x = by_gate(fed, 3, states[0]);
  const Values h = by_gate(recurred, 3, states[0]);
  const Value candidate = tanh(x[kCandidate] + sigmoid(x[kReset] + h[kReset]) * h[kCandidate]);
  return {candidate + sigmoid(x[kUpdate] + h[kUpdate]) * (states[0] - candidate)};
}

/// The axis of the steps. In a matrix, the one besides the features need not have the name.
std::int64_t step_axis(const Value& x, std::int64_t features, const AxisRef& axis) {
  const auto* name = std::get_if<std::string>(&axis.held);
  if (name != nullptr && !ops::has_axis(x, *name) && x.rank() == 2 &&
      ops::name_of(x, 1 - features).empty())
    return 1 - features;
  return ops::position(x, axis);
}

/// Gives the first state at every step, and then each state after the last. Narrow floats are
/// computed in f32.
Values recur(Cell cell, std::int64_t gates, const Value& x, const Value& weight_ih,
             const Value& weight_hh, Values states, const RecurrentOptions& options) {
  if (!is_float(x.dtype())) fail("it takes floats, not {}", x.dtype());
  if (weight_ih.rank() != 2 || weight_hh.rank() != 2 ||
      surely_differ(weight_hh.size(0), weight_hh.size(1) * gates)) {
    fail("the weights must be [{0} × hidden, in] and [{0} × hidden, hidden]", gates);
  }
  ops::expect_equal(weight_ih, 0, weight_hh, 0);
  ops::expect_type_of({weight_ih, weight_hh, options.bias_ih, options.bias_hh}, x);
  const std::int64_t read = ops::axes_read_by(weight_ih, {1}, x)[0];
  const Ints axes = ops::positions(x, {step_axis(x, read, options.axis), read});
  ops::expect_equal(x, axes[1], weight_ih, 1);
  const Size& steps = x.size(axes[0]);

  std::vector<Axis> output = x.type().axes;
  output[static_cast<std::size_t>(axes[1])] = weight_hh.type().axes[1];
  std::vector<Axis> state = output;
  state.erase(state.begin() + axes[0]);
  const Value zero = zeros(state, x.dtype());
  const std::int64_t features = axes[1] - (axes[1] > axes[0] ? 1 : 0);
  for (Value& each : states) {
    each = each ? ops::fitted(each, zero, ops::all_axes(zero.rank())) : ops::bare(zero);
    each = ops::widened(ops::move_axis(each, features, -1));
  }

  const auto wide = [](const Value& value) {
    return value ? ops::widened(ops::bare(value)) : value;
  };
  const Value rows = ops::move_axis(ops::move_axis(wide(x), axes[0], 0), features + 1, -1);
  const Value fed = linear(rows, wide(weight_ih), wide(options.bias_ih));
  const Value weight = wide(weight_hh);
  const Value bias = wide(options.bias_hh);
  Values results = ops::iterate(steps, states, [&](const Value& iteration, const Values& now) {
    const Value step = options.reverse ? to_value(steps - 1) - iteration : iteration;
    Values next = cell(take(fed, step, 0), linear(now[0], weight, bias), now);
    next.push_back(next[0]);
    return next;
  });

  Value all = options.reverse ? reverse(results.back(), 0) : results.back();
  all = ops::move_axis(ops::move_axis(all, -1, features + 1), 0, axes[0]);
  results.pop_back();
  for (Value& each : results)
    each = ops::named_like(cast(ops::move_axis(each, -1, features), x.dtype()), zero);
  results.insert(results.begin(), ops::named(cast(all, x.dtype()), ops::names_of(output)));
  return results;
}

}  // namespace

LstmResult lstm(const Value& x, const Value& weight_ih, const Value& weight_hh, const Value& hidden,
                const Value& cell, const RecurrentOptions& options) {
  return ops::written("lstm", {x, weight_ih, weight_hh, hidden, cell}, [&] {
    const Values results = recur(lstm_cell, 4, x, weight_ih, weight_hh, {hidden, cell}, options);
    return LstmResult{results[0], results[1], results[2]};
  });
}

GruResult gru(const Value& x, const Value& weight_ih, const Value& weight_hh, const Value& hidden,
              const RecurrentOptions& options) {
  return ops::written("gru", {x, weight_ih, weight_hh, hidden}, [&] {
    const Values results = recur(gru_cell, 3, x, weight_ih, weight_hh, {hidden}, options);
    return GruResult{results[0], results[1]};
  });
}

}  // namespace spool

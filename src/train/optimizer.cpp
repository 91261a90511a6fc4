#include "train/optimizer.hpp"

#include <spool/ops.hpp>

#include <algorithm>
#include <limits>
#include <numbers>

#include "compiler/autodiff.hpp"
#include "core/text.hpp"
#include "ops/adam.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "train/footprint.hpp"
#include "train/names.hpp"

namespace spool::train {
namespace {

void check_range(std::string_view name, double value,
                 double below = std::numeric_limits<float>::max()) {
  if (value >= 0 && value < below) return;
  fail("{} must be {}, not {}", name, below == 1 ? "from 0 up to 1" : "finite and not negative",
       value);
}

void check_optimizer(const SGD& sgd) {
  check_range("the optimiser's momentum", sgd.momentum);
  if (sgd.nesterov && sgd.momentum == 0) fail("the optimiser's nesterov needs a momentum");
}

template <class AnyAdam>
void check_optimizer(const AnyAdam& adam) {
  check_range("the optimiser's beta1", adam.beta1, 1);
  check_range("the optimiser's beta2", adam.beta2, 1);
  check_range("the optimiser's eps", adam.eps);
}

void check_schedule(const Schedule& schedule) {
  const Names decays{"constant", "linear", "cosine", "exponential"};
  if (std::ranges::count(decays, schedule.decay) == 0)
    fail("there is no schedule {}; there are {}", quote(schedule.decay), join(decays, quote));
  check_range("the schedule's warmup", schedule.warmup);
  check_range("the schedule's steps", static_cast<double>(schedule.steps));
  check_range("the schedule's floor", schedule.floor, 1);
  if (schedule.decay == "exponential" && schedule.floor == 0)
    fail("an exponential schedule needs a floor above 0, which it reaches at its end");
}

Value counter(const char* name, std::int64_t initial = 0) {
  return global(name, Tensor::scalar(initial));
}

/// The factor for the update that follows `done` others.
Value scheduled(const Schedule& schedule, const Value& done) {
  const Value now = cast(done - counter(kScheduleStart), DType::kF32);
  const Value end = cast(counter(kScheduleSteps, schedule.steps), DType::kF32);
  const Value warm =
      schedule.warmup < 1 ? round(end * schedule.warmup) : full_like(end, schedule.warmup);
  const Value rising = minimum((now + 1) / maximum(warm, 1), 1);
  if (schedule.decay == "constant") return rising;

  const Value gone = where(greater(end, 0), clip((now - warm) / maximum(end - warm, 1), 0, 1), 0);
  if (schedule.decay == "exponential") return rising * pow(schedule.floor, gone);
  const Value left = schedule.decay == "linear" ? 1 - gone : (1 + cos(gone * std::numbers::pi)) / 2;
  return rising * (schedule.floor + (1 - schedule.floor) * left);
}

Value joint_norm(const Values& gradients) {
  Values squares;
  for (auto each = gradients.rbegin(); each != gradients.rend(); ++each)
    squares.push_back(cast(sum(square(*each)), DType::kF32));
  return sqrt(sum(stack(squares)));
}

/// The gradient of a long table, of which some rows were read.
struct Rows {
  Value indices;
  /// If a row is named many times, one of those has its whole sum. Added to the weight one by one,
  /// its shares would each be rounded away.
  Value sums;

  static std::optional<Rows> of(const Value& gradient) {
    constexpr std::int64_t kLong = 1024;
    const Node& node = gradient.node();
    if (!is_sparse(node) || gradient.rank() != 2 || !surely_at_most(kLong, gradient.size(0)) ||
        node.attributes.integer("axis") != 0 || node.attributes.flag("elements") ||
        node.attributes.has("negative")) {
      return std::nullopt;
    }
    const Value indices = flatten(node.inputs[1]);
    const Size& count = indices.size(0);
    const Value shares = reshape(node.inputs[2], {count, gradient.size(1)});
    const Value last_uses =
        ops::put(zeros({gradient.size(0)}, DType::kI64), indices, ops::indices_up_to(count), 0);
    return Rows{indices,
                ops::put(zeros_like(shares), take(last_uses, indices, 0), shares, 0, "sum")};
  }
};

class Stepper {
 public:
  Stepper(Update& result, double learning_rate, const Schedule& schedule)
      : result_(result),
        rate_(global(kLearningRate, Tensor::scalar(static_cast<float>(learning_rate)))) {
    const Value done = counter(kStep);
    step_ = where(result.is_made, done + 1, 0);
    assign(done, done + 1);
    if (schedule.decay == "constant" && schedule.warmup == 0) return;
    rate_ = rate_ * scheduled(schedule, done);
    assign(global(kLastRate, Tensor::scalar(0.0F)), rate_);
  }

  /// Gives the next weight. All three are of the wide type.
  Value next(const SGD& sgd, const Value& weight, Value gradient) {
    if (sgd.weight_decay != 0) gradient = gradient + weight * sgd.weight_decay;
    if (sgd.momentum != 0) {
      const Value old = optimizer_state("momentum", weight);
      const Value velocity = assign(old, old * sgd.momentum + gradient);
      gradient = sgd.nesterov ? gradient + velocity * sgd.momentum : velocity;
    }
    const Value rate = cast(rate_, weight.dtype());
    if (const std::optional<Rows> rows = Rows::of(gradient))  // The others need not be touched.
      return ops::put(weight, rows->indices, where(result_.is_made, rows->sums * -rate, 0), 0,
                      "sum");
    return where(result_.is_made, weight - gradient * rate, weight);
  }

  Value next(const Adam& adam, const Value& weight, const Value& gradient) {
    return next(AdamW{adam.lr, adam.beta1, adam.beta2, adam.eps, 0}, weight,
                adam.weight_decay != 0 ? gradient + weight * adam.weight_decay : gradient);
  }

  Value next(const AdamW& adam, const Value& weight, const Value& gradient) {
    const std::array old{weight, optimizer_state("mean", weight),
                         optimizer_state("square", weight)};
    const Values updated = ops::adam(old, gradient, rate_, step_,
                                     {adam.beta1, adam.beta2, adam.eps, adam.weight_decay});
    for (const std::size_t i : {1, 2}) result_.assignments.push_back({old[i].name(), updated[i]});
    return updated[0];
  }

 private:
  Value assign(const Value& state, const Value& value) {
    result_.assignments.push_back({state.name(), where(result_.is_made, value, state)});
    return result_.assignments.back().value;
  }

  Update& result_;
  Value rate_;
  Value step_;  ///< From 1; or 0, if the update is left out.
};

}  // namespace

void check_settings(const TrainOptions& options) {
  if (!options.compile.weights.empty())
    fail("small weights are for inference; train without them, and compile the exported model");
  std::visit(
      [](const auto& optimizer) {
        check_range("the optimiser's lr", optimizer.lr);
        check_range("the optimiser's weight_decay", optimizer.weight_decay);
        check_optimizer(optimizer);
      },
      options.optimizer);
  check_schedule(options.schedule);
  check_range("clip_value", options.clip_value);
  check_range("clip_norm", options.clip_norm);
  if (options.accumulate < 1) fail("accumulate must be at least 1, not {}", options.accumulate);
  if (options.accumulate > kMostBatchesPerUpdate)
    fail("accumulate must be at most {}, not {}", kMostBatchesPerUpdate, options.accumulate);
  if (options.new_head < 0) fail("a new head cannot have {} outputs", options.new_head);
}

bool is_open(const Schedule& schedule) {
  return schedule.steps == 0 &&
         (schedule.decay != "constant" || (schedule.warmup > 0 && schedule.warmup < 1));
}

Value optimizer_state(std::string_view kind, const Value& weight) {
  return global(fmt::format("{}{}.{}", kOptimizerPrefix, kind, weight.name()),
                untouched_zeros(wide_type(weight), weight.type().shape()));
}

Update update(const TrainOptions& options, const Values& weights, Values gradients,
              const Value& is_sound) {
  Update result{{}, is_sound};
  for (Value& gradient : gradients) {
    gradient = cast(gradient, wide_type(gradient));
    if (options.clip_value > 0) gradient = clip(gradient, -options.clip_value, options.clip_value);
  }
  if (options.clip_norm > 0) {
    const SourceScope scope("clip_norm");
    const Value length = joint_norm(gradients);
    const Value scale = minimum(options.clip_norm / (length + 1e-6), 1);
    for (Value& gradient : gradients) gradient = gradient * cast(scale, gradient.dtype());
    result.is_made = logical_and(is_sound, isfinite(length));
  }

  const auto step = [&](const auto& optimizer) {
    Stepper stepper(result, optimizer.lr, options.schedule);
    for (std::size_t i = weights.size(); i-- > 0;) {
      const std::string& name = weights[i].name();
      const SourceScope scope(name);
      const Value weight =
          named_after(cast(weights[i], wide_type(weights[i])), weights[i], form::kCast);
      const Value next = stepper.next(optimizer, weight, gradients[i]);
      result.assignments.push_back({name, cast(next, weights[i].dtype())});
    }
  };
  std::visit(step, options.optimizer);
  return result;
}

}  // namespace spool::train

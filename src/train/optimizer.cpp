#include "train/optimizer.hpp"

#include <spool/ops.hpp>

#include <limits>

#include "graph/node.hpp"

namespace spool::train {
namespace {

const Op kAdam{.name = "adam", .primitive = &primitives::kAdam};

void check_setting(std::string_view name, double value,
                   double below = std::numeric_limits<float>::max()) {
  if (value >= 0 && value < below) return;
  fail("the optimiser's {} must be {}, not {}", name,
       below == 1 ? "from 0 up to 1" : "finite and not negative", value);
}

class Updates {
 public:
  Updates(double learning_rate, double weight_decay)
      : rate_(global(kLearningRate, Tensor::scalar(static_cast<float>(learning_rate)))),
        step_(global(kStep, Tensor::scalar(std::int64_t{0})) + 1),
        all_{{kStep, step_}} {
    check_setting("lr", learning_rate);
    check_setting("weight_decay", weight_decay);
  }

  /// The state and the arithmetic are never narrower than f32: a squared gradient underflows in
  /// f16.
  template <class Settings>
  void add(const Settings& settings, const Value& weight, const Value& gradient) {
    const DType wide = weight.dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
    const Value updated =
        update(settings, cast(weight, wide).named(weight.name()), cast(gradient, wide));
    all_.push_back({weight.name(), cast(updated, weight.dtype())});
  }

  std::vector<NamedValue> take() && { return std::move(all_); }

 private:
  Value update(const SGD& sgd, const Value& weight, Value gradient) {
    check_setting("momentum", sgd.momentum);
    if (sgd.nesterov && sgd.momentum == 0) fail("the optimiser's nesterov needs a momentum");
    if (sgd.weight_decay != 0) gradient = gradient + weight * sgd.weight_decay;
    if (sgd.momentum != 0) {
      const Value old = state("momentum", weight);
      const Value velocity = old * sgd.momentum + gradient;
      all_.push_back({old.name(), velocity});
      gradient = sgd.nesterov ? gradient + velocity * sgd.momentum : velocity;
    }
    return weight - gradient * cast(rate_, weight.dtype());
  }

  Value update(const Adam& adam, const Value& weight, const Value& gradient) {
    return update(AdamW{adam.lr, adam.beta1, adam.beta2, adam.eps, 0}, weight,
                  adam.weight_decay != 0 ? gradient + weight * adam.weight_decay : gradient);
  }

  Value update(const AdamW& adam, const Value& weight, const Value& gradient) {
    check_setting("beta1", adam.beta1, 1);
    check_setting("beta2", adam.beta2, 1);
    check_setting("eps", adam.eps);
    const Values old{weight, state("mean", weight), state("square", weight)};
    const Value updated = make(kAdam, {old[0], old[1], old[2], gradient, rate_, step_},
                               {{"beta1", adam.beta1},
                                {"beta2", adam.beta2},
                                {"epsilon", adam.eps},
                                {"decay", adam.weight_decay}});
    for (const std::size_t i : {1, 2}) all_.push_back({old[i].name(), updated.node().result(i)});
    return updated;
  }

  static Value state(std::string_view kind, const Value& weight) {
    return global(fmt::format("optimizer.{}.{}", kind, weight.name()),
                  Tensor::zeros(weight.dtype(), weight.type().shape()));
  }

  Value rate_;
  Value step_;
  std::vector<NamedValue> all_;
};

}  // namespace

std::vector<NamedValue> optimizer_updates(const Optimizer& optimizer, const Values& weights,
                                          const Values& gradients) {
  return std::visit(
      [&](const auto& settings) {
        Updates updates(settings.lr, settings.weight_decay);
        // Last layer first, which is the order in which the backward pass reaches them.
        for (std::size_t i = weights.size(); i-- > 0;) {
          const SourceScope scope(weights[i].name());
          updates.add(settings, weights[i], gradients[i]);
        }
        return std::move(updates).take();
      },
      optimizer);
}

}  // namespace spool::train

#include "onnx/operators/families.hpp"
#include "onnx/operators/operands.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"

namespace spool::onnx {
namespace {

/// `log_chances` are [batch, class, ...]. The labels and the classes' weights are inputs 1 and 2.
Value negative_log_likelihood(Call& c, const Value& log_chances) {
  const Size& classes = log_chances.size(1);
  Sizes sizes = log_chances.sizes();
  sizes.erase(sizes.begin() + 1);
  Value labels = cast(of_sizes(c[1], sizes), DType::kI64);
  Value ignored = ops::scalar(DType::kBool, 0);
  if (const auto index = c.find<std::int64_t>("ignore_index")) {
    ignored = equal(labels, *index);
    labels = where(ignored, 0, labels);
  }

  const Value picked = squeeze(ops::take_along(log_chances, expand_dims(labels, {1}), 1), {1});
  const Value weights = c.has_input(2) ? take(ops::widened(of_sizes(c[2], {classes})), labels, 0)
                                       : full(picked.type(), 1);
  const Value losses = where(ignored, 0, -picked * weights);
  const std::string reduction = c.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses;
  return reduction == "sum" ? sum(losses) : sum(losses) / sum(where(ignored, 0, weights));
}

constexpr Operator kOperators[] = {
    {"NegativeLogLikelihoodLoss",
     [](Call& c) -> Replacement {
       return cast(negative_log_likelihood(c, ops::widened(c[0])), c[0].dtype());
     }},
    {"SoftmaxCrossEntropyLoss",
     [](Call& c) -> Replacement {
       const Value log_chances = log_softmax(ops::widened(c[0]), 1);
       return Values{cast(negative_log_likelihood(c, log_chances), c[0].dtype()),
                     cast(log_chances, c[0].dtype())};
     }},
};

}  // namespace

const Family kLossesFamily{"Losses", kOperators};

}  // namespace spool::onnx

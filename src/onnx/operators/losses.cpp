#include "ops/losses.hpp"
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
  const Value labels = cast(of_sizes(c[1], sizes), DType::kI64);
  const std::int64_t ignored = c.integer("ignore_index", std::numeric_limits<std::int64_t>::min());
  const Value counts = not_equal(labels, ignored);
  const Value picks = expand_dims(where(counts, labels, 0), {1});
  const Value shares = ops::label_weights(
      labels, c.has_input(2) ? of_sizes(c[2], {classes}) : Value(), ignored, log_chances.dtype());
  const Value losses =
      where(counts, -squeeze(ops::take_along(log_chances, picks, 1), {1}) * shares, 0);
  const std::string reduction = c.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses;
  return reduction == "sum" ? sum(losses) : sum(losses) / sum(shares);
}

constexpr Operator kLossOperators[] = {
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

const Family kLossesFamily{"Losses", kLossOperators};

}  // namespace spool::onnx

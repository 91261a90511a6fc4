#include "inspect/guesses.hpp"

#include <spool/dataset.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/scalar.hpp"
#include "train/names.hpp"

namespace spool {
namespace {

std::vector<double> probabilities(std::span<const double> scores, const std::string& activation) {
  std::vector<double> all(scores.begin(), scores.end());
  if (activation == "softmax") {
    const double most = std::ranges::max(all);
    for (double& each : all) each = std::exp(each - most);
    const double total = std::accumulate(all.begin(), all.end(), 0.0);
    for (double& each : all) each /= total;
  } else if (activation == "sigmoid") {
    for (double& each : all) each = 1 / (1 + std::exp(-each));
  }
  if (all.size() == 1) all.insert(all.begin(), 1 - all[0]);
  return all;
}

}  // namespace

Guesses guesses(const Tensor& scores, const std::map<std::string, std::string>& metadata,
                std::size_t shown) {
  const Preparation preparation = Preparation::from_metadata(metadata);
  const auto activation = metadata.find(train::kActivation);
  if (activation == metadata.end() || preparation == Preparation() || scores.count() == 0 ||
      scores.rank() == 0 || scores.rank() > 2)
    return {};
  const Tensor wide = convert(scores, DType::kF64);
  const auto width = static_cast<std::size_t>(scores.count() / scores.shape()[0]);
  // Several columns to predict are a class each.
  const bool has_many = width > 1 && preparation.target.size() == width;
  const std::vector<std::string>& names = has_many ? preparation.target : preparation.classes;

  Guesses all;
  for (auto rest = wide.values<double>(); !rest.empty(); rest = rest.subspan(width)) {
    std::vector<Guess>& example = all.emplace_back();
    for (const double probability : probabilities(rest.first(width), activation->second)) {
      if (std::isnan(probability)) return {};
      const std::size_t label = example.size();
      example.push_back({label < names.size() ? names[label] : std::to_string(label), probability});
    }
    std::ranges::stable_sort(example, std::greater(), &Guess::probability);
    const auto likely =
        std::ranges::count_if(example, [](auto& each) { return each.probability > 0.5; });
    const std::size_t predicted = has_many ? static_cast<std::size_t>(likely) : 1;
    example.resize(std::max(predicted, std::min(example.size(), shown)));
  }
  return all;
}

}  // namespace spool

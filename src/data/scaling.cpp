#include "data/scaling.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"
#include "data/examples.hpp"
#include "data/pixels.hpp"

namespace spool::data {

double Moments::std() const { return squares_ == 0 ? 1 : std::sqrt(squares_ / count_); }

void fill_scale(std::span<const Moments> features, std::vector<double>& mean,
                std::vector<double>& std) {
  if (mean.empty()) std::ranges::transform(features, std::back_inserter(mean), &Moments::mean);
  if (std.empty()) std::ranges::transform(features, std::back_inserter(std), &Moments::std);
}

FeatureAxis FeatureAxis::of(const Port& port, const Shape& batch) {
  const Shape example = without_axis(port.shape, batch_axis(port));
  if (example.empty()) return {};
  const std::optional<ImageLayout> image = ImageLayout::of(example);
  const bool is_first =
      example.size() > 2 ? !image || image->channels_first : example[0] >= 0 && example.back() < 0;
  std::size_t axis = is_first ? 0 : example.size() - 1;
  if (axis >= batch_axis(port)) ++axis;
  return {batch[axis], element_count(Shape(std::span(batch).subspan(axis + 1)))};
}

void FeatureAxis::measure(const Tensor& batch, std::span<Moments> moments) const {
  const Tensor wide = convert(batch, DType::kF64);
  for (std::int64_t i = 0; const double x : wide.values<double>()) moments[(*this)(i++)].add(x);
}

Tensor scaled(const Tensor& batch, const Port& port, const Preparation& preparation) {
  const FeatureAxis features = FeatureAxis::of(port, batch.shape());
  const auto axis_for = [&](const char* name, const std::vector<double>& numbers) -> FeatureAxis {
    const std::int64_t count = std::ssize(numbers);
    if (count == features.size) return features;
    if (count == 1 || (batch_axis(port) == 0 && count * batch.shape()[0] == batch.count()))
      return {count, 1};
    fail("the {} has {} numbers; give one, or one for each of the {} features of input {}", name,
         count, features.size, quote(port.name));
  };
  const std::vector<double> mean = preparation.mean.empty() ? std::vector{0.0} : preparation.mean;
  const std::vector<double> std = preparation.std.empty() ? std::vector{1.0} : preparation.std;
  const FeatureAxis of_mean = axis_for("mean", mean), of_std = axis_for("std", std);

  Tensor result = convert(batch, DType::kF64).clone();
  for (std::int64_t i = 0; double& x : result.mutable_values<double>()) {
    const double centre = mean[of_mean(i)], spread = std[of_std(i)];
    if (!std::isfinite(centre) || !std::isfinite(spread) || spread <= 0) {
      fail("input {} cannot be scaled by a mean of {} and a std of {}", quote(port.name), centre,
           spread);
    }
    x = (x - centre) / spread;
    ++i;
  }
  return convert(result, port.dtype);
}

}  // namespace spool::data

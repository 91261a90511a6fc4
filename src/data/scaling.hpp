// Features as (x - mean) / std.
#pragma once

#include <spool/dataset.hpp>

namespace spool::data {

/// Whether `standardize` has left something to work out.
inline bool needs_moments(const Preparation& preparation) {
  return preparation.standardize && (preparation.mean.empty() || preparation.std.empty());
}

/// The mean and deviation of numbers that come one at a time, by Welford's method.
class Moments {
 public:
  void add(double x) {
    const double step = x - mean_;
    mean_ += step / ++count_;
    squares_ += step * (x - mean_);
  }

  double mean() const { return mean_; }
  /// 1, if they are all the same.
  double std() const;

 private:
  double count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

/// Gives whichever of `mean` and `std` is empty a number for each feature.
void fill_scale(std::span<const Moments> features, std::vector<double>& mean,
                std::vector<double>& std);

/// Which feature each element of a batch belongs to.
struct FeatureAxis {
  std::int64_t size = 1;
  std::int64_t stride = 1;

  /// Of a batch that fits the port. An example with three axes or more has its features first,
  /// unless it is an image with the channels last. One with two has them last, unless only that
  /// size is free.
  static FeatureAxis of(const Port& port, const Shape& batch);

  std::size_t operator()(std::int64_t element) const {
    return static_cast<std::size_t>(element / stride % size);
  }
  /// `moments` has one for each feature.
  void measure(const Tensor& batch, std::span<Moments> moments) const;
};

/// A batch for a float port, scaled and in the port's type. The mean and the std each have one
/// number, or one for each feature, or one for each element of an example, as a table's have.
Tensor scaled(const Tensor& batch, const Port& port, const Preparation& preparation);

}  // namespace spool::data

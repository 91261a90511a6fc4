#include "inspect/check/comparison.hpp"

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "core/scalar.hpp"
#include "core/view.hpp"

namespace spool::check {
namespace {

/// Each set of random directions is tried both ways.
constexpr unsigned kTrials = 16;

Scalar element(const Tensor& tensor, std::int64_t index) {
  return load(tensor.dtype(), tensor.bytes(), index);
}

double number(const Tensor& tensor, std::int64_t index) {
  return element(tensor, index).to_double(tensor.dtype());
}

bool has_same_type(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape();
}

double relative_for(DType dtype, const Tolerance& tolerance) {
  return is_float(dtype) ? tolerance.relative.value_or(relative_tolerance(dtype)) : 0;
}

Tensor jittered(const Tensor& tensor, double share, std::mt19937& random) {
  if (share == 0) return tensor;
  const DType dtype = tensor.dtype();
  Tensor moved = tensor.clone();
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    const Scalar next =
        Scalar::of(dtype, number(tensor, i) * (1 + (random() % 2 ? share : -share)));
    if (std::isfinite(next.real())) store(dtype, moved.mutable_bytes(), i, next);
  }
  return moved;
}

/// An element that is off by more than is allowed.
struct Suspect {
  std::int64_t index;
  double expected;
  double actual;
  double allowed;

  /// Infinite unless both are finite.
  double error() const {
    return std::isfinite(expected) && std::isfinite(actual) ? std::abs(actual - expected)
                                                            : INFINITY;
  }
  /// Whether an expected element that has moved here has come as far as the actual one.
  bool is_reached_by(double moved) const {
    if (std::isinf(error()) || !std::isfinite(moved) || moved == expected) return false;
    return actual > expected ? actual <= moved + allowed : actual >= moved - allowed;
  }
  Sample in(const Shape& shape) const {
    return {position_at(index, shape), expected, actual, allowed};
  }
};

void excuse_rounding(std::vector<Suspect>& suspects, const Tensor& expected,
                     const Tolerance& tolerance, const Recompute& recompute) {
  const auto can_be_excused = [](const Suspect& each) { return std::isfinite(each.error()); };
  for (unsigned trial = 0; trial < kTrials; ++trial) {
    if (std::ranges::none_of(suspects, can_be_excused)) return;
    std::mt19937 random(trial / 2);
    const double direction = trial % 2 == 0 ? 1 : -1;
    Tensor moved;
    try {
      moved = recompute([&](const Tensor& operand) {
        return jittered(operand, direction * relative_for(operand.dtype(), tolerance), random);
      });
    } catch (const Error&) {
      continue;  // Such as an index that has been moved out of range.
    }
    if (!has_same_type(moved, expected)) continue;
    std::erase_if(suspects, [&](const Suspect& each) {
      return each.is_reached_by(number(moved, each.index));
    });
  }
}

}  // namespace

double relative_tolerance(DType dtype) {
  // For those of 16 bits, four steps of their last one. Narrower floats count as codes.
  if (dtype == DType::kF16) return 0x1p-8;
  return dtype == DType::kBF16 ? 0x1p-5 : 1e-4;
}

double scale_of(const Tensor& tensor) {
  constexpr double kMask = 1000;
  double scale = tensor.dtype() == DType::kF16 ? 0x1p-14 : 0x1p-100;
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    const double magnitude = std::abs(number(tensor, i));
    if (magnitude < kMask) scale = std::max(scale, magnitude);
  }
  return is_float(tensor.dtype()) ? scale : std::max(scale, 1.0);
}

double typical_scale_of(const Tensor& tensor) {
  const double scale = scale_of(tensor);
  std::vector<double> magnitudes;
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    const double magnitude = std::abs(number(tensor, i));
    if (magnitude > 0 && magnitude <= scale) magnitudes.push_back(magnitude);
  }
  if (magnitudes.empty()) return scale;
  const auto median = magnitudes.begin() + (std::ssize(magnitudes) - 1) / 2;
  std::ranges::nth_element(magnitudes, median);
  return std::clamp(10 * *median, scale / 100, scale);
}

Comparison compare(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance,
                   const Recompute& recompute) {
  if (!has_same_type(actual, expected)) return {.is_same_type = false};
  if (expected.count() == 0 || actual.bytes() == expected.bytes() ||
      std::memcmp(actual.bytes(), expected.bytes(), expected.byte_size()) == 0)
    return {};

  const double scale = scale_of(expected);
  const double relative = relative_for(expected.dtype(), tolerance);
  const double absolute = tolerance.absolute.value_or(relative * scale);
  const bool is_whole = !is_float(expected.dtype());
  Comparison result;
  std::vector<Suspect> suspects;
  std::int64_t finite = expected.count();
  for (std::int64_t i = 0; i < expected.count(); ++i) {
    const Scalar wanted = element(expected, i);
    const Scalar found = element(actual, i);
    if (wanted == found) continue;
    Suspect here{i, wanted.to_double(expected.dtype()), found.to_double(expected.dtype()), 0};
    if (std::isnan(here.expected) && std::isnan(here.actual)) continue;
    // Two large integers may be one double.
    const double error = std::max(here.error(), is_whole ? 1.0 : 0.0);
    if (std::isinf(error)) {
      --finite;
    } else {
      here.allowed = absolute + relative * std::abs(here.expected);
      result.largest_error = std::max(result.largest_error, error);
      result.mean_error += error;
      result.relative_error =
          std::max(result.relative_error, error / std::max(scale, std::abs(here.expected)));
    }
    if (error > here.allowed) suspects.push_back(here);
  }
  result.mean_error /= static_cast<double>(std::max<std::int64_t>(finite, 1));
  result.not_finite = expected.count() - finite;

  if (recompute && tolerance.relative != 0)
    excuse_rounding(suspects, expected, tolerance, recompute);
  result.differing = std::ssize(suspects);
  if (suspects.empty()) return result;
  result.first = suspects.front().in(expected.shape());
  result.worst = std::ranges::max(suspects, {}, &Suspect::error).in(expected.shape());
  return result;
}

}  // namespace spool::check

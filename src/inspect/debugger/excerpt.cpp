#include "inspect/debugger/excerpt.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "core/scalar.hpp"
#include "core/view.hpp"

namespace spool::debugger {
namespace {

constexpr std::int64_t kMostShownWhole = 128;
constexpr std::size_t kLineWidth = 100;
constexpr std::size_t kIndent = 2;

/// All in one notation, so that their points line up: fixed, unless that would leave one of them
/// fewer than two digits.
std::vector<std::string> format_floats(const std::vector<double>& values) {
  double least = INFINITY;
  double most = 0;
  bool are_whole = true;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    least = std::min(least, std::abs(value));
    most = std::max(most, std::abs(value));
    are_whole = are_whole && value == std::floor(value);
  }
  const int decimals = are_whole ? 1 : std::max(1, 5 - static_cast<int>(std::log10(most)));
  const bool is_fixed = most < 1e7 && decimals < 9 && least >= std::pow(10.0, 1 - decimals);
  std::vector<std::string> texts;
  for (const double value : values) {
    const double shown = std::isnan(value) ? NAN : value;  // Its sign means nothing.
    texts.push_back(is_fixed ? fmt::format("{:.{}f}", shown, decimals)
                             : fmt::format("{:.5e}", shown));
  }
  return texts;
}

class Excerpt {
 public:
  explicit Excerpt(const Tensor& tensor) : tensor_(tensor), shown_(tensor.shape()) {
    for (std::size_t axis = 0; axis < tensor.rank() && tensor.count() > kMostShownWhole; ++axis) {
      const std::int64_t at_ends = axis + 2 < tensor.rank() ? 2 : 6;
      if (shown_[axis] > at_ends + 1) shown_[axis] = at_ends;
    }
    format_cells();
  }

  std::string text() && {
    text_.assign(kIndent, ' ');
    write(0);
    return std::move(text_) + '\n';
  }

 private:
  /// How many are left out of the middle.
  std::int64_t gap(std::size_t axis) const { return tensor_.shape()[axis] - shown_[axis]; }

  void format_cells() {
    const DType dtype = tensor_.dtype();
    const View whole = View::dense(tensor_.shape());
    std::vector<double> floats;
    for_each_position(shown_, [&](Shape position) {
      for (std::size_t axis = 0; axis < position.size(); ++axis) {
        if (position[axis] >= shown_[axis] / 2) position[axis] += gap(axis);
      }
      const Scalar element = load(dtype, tensor_.bytes(), whole.at(position));
      is_float(dtype) ? floats.push_back(element.real())
                      : cells_.push_back(to_string(element, dtype));
    });
    if (is_float(dtype)) cells_ = format_floats(floats);
    for (const std::string& cell : cells_) width_ = std::max(width_, cell.size());
  }

  void separate(std::size_t axis) {
    const std::size_t column = text_.size() - (text_.rfind('\n') + 1);
    if (axis + 1 == shown_.size() && column + width_ + 2 + shown_.size() <= kLineWidth) {
      text_ += ", ";
      return;
    }
    text_ += axis + 2 < shown_.size() ? ",\n\n" : ",\n";
    text_.append(kIndent + axis + 1, ' ');
  }

  void write(std::size_t axis) {
    if (axis == shown_.size()) {
      text_ += fmt::format("{:>{}}", cells_[next_++], width_);
      return;
    }
    text_ += '[';
    for (std::int64_t i = 0; i < shown_[axis]; ++i) {
      if (i > 0) separate(axis);
      if (gap(axis) > 0 && i == shown_[axis] / 2) {
        text_ += "...";
        separate(axis);
      }
      write(axis + 1);
    }
    text_ += ']';
  }

  const Tensor& tensor_;
  Shape shown_;
  std::vector<std::string> cells_;
  std::size_t width_ = 0;
  std::size_t next_ = 0;
  std::string text_;
};

}  // namespace

std::string excerpt(const Tensor& tensor) {
  return tensor.count() == 0 ? "" : Excerpt(tensor).text();
}

}  // namespace spool::debugger

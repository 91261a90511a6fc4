#include "data/array_dataset.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/limits.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"
#include "data/array_column.hpp"
#include "data/examples.hpp"
#include "data/pixels.hpp"
#include "data/scaling.hpp"

namespace spool::data {
namespace {

bool has_sizes(const Shape& shape, const Shape& wanted) {
  return std::ranges::equal(shape, wanted, [](auto size, auto to) { return to < 0 || size == to; });
}

Shape without_ones(const Shape& shape) {
  Shape rest;
  for (const std::int64_t size : shape) {
    if (size != 1) rest.push_back(size);
  }
  return rest;
}

/// `wanted`, with its free sizes settled, if it differs from `shape` only by axes of size 1 or in
/// that one of the two is flat.
std::optional<Shape> fitted_shape(const Shape& shape, Shape wanted) {
  if (has_sizes(shape, wanted)) return shape;
  const Shape from = without_ones(shape), to = without_ones(wanted);
  if (has_sizes(from, to)) {
    const std::int64_t* next = from.begin();
    for (std::int64_t& size : wanted) size = size == 1 ? 1 : *next++;
    return wanted;
  }
  if (std::ranges::count(to, -1) > 0 || std::min(from.size(), to.size()) > 1) return {};
  return element_count(from) == element_count(to) ? std::optional(wanted) : std::nullopt;
}

/// The layout of an image of this shape, if it is large enough to be one.
std::optional<ImageLayout> as_image(const Shape& shape) {
  constexpr std::int64_t kLeastSide = 8;
  const std::optional<ImageLayout> layout = ImageLayout::of(shape);
  const auto is_small = [](std::int64_t side) { return side >= 0 && side < kLeastSide; };
  return layout && !is_small(layout->height) && !is_small(layout->width) ? layout : std::nullopt;
}

bool has_scale(const Preparation& preparation) {
  return !preparation.mean.empty() || !preparation.std.empty();
}

/// An array, fitted to a port.
class ArrayInput {
 public:
  /// `is_lone` says that options for images cannot be meant for another input.
  ArrayInput(ArrayColumn column, const Port& port, const Preparation& preparation, bool is_lone)
      : column_(std::move(column)), port_(port), shape_(column_.example_shape()) {
    if (column_.array().is_text)
      fail("{} holds text, and input {} takes numbers", column_.place(), quote(port.name));
    if (holds_pixels(is_lone && speaks_of_pixels(preparation))) {
      with_context(column_.place(), [&] { pixels_.emplace(port, preparation, sample()); });
      // A flat example is in the port's own layout.
      layout_ = ImageLayout::of(shape_).value_or(pixels_->layout());
      if (layout_.height * layout_.width * layout_.channels != element_count(shape_))
        refuse_shape();
      return;
    }
    const Shape wanted = without_axis(port.shape, column_.axis());
    const std::optional<Shape> fitted = fitted_shape(shape_, wanted);
    if (!fitted || port.shape.empty() || (column_.axis() > 0 && fitted != shape_)) refuse_shape();
    shape_ = *fitted;
  }

  const ArrayColumn& column() const { return column_; }
  bool has_pixels() const { return pixels_.has_value(); }
  bool takes_floats() const { return is_float(port_.dtype); }

  /// Takes the preparation's mean and std, works out those that it leaves to `standardize`, and
  /// notes them in `resolved`. Unless it holds pixels, the port must take floats.
  void scale(const Preparation& preparation, Preparation& resolved) {
    if (pixels_) {
      pixels_->standardize(preparation, column_.size(), [&](std::int64_t i) { return image(i); });
      return pixels_->describe(resolved);
    }
    scale_ = {.mean = preparation.mean, .std = preparation.std};
    if (needs_moments(preparation)) fill_scale(measure(), scale_.mean, scale_.std);
    with_context(column_.place(), [&] { take(std::array<std::int64_t, 1>{0}); });
    resolved.mean = scale_.mean;
    resolved.std = scale_.std;
  }

  NamedTensor take(std::span<const std::int64_t> examples) const {
    const auto chosen = [&](std::int64_t i) { return image(examples[i]); };
    if (pixels_) return {port_.name, pixels_->batch(std::ssize(examples), chosen)};
    if (!has_scale(scale_)) return {port_.name, column_.take(examples, port_.dtype, shape_)};
    return {port_.name, scaled(column_.take(examples, DType::kF64, shape_), port_, scale_)};
  }

 private:
  Image image(std::int64_t example) const {
    return {column_.array().take(0, {&example, 1}), layout_};
  }

  std::vector<Moments> measure() const {
    std::vector<Moments> moments;
    const auto is_finite = [](const Moments& each) { return std::isfinite(each.std()); };
    in_chunks(column_.size(), element_count(shape_), [&](auto examples) {
      const Tensor batch = column_.take(examples, DType::kF64, shape_);
      const FeatureAxis features = FeatureAxis::of(port_, batch.shape());
      check_limit(Limit::kMemory, byte_size(DType::kU8, {features.size, sizeof(Moments)}),
                  "standardizing");
      moments.resize(static_cast<std::size_t>(features.size));
      features.measure(batch, moments);
    });
    if (const auto bad = std::ranges::find_if_not(moments, is_finite); bad != moments.end()) {
      fail("{} cannot be standardized: feature {} has NaN or infinity", column_.place(),
           bad - moments.begin());
    }
    return moments;
  }

  /// A row of features, with a mean and a std for each, is no image.
  bool speaks_of_pixels(const Preparation& preparation) const {
    if (!preparation.image_size.empty()) return true;
    if (shape_.size() != 1) return has_scale(preparation) || preparation.standardize;
    return has_scale(preparation) && !preparation.standardize &&
           std::max(std::ssize(preparation.mean), std::ssize(preparation.std)) != shape_[0];
  }

  bool holds_pixels(bool is_said_to) const {
    const StoredArray& array = column_.array();
    if (array.dtype() != DType::kU8 || column_.axis() != 0 || shape_.empty()) return false;
    if (shape_.size() > 1 && !ImageLayout::of(shape_)) return false;
    if (!is_float(port_.dtype)) return port_.dtype == DType::kU8 && as_image(shape_);
    return is_said_to || array.is_idx || as_image(shape_) || as_image(without_axis(port_.shape, 0));
  }

  /// A flat example is taken for a square, if it can be one.
  ImageLayout sample() const {
    if (const std::optional<ImageLayout> image = ImageLayout::of(shape_)) return *image;
    const std::int64_t count = element_count(shape_), side = std::llround(std::sqrt(count));
    const bool is_line = side * side != count && port_.shape.size() == 2;
    return is_line ? ImageLayout{1, count, 1} : ImageLayout{side, side, 1};
  }

  [[noreturn]] void refuse_shape() const {
    fail("{} is {}, which does not fit input {}, {}", column_.place(), column_.type(),
         quote(port_.name), to_string(port_));
  }

  ArrayColumn column_;
  Port port_;
  Shape shape_;  ///< Of one example.
  std::optional<PixelFormat> pixels_;
  ImageLayout layout_;  ///< Of the stored pixels.
  Preparation scale_;   ///< Of numbers that are not pixels.
};

/// The mean and std are for the inputs that hold pixels, or else for the one that takes floats.
void scale_inputs(std::vector<ArrayInput>& inputs, const Preparation& preparation,
                  Preparation& resolved) {
  std::set<std::vector<std::int64_t>> image_sizes;
  for (ArrayInput& input : inputs) {
    if (!input.has_pixels()) continue;
    if (!image_sizes.empty() && needs_moments(preparation))
      fail("several inputs take images, and would share one mean and std: give those");
    input.scale(preparation, resolved);
    image_sizes.insert(resolved.image_size);
  }
  if (image_sizes.size() > 1) resolved.image_size.clear();
  if (!image_sizes.empty()) return;

  const ArrayColumn& first = inputs[0].column();
  if (!preparation.image_size.empty()) {
    // All three come from a tape that was trained on images, and floats are then already prepared.
    if (!preparation.mean.empty() && !preparation.std.empty()) return;
    fail("an image size is for pixels, which are u8, and {} is {}", first.place(), first.type());
  }
  if (!has_scale(preparation) && !preparation.standardize) return;
  if (const auto count = std::ranges::count_if(inputs, &ArrayInput::takes_floats); count != 1) {
    fail(
        "a mean and a std of arrays are for pixels or for one input of floats, and the model has "
        "{} such inputs",
        count);
  }
  std::ranges::find_if(inputs, &ArrayInput::takes_floats)->scale(preparation, resolved);
}

class ArrayDataset final : public Dataset {
 public:
  /// `real` is the type for targets that are floats.
  ArrayDataset(std::vector<ArrayInput> inputs, ArrayColumn target, Targets kind, DType real,
               Preparation preparation)
      : inputs_(std::move(inputs)),
        target_(std::move(target)),
        dtype_(kind == Targets::kNumbers && is_float(target_.array().dtype()) ? real : DType::kI64),
        shape_(target_.example_shape()),
        preparation_(std::move(preparation)) {
    for (const ArrayInput& input : inputs_) {
      if (input.column().size() == size()) continue;
      fail("{} has {} examples, but {} has {}", input.column().place(), input.column().size(),
           target_.place(), size());
    }
    if (kind == Targets::kLabels && target_.axis() == 0 && shape_ == Shape{1}) shape_ = {};
    try {
      in_chunks(size(), element_count(shape_), [&](auto examples) { check_targets(examples); });
    } catch (const Error& error) {
      if (kind != Targets::kLabels || shape_.empty() || !is_float(target_.array().dtype())) throw;
      fail(
          "{}; the loss takes labels, and one for probabilities is "
          "CrossEntropy(probabilities=True)",
          error.what());
    }
  }

  std::int64_t size() const override { return target_.size(); }

  Batch take(std::span<const std::int64_t> examples) const override {
    Batch batch{{}, targets(examples)};
    for (const ArrayInput& input : inputs_) batch.inputs.push_back(input.take(examples));
    return batch;
  }

  Tensor targets(std::span<const std::int64_t> examples) const override {
    check_examples(examples, size());
    return target_.take(examples, dtype_, shape_);
  }

  std::string place(std::int64_t example) const override { return target_.place(example); }
  Preparation preparation() const override { return preparation_; }

 private:
  void check_targets(std::span<const std::int64_t> examples) const {
    const Tensor values = targets(examples);
    for (std::int64_t i = 0; is_float(dtype_) && i < values.count(); ++i) {
      const double value = load(dtype_, values.bytes(), i).real();
      if (std::isfinite(value)) continue;
      if (examples.size() == 1) fail("{}: the target is {}", place(examples[0]), value);
      for (const std::int64_t& example : examples) check_targets({&example, 1});
    }
  }

  std::vector<ArrayInput> inputs_;
  ArrayColumn target_;
  DType dtype_;
  Shape shape_;  ///< Of one target.
  Preparation preparation_;
};

}  // namespace

SharedDataset open_arrays(std::span<const ListedArray> arrays, std::span<const Port> inputs,
                          Targets targets, const Preparation& preparation) {
  Preparation resolved{.target = preparation.target, .classes = preparation.classes};
  std::vector<ArrayInput> fitted;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const ArrayColumn column(arrays[i].open(), arrays[i].place, batch_axis(inputs[i]));
    fitted.emplace_back(column, inputs[i], preparation, inputs.size() == 1);
  }
  scale_inputs(fitted, preparation, resolved);
  ArrayColumn column = open_target(arrays.back(), fitted[0].column(), resolved.classes);
  const bool is_wide = std::ranges::count(inputs, DType::kF64, &Port::dtype) > 0;
  return std::make_shared<ArrayDataset>(std::move(fitted), std::move(column), targets,
                                        is_wide ? DType::kF64 : DType::kF32, resolved);
}

Tensor read_array_input(const ListedArray& array, const Port& input,
                        const Preparation& preparation) {
  const StoredArray stored = array.open();
  const std::size_t axis = batch_axis(input);
  const Shape& shape = stored.shape();
  const bool fits_as_it_is = has_sizes(shape, input.shape);
  // Floats for a model that was trained on images are already prepared.
  const bool is_scaled =
      has_scale(preparation) && preparation.image_size.empty() && is_float(input.dtype);
  const bool may_be_pixels = stored.dtype() == DType::kU8 && input.dtype != DType::kU8;
  if (fits_as_it_is &&
      (!(is_scaled || may_be_pixels) || shape.empty() || element_count(shape) == 0)) {
    return with_context(array.place, [&] {
      return convert_faithfully(stored.load(), input.dtype,
                                [](std::int64_t, const std::string& why) { fail("{}", why); });
    });
  }

  const bool is_one_example = !fits_as_it_is && !input.shape.empty() &&
                              fitted_shape(shape, without_axis(input.shape, axis));
  const ArrayColumn column(is_one_example ? stored.reshaped(with_axis(shape, axis, 1)) : stored,
                           array.place, axis);
  ArrayInput fitted(column, input, preparation, /*is_lone=*/true);
  if (Preparation unused; is_scaled) fitted.scale(preparation, unused);
  return fitted.take(all_examples(column.size())).tensor;
}

}  // namespace spool::data

#include "data/array_dataset.hpp"

#include <algorithm>
#include <cmath>

#include "core/scalar.hpp"
#include "data/classes.hpp"
#include "data/examples.hpp"
#include "data/pixels.hpp"
#include "data/spill.hpp"

namespace spool::data {
namespace {

bool fits(const Shape& shape, const Shape& wanted) {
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
std::optional<Shape> reshape(const Shape& shape, Shape wanted) {
  if (fits(shape, wanted)) return shape;
  const Shape from = without_ones(shape), to = without_ones(wanted);
  if (fits(from, to)) {
    const std::int64_t* next = from.begin();
    for (std::int64_t& size : wanted) size = size == 1 ? 1 : *next++;
    return wanted;
  }
  if (std::ranges::count(to, -1) > 0 || std::min(from.size(), to.size()) > 1) return {};
  return element_count(from) == element_count(to) ? std::optional(wanted) : std::nullopt;
}

/// Converts, and calls `refuse(index, reason)` on an element that would lose more than precision.
template <class Refuse>
Tensor convert_faithfully(const Tensor& tensor, DType to, Refuse refuse) {
  const DType from = tensor.dtype();
  if (from == to) return tensor;
  Tensor result = Tensor::uninitialized(to, tensor.shape());
  if (from == DType::kF64 && to == DType::kF32) {  // What NumPy makes, so it should be quick.
    const std::span<float> narrow = result.mutable_values<float>();
    std::ranges::copy(tensor.values<double>(), narrow.begin());
    if (std::ranges::none_of(narrow, [](float x) { return std::isinf(x); })) return result;
  }
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    const Scalar value = load(from, tensor.bytes(), i), converted = convert(value, from, to);
    const double before = value.to_double(from), after = converted.to_double(to);
    if (is_float(to) ? std::isfinite(before) && !std::isfinite(after) : before != after) {
      const bool is_whole = before == std::trunc(before);
      refuse(i,
             to_string(value, from) + (is_whole ? " does not fit in " + std::string(to_string(to))
                                                : " is not a whole number"));
    }
    store(to, result.mutable_bytes(), i, converted);
  }
  return result;
}

/// An array whose examples lie along one axis.
class Column {
 public:
  Column(StoredArray array, std::string place, std::size_t axis)
      : array_(std::move(array)), place_(std::move(place)), axis_(axis) {
    if (array_.shape().size() <= axis_ || element_count(array_.shape()) == 0)
      fail("{} has no examples: it is {}", place_, type());
  }

  const StoredArray& array() const { return array_; }
  std::size_t axis() const { return axis_; }
  std::int64_t size() const { return array_.shape()[axis_]; }
  Shape example_shape() const { return without_axis(array_.shape(), axis_); }
  std::string type() const { return fmt::format("{}{}", array_.dtype(), array_.shape()); }
  const std::string& place() const { return place_; }
  std::string place(std::int64_t example) const {
    return fmt::format("{}, example {}", place_, example);
  }

  /// With this type, and this shape for each example.
  Tensor take(std::span<const std::int64_t> examples, DType dtype, const Shape& shape) const {
    const Tensor stored = array_.take(axis_, examples);
    const auto refuse = [&](std::int64_t index, const std::string& reason) {
      for (std::size_t inner = axis_ + 1; inner < stored.rank(); ++inner)
        index /= stored.shape()[inner];
      fail("{}: {}", place(examples[index % std::ssize(examples)]), reason);
    };
    return convert_faithfully(stored, dtype, refuse)
        .reshaped(with_axis(shape, axis_, std::ssize(examples)));
  }

 private:
  StoredArray array_;
  std::string place_;
  std::size_t axis_;
};

/// The layout of an image of this shape, if it is large enough to be one.
std::optional<ImageLayout> as_image(const Shape& shape) {
  constexpr std::int64_t kLeastSide = 8;
  const std::optional<ImageLayout> layout = ImageLayout::of(shape);
  const auto is_small = [](std::int64_t side) { return side >= 0 && side < kLeastSide; };
  return layout && !is_small(layout->height) && !is_small(layout->width) ? layout : std::nullopt;
}

int count_image_options(const Preparation& preparation) {
  return !preparation.image_size.empty() + !preparation.mean.empty() + !preparation.std.empty();
}

/// An array, fitted to a port.
class Input {
 public:
  /// `is_lone` says that options for images cannot be meant for another input.
  Input(Column column, const Port& port, const Preparation& preparation, bool is_lone)
      : column_(std::move(column)), port_(port), shape_(column_.example_shape()) {
    if (column_.array().is_text)
      fail("{} holds text, and input {} takes numbers", column_.place(), quote(port.name));
    if (holds_pixels(is_lone && count_image_options(preparation) > 0)) {
      with_context(column_.place(), [&] { pixels_.emplace(port, preparation, sample()); });
      // A flat example is in the port's own layout.
      layout_ = ImageLayout::of(shape_).value_or(pixels_->layout());
      if (layout_.height * layout_.width * layout_.channels != element_count(shape_))
        refuse_shape();
      return;
    }
    const Shape wanted = without_axis(port.shape, column_.axis());
    const std::optional<Shape> fitted = reshape(shape_, wanted);
    if (!fitted || port.shape.empty() || (column_.axis() > 0 && fitted != shape_)) refuse_shape();
    shape_ = *fitted;
  }

  const Column& column() const { return column_; }
  const std::optional<PixelFormat>& pixels() const { return pixels_; }

  NamedTensor take(std::span<const std::int64_t> examples) const {
    if (!pixels_) return {port_.name, column_.take(examples, port_.dtype, shape_)};
    const auto image = [&](std::int64_t i) {
      return Image{column_.array().take(0, {examples.data() + i, 1}), layout_};
    };
    return {port_.name, pixels_->batch(std::ssize(examples), image)};
  }

 private:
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

  Column column_;
  Port port_;
  Shape shape_;  ///< Of one example.
  std::optional<PixelFormat> pixels_;
  ImageLayout layout_;  ///< Of the stored pixels.
};

/// One string of an array of text, in UTF-8.
std::string to_utf8(const Tensor& text, std::int64_t index) {
  const std::int64_t length = text.shape().back();
  std::string result;
  for (std::int64_t i = index * length; i < (index + 1) * length; ++i) {
    const std::int64_t code = load(text.dtype(), text.bytes(), i).integer();
    const int trailing =
        text.dtype() == DType::kU8 ? 0 : (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    result += static_cast<char>((trailing > 0 ? 0xff80 >> trailing : 0) | code >> 6 * trailing);
    for (int left = trailing; left-- > 0;)
      result += static_cast<char>(0x80 | (code >> 6 * left & 63));
  }
  return result.erase(result.find_last_not_of('\0') + 1);
}

/// The labels of an array of names. Settles `classes`.
Column label_text(const Column& text, std::vector<std::string>& classes) {
  const auto visit_names = [&](auto visit) {
    in_chunks(text.size(), element_count(text.example_shape()), [&](auto examples) {
      const Tensor chunk = text.array().take(0, examples);
      const std::int64_t count = chunk.count() / chunk.shape().back();
      for (std::int64_t i = 0; i < count; ++i) {
        const auto place = [&] { return text.place(examples[i * std::ssize(examples) / count]); };
        with_context(place, [&] { visit(to_utf8(chunk, i)); });
      }
    });
  };
  std::set<std::string> found;
  visit_names([&](const std::string& name) {
    if (name.empty()) fail("the class is missing");
    found.insert(name);
  });
  const Classes known(found, classes);
  classes = known.names();
  Spill labels;
  visit_names([&](const std::string& name) {
    const std::int64_t label = known.label(name);
    labels.append(std::as_bytes(std::span(&label, 1)));
  });
  Shape shape = text.array().shape();
  shape.pop_back();
  return {{DType::kI64, shape, std::move(labels).finish(), std::endian::native}, text.place(), 0};
}

/// Its examples lie along the first axis, unless only the axis that `first` has them on fits.
Column open_target(const ListedArray& listed, const Column& first,
                   std::vector<std::string>& classes) {
  Column target(listed.open(), listed.place, 0);
  if (target.array().is_text) target = label_text(target, classes);
  const Shape& shape = target.array().shape();
  const bool follows = shape[0] != first.size() && first.axis() < shape.size() &&
                       shape[first.axis()] == first.size();
  return {target.array(), listed.place, follows ? first.axis() : 0};
}

class Arrays final : public Dataset {
 public:
  Arrays(std::vector<Input> inputs, Column target, DType dtype, Preparation preparation)
      : inputs_(std::move(inputs)),
        target_(std::move(target)),
        dtype_(dtype),
        shape_(target_.example_shape()),
        preparation_(std::move(preparation)) {
    for (const Input& input : inputs_) {
      if (input.column().size() == size()) continue;
      fail("{} has {} examples, but {} has {}", input.column().place(), input.column().size(),
           target_.place(), size());
    }
    if (dtype == DType::kI64 && target_.axis() == 0 && shape_ == Shape{1}) shape_ = {};
    in_chunks(size(), element_count(shape_), [&](auto examples) { check_targets(examples); });
  }

  std::int64_t size() const override { return target_.size(); }

  Batch take(std::span<const std::int64_t> examples) const override {
    Batch batch{{}, targets(examples)};
    for (const Input& input : inputs_) batch.inputs.push_back(input.take(examples));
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

  std::vector<Input> inputs_;
  Column target_;
  DType dtype_;
  Shape shape_;  ///< Of one target.
  Preparation preparation_;
};

}  // namespace

SharedDataset open_arrays(std::span<const ListedArray> arrays, std::span<const Port> inputs,
                          DType target, const Preparation& preparation) {
  Preparation resolved{.target = preparation.target, .classes = preparation.classes};
  std::vector<Input> fitted;
  std::set<std::vector<std::int64_t>> image_sizes;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Column column(arrays[i].open(), arrays[i].place, batch_axis(inputs[i]));
    fitted.emplace_back(column, inputs[i], preparation, inputs.size() == 1);
    if (const std::optional<PixelFormat>& pixels = fitted.back().pixels()) {
      pixels->describe(resolved);
      image_sizes.insert(resolved.image_size);
    }
  }
  if (image_sizes.size() > 1) resolved.image_size.clear();

  // All three come from a tape that was trained on images, and floats are then already prepared.
  if (image_sizes.empty() && count_image_options(preparation) % 3 != 0) {
    fail("an image size, a mean and a std are for pixels, which are u8, and {} is {}",
         arrays[0].place, fitted[0].column().type());
  }
  Column column = open_target(arrays.back(), fitted[0].column(), resolved.classes);
  return std::make_shared<Arrays>(std::move(fitted), std::move(column), target, resolved);
}

Tensor read_array_input(const ListedArray& array, const Port& input,
                        const Preparation& preparation) {
  const StoredArray stored = array.open();
  const std::size_t axis = batch_axis(input);
  const Shape& shape = stored.shape();
  const bool fits_as_it_is = fits(shape, input.shape);
  if (fits_as_it_is && (stored.dtype() == input.dtype || stored.dtype() != DType::kU8 ||
                        shape.empty() || element_count(shape) == 0)) {
    return with_context(array.place, [&] {
      return convert_faithfully(stored.load(), input.dtype,
                                [](std::int64_t, const std::string& why) { fail("{}", why); });
    });
  }

  const bool is_one_example =
      !fits_as_it_is && !input.shape.empty() && reshape(shape, without_axis(input.shape, axis));
  const Column column(is_one_example ? stored.reshaped(with_axis(shape, axis, 1)) : stored,
                      array.place, axis);
  std::vector<std::int64_t> all(static_cast<std::size_t>(column.size()));
  std::iota(all.begin(), all.end(), 0);
  return Input(column, input, preparation, /*is_lone=*/true).take(all).tensor;
}

}  // namespace spool::data

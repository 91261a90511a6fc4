#include "data/pixels.hpp"

#include <algorithm>
#include <cmath>

#include "core/cancel.hpp"
#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/permutation.hpp"
#include "core/resources.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"
#include "data/examples.hpp"
#include "data/image.hpp"
#include "data/scaling.hpp"

namespace spool::data {
namespace {

constexpr std::int64_t kPixelsWorthThreads = 96 * 96;

bool is_channels(std::int64_t size) { return size == 1 || size == 3; }

/// With Pillow's weights and rounding.
Image to_grey(const Image& image) {
  const ImageLayout& from = image.layout;
  Image grey{Tensor::uninitialized(DType::kU8, {from.height, from.width}),
             {from.height, from.width, 1}};
  const std::uint8_t* red = image.elements.values<std::uint8_t>().data();
  const std::int64_t step = from.channel_stride();
  for (std::uint8_t& pixel : grey.elements.mutable_values<std::uint8_t>()) {
    pixel = (19595 * red[0] + 38470 * red[step] + 7471 * red[2 * step] + 32768) >> 16;
    red += from.pixel_stride();
  }
  return grey;
}

/// What one position of a resized axis takes from its source.
struct Taps {
  std::int64_t first;
  std::vector<float> weights;
};

/// A triangle about each centre, which widens when shrinking so that every pixel counts.
std::vector<Taps> triangle_filter(std::int64_t from, std::int64_t to) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const double radius = std::max(scale, 1.0);
  std::vector<Taps> filter;
  for (std::int64_t i = 0; i < to; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * scale;
    Taps taps{std::max<std::int64_t>(std::llround(centre - radius), 0), {}};
    const auto end = std::min<std::int64_t>(std::llround(centre + radius), from);
    for (std::int64_t at = taps.first; at < end; ++at) {
      const double distance = std::abs(static_cast<double>(at) + 0.5 - centre);
      taps.weights.push_back(static_cast<float>(1 - distance / radius));
    }
    const double sum = std::accumulate(taps.weights.begin(), taps.weights.end(), 0.0);
    for (float& weight : taps.weights) weight = static_cast<float>(weight / sum);
    filter.push_back(std::move(taps));
  }
  return filter;
}

/// Bilinear and antialiased, with the channels where they were.
Image resized(const Image& image, std::int64_t height, std::int64_t width) {
  const ImageLayout& from = image.layout;
  const std::int64_t depth = from.pixel_stride();
  const std::int64_t row_size = from.width * depth;
  // The filters and a row, which outweigh an image that is thin.
  const std::int64_t sides = from.height + from.width + height + width;
  check_limit(Limit::kMemory, byte_size(DType::kU8, {sides, 2 * sizeof(Taps)}),
              "resizing the image");
  const std::vector<Taps> down = triangle_filter(from.height, height);
  const std::vector<Taps> across = triangle_filter(from.width, width);
  Image result{Tensor::uninitialized(DType::kU8, {height * width * from.channels}),
               {height, width, from.channels, from.channels_first}};
  std::uint8_t* out = result.elements.mutable_values<std::uint8_t>().data();
  std::vector<float> row_storage(static_cast<std::size_t>(row_size));
  float* const row = row_storage.data();

  for (std::int64_t plane = 0; plane < from.channels / depth; ++plane) {
    for (const Taps& rows : down) {
      poll_cancel();
      const std::uint8_t* in = image.elements.values<std::uint8_t>().data() +
                               (plane * from.height + rows.first) * row_size;
      std::fill_n(row, row_size, 0.0F);
      for (const float weight : rows.weights) {
        for (std::int64_t i = 0; i < row_size; ++i) row[i] += weight * in[i];
        in += row_size;
      }
      for (const Taps& columns : across) {
        for (std::int64_t channel = 0; channel < depth; ++channel) {
          float sum = 0.5F;  // To round.
          std::int64_t at = columns.first * depth + channel;
          for (const float weight : columns.weights)
            sum += weight * row[std::exchange(at, at + depth)];
          *out++ = static_cast<std::uint8_t>(std::min(sum, 255.0F));
        }
      }
    }
  }
  return result;
}

std::optional<ImageLayout> asked_size(const std::vector<std::int64_t>& size) {
  if (size.empty()) return {};
  const std::int64_t height = size.front(), width = size.back();
  if (size.size() > 2 || height < 1 || width < 1 || height > kMostPixels / width) {
    fail(
        "the image size must be a height and a width, or one number for both, that make from 1 "
        "to {} pixels; not {}",
        kMostPixels, join(size, [](std::int64_t side) { return std::to_string(side); }));
  }
  return ImageLayout{height, width};
}

/// The image that `count` elements hold: of the size asked for, or the sample's, or a square.
std::optional<ImageLayout> unflatten(std::int64_t count, const std::optional<ImageLayout>& asked,
                                     const ImageLayout& sample) {
  const auto square = [](std::int64_t area) {
    const std::int64_t side = std::llround(std::sqrt(area));
    return ImageLayout{side, side};
  };
  const ImageLayout& size = asked ? *asked : sample;
  if (count < 0) return ImageLayout{size.height, size.width, sample.channels, true};
  for (const ImageLayout& tried : {size, square(count), square(count / 3)}) {
    for (const std::int64_t channels : {1, 3}) {
      if (count > 0 && element_count({channels, tried.height, tried.width}) == count)
        return ImageLayout{tried.height, tried.width, channels, true};
    }
  }
  return {};
}

std::vector<double> checked_scale(const char* name, const std::vector<double>& values,
                                  double otherwise, std::int64_t channels) {
  if (values.size() > 1 && std::ssize(values) != channels) {
    fail("the {} has {} numbers, and the model's images have {}", name, values.size(),
         channels == 1 ? "1 channel" : "3 channels");
  }
  for (const double value : values) {
    if (!std::isfinite(value)) fail("the {} cannot be {}", name, value);
  }
  return values.empty() ? std::vector{otherwise} : values;
}

}  // namespace

std::optional<ImageLayout> ImageLayout::of(const Shape& shape) {
  if (shape.size() == 2) return ImageLayout{shape[0], shape[1], 1};
  if (shape.size() != 3) return {};
  if (is_channels(shape[0])) return ImageLayout{shape[1], shape[2], shape[0], true};
  if (is_channels(shape[2])) return ImageLayout{shape[0], shape[1], shape[2]};
  if (shape[0] < 0) return ImageLayout{shape[1], shape[2], 3, true};
  if (shape[2] < 0) return ImageLayout{shape[0], shape[1], 3};
  return {};
}

Image Image::read(const std::filesystem::path& path) {
  const Tensor elements = read_image(path);
  return {elements, layout_of(elements.shape())};
}

PixelFormat::PixelFormat(const Port& port, const Preparation& preparation,
                         const ImageLayout& sample)
    : dtype_(port.dtype), shape_(without_axis(port.shape, 0)) {
  const std::string input = fmt::format("input {}, {},", quote(port.name), to_string(port));
  const std::optional<ImageLayout> asked = asked_size(preparation.image_size);
  const bool is_flat = shape_.size() == 1;
  const auto found = is_flat ? unflatten(shape_[0], asked, sample) : ImageLayout::of(shape_);
  if (!found || found->height == 0 || found->width == 0 || batch_axis(port) != 0 ||
      !(is_float(dtype_) || dtype_ == DType::kU8)) {
    fail(
        "{} cannot take images: they come as floats or u8, after the batch axis, with 1 or 3 "
        "channels{}",
        input, is_flat ? "; give an image size that fills it" : "");
  }
  layout_ = *found;
  if (layout_.height < 0) layout_.height = asked.value_or(sample).height;
  if (layout_.width < 0) layout_.width = asked.value_or(sample).width;
  if (asked && (asked->height != layout_.height || asked->width != layout_.width))
    fail("{} cannot take the image size {} x {}", input, asked->height, asked->width);

  const auto [height, width, channels, channels_first] = layout_;
  const std::int64_t elements = element_count({channels, height, width});
  if (is_flat) shape_ = {elements};
  if (shape_.size() == 2) shape_ = {height, width};
  if (shape_.size() == 3) shape_ = with_axis({height, width}, channels_first ? 0 : 2, channels);

  mean_ = checked_scale("mean", preparation.mean, 0, channels);
  std_ = checked_scale("std", preparation.std, 1, channels);
  if (std::ranges::min(std_) <= 0) fail("the std must be above 0, not {}", std::ranges::min(std_));
  if (dtype_ == DType::kU8 &&
      (mean_ != std::vector{0.0} || std_ != std::vector{1.0} || needs_moments(preparation)))
    fail("{} takes pixels as they are, with no mean or std", input);
  if (std::max(height * width, sample.height * sample.width) >= kPixelsWorthThreads)
    pool_ = cpu::ThreadPool::shared(usable_cores());
}

void PixelFormat::standardize(const Preparation& preparation, std::int64_t count,
                              const std::function<Image(std::int64_t)>& image) {
  if (!needs_moments(preparation)) return;
  constexpr std::int64_t kMostImages = 512, kAtOnce = 16;
  mean_ = {0};
  std_ = {1};
  const Permutation order(count, 0);
  const FeatureAxis channels{layout_.channels, layout_.channel_stride()};
  std::vector<Moments> moments(static_cast<std::size_t>(channels.size));
  for (std::int64_t first = 0; first < std::min(count, kMostImages); first += kAtOnce) {
    const auto drawn = [&](std::int64_t i) { return image(order[first + i]); };
    channels.measure(batch(std::min(kAtOnce, count - first), drawn), moments);
  }
  mean_ = preparation.mean;
  std_ = preparation.std;
  fill_scale(moments, mean_, std_);
}

void PixelFormat::describe(Preparation& preparation) const {
  preparation.image_size = {layout_.height, layout_.width};
  preparation.mean = mean_;
  preparation.std = std_;
}

template <class T>
void PixelFormat::write(Image image, T* out) const {
  if (image.layout.channels > layout_.channels) image = to_grey(image);
  if (image.layout.height != layout_.height || image.layout.width != layout_.width)
    image = resized(image, layout_.height, layout_.width);

  const std::int64_t pixels = layout_.height * layout_.width;
  const std::int64_t from_step = image.layout.pixel_stride(), to_step = layout_.pixel_stride();
  for (std::int64_t channel = 0; channel < layout_.channels; ++channel) {
    const std::uint8_t* from = image.elements.values<std::uint8_t>().data() +
                               channel % image.layout.channels * image.layout.channel_stride();
    T* to = out + channel * layout_.channel_stride();
    if constexpr (std::is_floating_point_v<T>) {
      const auto mean = static_cast<T>(mean_[channel % std::ssize(mean_)]);
      const auto std = static_cast<T>(std_[channel % std::ssize(std_)]);
      for (std::int64_t i = 0; i < pixels; ++i)
        to[i * to_step] = (from[i * from_step] / T{255} - mean) / std;
    } else {
      for (std::int64_t i = 0; i < pixels; ++i) to[i * to_step] = from[i * from_step];
    }
  }
}

Tensor PixelFormat::batch(std::int64_t count,
                          const std::function<Image(std::int64_t)>& image) const {
  const DType written = is_float(dtype_) ? DType::kF32 : DType::kU8;
  const Shape shape = with_axis(shape_, 0, count);
  check_limit(Limit::kMemory, byte_size(written, shape), "the batch of images");
  Tensor result = Tensor::uninitialized(written, shape);
  const auto write_one = [&](std::int64_t i) {
    const std::int64_t at = i * element_count(shape_);
    if (is_float(dtype_)) return write(image(i), result.mutable_values<float>().data() + at);
    write(image(i), result.mutable_values<std::uint8_t>().data() + at);
  };
  if (!pool_) {
    for (std::int64_t i = 0; i < count; ++i) {
      poll_cancel();
      write_one(i);
    }
    return convert(result, dtype_);
  }
  // Of several bad images the first is named, whichever thread meets one sooner.
  std::vector<std::exception_ptr> errors(static_cast<std::size_t>(count));
  pool_->run(count, [&](std::int64_t i) {
    try {
      write_one(i);
    } catch (const Error&) {
      errors[static_cast<std::size_t>(i)] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  return convert(result, dtype_);
}

}  // namespace spool::data

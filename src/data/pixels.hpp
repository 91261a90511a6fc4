// From images to a model's input.
#pragma once

#include <spool/dataset.hpp>

#include <functional>

#include "devices/cpu/thread_pool.hpp"

namespace spool::data {

/// The sizes of an image, and the order of its elements.
struct ImageLayout {
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t channels = 0;
  bool channels_first = false;

  /// Of [height, width], or of that with 1 or 3 channels before or after. A size may be -1.
  static std::optional<ImageLayout> of(const Shape& shape);

  std::int64_t pixel_stride() const { return channels_first ? 1 : channels; }
  std::int64_t channel_stride() const { return channels_first ? height * width : 1; }
};

struct Image {
  Tensor elements;  ///< u8.
  ImageLayout layout;

  /// Of what `read_image` gives.
  static ImageLayout layout_of(const Shape& shape) { return {shape[0], shape[1], shape[2]}; }
  static Image read(const std::filesystem::path& path);
};

/// How a port takes images: their layout, size, element type and scale.
class PixelFormat {
 public:
  /// What the port leaves open comes from the preparation, or else from `sample`. Refuses a port
  /// that cannot take images, and a preparation that does not fit it.
  PixelFormat(const Port& port, const Preparation& preparation, const ImageLayout& sample);

  const ImageLayout& layout() const { return layout_; }
  /// Works out what the preparation's `standardize` asks for, from a sample of `count` images.
  void standardize(const Preparation& preparation, std::int64_t count,
                   const std::function<Image(std::int64_t)>& image);
  /// Sets the size, mean and std.
  void describe(Preparation& preparation) const;

  /// Converts `image(i)` for each i below `count`. Large images take several threads.
  Tensor batch(std::int64_t count, const std::function<Image(std::int64_t)>& image) const;

 private:
  template <class T>
  void write(Image image, T* out) const;

  DType dtype_;
  Shape shape_;  ///< Of one example.
  ImageLayout layout_;
  std::vector<double> mean_;
  std::vector<double> std_;
  std::shared_ptr<cpu::ThreadPool> pool_;  ///< Null for small images.
};

}  // namespace spool::data

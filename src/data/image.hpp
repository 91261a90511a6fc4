// PNG and JPEG files. `read_image` decodes them.
#pragma once

#include <spool/data.hpp>

namespace spool::data {

/// With more, sizes in bytes could overflow the decoder's `int`.
inline constexpr std::int64_t kMostPixels = std::int64_t{1} << 27;

/// The shape that `read_image` gives. Refuses a file whose header is bad or whose end is missing,
/// and does not read what is between them.
Shape image_shape(const std::filesystem::path& path);

}  // namespace spool::data

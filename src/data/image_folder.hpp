// A folder of images, with a subfolder for each class, as examples.
#pragma once

#include <spool/dataset.hpp>

namespace spool::data {

/// Whether the extension is that of an image, of any format.
bool is_named_as_image(const std::filesystem::path& path);

/// The images in a folder, at any depth, in the byte order of their paths. `read_input` of the
/// folder gives them in this order. Refuses a folder that has none.
std::vector<std::filesystem::path> images_in(const std::filesystem::path& folder);

/// `open_dataset`, for such a folder. Labels come as i64.
SharedDataset open_image_folder(const std::filesystem::path& folder, std::span<const Port> inputs,
                                const Preparation& preparation);

}  // namespace spool::data

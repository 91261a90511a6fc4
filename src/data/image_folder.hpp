// A folder of images, with a subfolder for each class, as examples.
#pragma once

#include <spool/dataset.hpp>

namespace spool::data {

/// Whether the extension is that of an image, of any format.
bool is_named_as_image(const std::filesystem::path& path);

/// `open_dataset`, for such a folder. Labels come as `target`.
SharedDataset open_image_folder(const std::filesystem::path& folder, std::span<const Port> inputs,
                                DType target, const Preparation& preparation);

}  // namespace spool::data

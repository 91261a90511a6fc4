#include "data/image_folder.hpp"

#include <algorithm>
#include <queue>

#include "data/classes.hpp"
#include "data/examples.hpp"
#include "data/image.hpp"
#include "data/image_structure.hpp"
#include "data/paths.hpp"
#include "data/pixels.hpp"
#include "data/spill.hpp"
#include "data/stored_array.hpp"

namespace spool::data {
namespace {

/// Whether a file is an example. One that is named as an image is, whatever it holds, so that it is
/// refused and not lost.
bool is_example(const fs::directory_entry& entry) {
  std::error_code unknown;
  const bool is_regular = entry.is_regular_file(unknown);
  if (is_named_as_image(entry)) {
    if (!is_regular) fail("{} is not a file, or leads to none", quote(entry.path().string()));
    return true;
  }
  return is_regular && !entry.path().has_extension() && is_image(map_file(entry).bytes);
}

void append_string(Spill& spill, const char* text) {
  spill.append(std::as_bytes(std::span(text, std::strlen(text) + 1)));
}

/// Sorts any number of strings in constant memory: in runs, which are then merged.
class Sorter {
 public:
  void add(std::string text) {
    run_.push_back(std::move(text));
    if (run_.size() == 2048) end_run();
  }

  template <class Visit>
  void visit_in_order(Visit visit) && {
    end_run();
    const SharedBytes runs = std::move(runs_).finish();
    std::priority_queue<std::string_view, std::vector<std::string_view>, std::greater<>> heads;
    const auto push = [&](const char* text) {
      if (*text != '\0') heads.emplace(text);
    };
    for (const std::size_t start : starts_) push(&as_text(runs.bytes)[start]);
    while (!heads.empty()) {
      const std::string_view least = heads.top();
      heads.pop();
      visit(&least.front());
      push(&least.back() + 2);
    }
  }

 private:
  void end_run() {
    std::ranges::sort(run_);
    starts_.push_back(runs_.size());
    for (const std::string& text : run_) append_string(runs_, text.c_str());
    append_string(runs_, "");
    run_.clear();
  }

  std::vector<std::string> run_;
  Spill runs_;
  std::vector<std::size_t> starts_;
};

/// Adds the images in the last of `nest`, which is a list of folders that each hold the next.
void find_images(std::vector<fs::path> nest, Sorter& images) {
  const fs::path folder = nest.back();
  for (const fs::path& outer : std::span(nest).first(nest.size() - 1)) {
    if (std::error_code unknown; fs::equivalent(outer, folder, unknown))
      fail("{} leads back to {}", quote(folder.string()), quote(outer.string()));
  }
  nest.emplace_back();
  visit_folder(folder, [&](const fs::directory_entry& entry) {
    if (is_folder(entry)) {
      nest.back() = entry.path();
      find_images(nest, images);
    } else if (is_example(entry)) {
      images.add(entry.path().string());
    }
  });
}

std::set<std::string> find_classes(const fs::path& folder) {
  std::set<std::string> names;
  visit_folder(folder, [&](const fs::directory_entry& entry) {
    if (is_folder(entry)) {
      names.insert(entry.path().filename().string());
    } else if (is_example(entry)) {
      fail("{} has no class: each image must be in a subfolder that is named for its class",
           quote(entry.path().string()));
    }
  });
  if (names.empty()) {
    fail("{} holds no examples: no arrays, and no subfolder of images for each class",
         quote(folder.string()));
  }
  return names;
}

/// The examples in order.
class FileList {
 public:
  struct File {
    std::size_t path_at;
    std::int64_t label;
  };

  FileList(const fs::path& folder, const std::set<std::string>& names, const Classes& classes) {
    Spill files, paths;
    for (const std::string& name : names) {
      const std::string place = quote((folder / name).string());
      const std::int64_t label = with_context(place, [&] { return classes.label(name); });
      Sorter images;
      find_images({folder, folder / name}, images);
      const std::size_t before = files.size();
      std::move(images).visit_in_order([&](const char* path) {
        image_shape(path);
        const File file{paths.size(), label};
        files.append(std::as_bytes(std::span(&file, 1)));
        append_string(paths, path);
      });
      if (files.size() == before) fail("{} holds no PNG or JPEG image", place);
    }
    files_ = std::move(files).finish();
    paths_ = std::move(paths).finish();
  }

  std::int64_t size() const { return std::ssize(files_.bytes) / std::int64_t{sizeof(File)}; }
  std::int64_t label(std::int64_t example) const { return file(example).label; }
  const char* path(std::int64_t example) const {
    return &as_text(paths_.bytes)[file(example).path_at];
  }

 private:
  const File& file(std::int64_t example) const {
    check_examples({&example, 1}, size());
    return reinterpret_cast<const File*>(files_.bytes.data())[example];
  }

  SharedBytes files_;
  SharedBytes paths_;
};

class ImageFolder final : public Dataset {
 public:
  ImageFolder(FileList files, const Port& input, const Preparation& preparation)
      : files_(std::move(files)),
        input_(input.name),
        format_(input, preparation, Image::layout_of(image_shape(files_.path(0)))),
        preparation_{.classes = preparation.classes} {
    format_.standardize(preparation, files_.size(),
                        [&](std::int64_t i) { return Image::read(files_.path(i)); });
    format_.describe(preparation_);
  }

  std::int64_t size() const override { return files_.size(); }

  Batch take(std::span<const std::int64_t> examples) const override {
    const Tensor labels = targets(examples);
    const auto read = [&](std::int64_t i) { return Image::read(files_.path(examples[i])); };
    return {{{input_, format_.batch(std::ssize(examples), read)}}, labels};
  }

  Tensor targets(std::span<const std::int64_t> examples) const override {
    Tensor labels = Tensor::uninitialized(DType::kI64, {std::ssize(examples)});
    std::ranges::transform(examples, labels.mutable_values<std::int64_t>().begin(),
                           [&](std::int64_t example) { return files_.label(example); });
    return labels;
  }

  std::string place(std::int64_t example) const override { return quote(files_.path(example)); }
  Preparation preparation() const override { return preparation_; }

 private:
  FileList files_;
  std::string input_;
  PixelFormat format_;
  Preparation preparation_;
};

}  // namespace

bool is_named_as_image(const fs::path& path) {
  return is_among(
      extension_of(path),
      {".png", ".jpg", ".jpeg", ".jpe",  ".jfif", ".apng", ".avif", ".bmp", ".cr2", ".dcm",
       ".dng", ".exr", ".gif",  ".heic", ".heif", ".jp2",  ".jxl",  ".nef", ".pbm", ".pgm",
       ".pnm", ".ppm", ".psd",  ".svg",  ".tga",  ".tif",  ".tiff", ".webp"});
}

std::vector<fs::path> images_in(const fs::path& folder) {
  Sorter sorter;
  find_images({folder}, sorter);
  std::vector<fs::path> images;
  std::move(sorter).visit_in_order([&](const char* path) { images.emplace_back(path); });
  if (images.empty()) fail("{} holds no PNG or JPEG image", quote(folder.string()));
  return images;
}

SharedDataset open_image_folder(const fs::path& folder, std::span<const Port> inputs,
                                const Preparation& preparation) {
  const std::set<std::string> names = find_classes(folder);
  if (inputs.size() != 1) {
    fail("the images of {} serve one input, and the model has {}", quote(folder.string()),
         quote_names(inputs));
  }
  const Classes classes(names, preparation.classes);
  Preparation resolved = preparation;
  resolved.classes = classes.names();
  // By its whole path, since the working folder may change before the images are read.
  FileList files(fs::absolute(folder), names, classes);
  return std::make_shared<ImageFolder>(std::move(files), inputs[0], resolved);
}

}  // namespace spool::data

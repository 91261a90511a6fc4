// What kind of data a path holds, and which of its arrays serve what.
#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/array_dataset.hpp"
#include "data/gzip.hpp"
#include "data/image_folder.hpp"
#include "data/image_structure.hpp"
#include "data/npy.hpp"
#include "data/parts.hpp"
#include "data/paths.hpp"
#include "data/pixels.hpp"
#include "data/table_dataset.hpp"

namespace spool {
namespace data {
namespace {

using Arrays = std::vector<ListedArray>;
using Words = std::initializer_list<std::string_view>;

fs::path without_gz(fs::path path) {
  return extension_of(path) == ".gz" ? path.replace_extension() : path;
}

/// "x" for x.npy or x.idx, and "train-images" for train-images-idx3-ubyte.gz. Empty for a file
/// that is not named as an array.
std::string array_name(const fs::path& path) {
  const fs::path file = without_gz(path.filename());
  if (is_among(extension_of(file), {".npy", ".idx"})) return file.stem().string();
  const std::string name = file.string();
  const std::size_t at = name.rfind("idx");
  const bool is_mnist = at != std::string::npos && at > 0 && name.ends_with("-ubyte");
  return is_mnist ? name.substr(0, at - 1) : "";
}

ListedArray list_file(const fs::path& path) {
  const bool is_named_npy = extension_of(without_gz(path)) == ".npy";
  return {array_name(path), quote(path.string()), [path, is_named_npy] {
            const SharedBytes file = map_unzipped(path);
            return with_context(quote(path.string()), [&] {
              return is_named_npy || is_npy(file.bytes) ? parse_npy(file) : parse_idx(file);
            });
          }};
}

/// By name. Of an array that is there both gzipped and not, the latter.
std::map<std::string, fs::path> find_array_files(const fs::path& folder) {
  std::map<std::string, fs::path> files;
  visit_folder(folder, [&](const fs::path& path) {
    if (const std::string name = array_name(path); !name.empty()) {
      fs::path& known = files[name];
      if (known.empty() || path < known) known = path;
    }
  });
  return files;
}

enum class FileKind : std::uint8_t { kTable, kArray, kNpz, kSafetensors, kImage };

FileKind kind_of_file(const fs::path& path) {
  if (extension_of(path) == ".npz") return FileKind::kNpz;
  if (extension_of(path) == ".safetensors") return FileKind::kSafetensors;
  if (is_named_as_image(path)) return FileKind::kImage;
  if (!array_name(path).empty()) return FileKind::kArray;
  // A pipe can be read only once.
  if (std::error_code unknown; !fs::is_regular_file(path, unknown)) return FileKind::kTable;
  if (is_among(extension_of(without_gz(path)), {".csv", ".tsv", ".txt", ".tab"}))
    return FileKind::kTable;
  const SharedBytes file = map_unzipped(path);
  if (is_npy(file.bytes) || is_idx(file.bytes)) return FileKind::kArray;
  return is_image(file.bytes) ? FileKind::kImage : FileKind::kTable;
}

/// Picks an array for each input, and then one for the target.
class Casting {
 public:
  Casting(const fs::path& path, Arrays arrays, std::span<const Port> inputs,
          const std::string& given, bool is_validation)
      : path_(quote(path.string())), names_(quote_names(arrays)), left_(std::move(arrays)) {
    const std::string target = keep_one_part(left_, inputs, given, is_validation);
    std::vector<std::optional<ListedArray>> named;
    for (const Port& input : inputs) named.push_back(find(input.name));
    const std::optional<ListedArray> asked = target.empty() ? std::nullopt : find(target);
    if (!target.empty() && !asked) refuse(fmt::format("for the target {}", quote(target)));
    for (const std::optional<ListedArray>& array : named) drop(array);

    const std::optional<ListedArray> chosen =
        asked
            ? asked
            : guess({"target", "targets", "y", "Y", "label", "labels", "arr_1"},
                    /*or_lone=*/std::ranges::all_of(named, [](auto& a) { return a.has_value(); }));
    if (!chosen && left_.size() > 1) {
      fail(
          "{} does not say which array to predict: name the target among {}, with target= or "
          "--target",
          path_, names_);
    }
    drop(chosen);
    if (inputs.size() == 1 && !named[0])
      named[0] = guess({"x", "X", "image", "images", "input", "inputs", "data", "features"}, true);

    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!named[i]) refuse(fmt::format("for input {}", quote(inputs[i].name)));
      cast.push_back(*named[i]);
    }
    if (!chosen) refuse("for the target");
    cast.push_back(*chosen);
  }

  Arrays cast;

 private:
  std::optional<ListedArray> find(const std::string& name) const {
    const auto exact = std::ranges::find(left_, name, &ListedArray::name);
    return exact != left_.end() ? *exact : guess({name}, false);
  }

  /// The only array with one of these roles.
  std::optional<ListedArray> guess(Words roles, bool or_lone) const {
    const auto has_role = [&](auto& array) { return is_among(Name(array.name).role, roles); };
    if (std::ranges::count_if(left_, has_role) == 1) return *std::ranges::find_if(left_, has_role);
    return or_lone && left_.size() == 1 ? std::optional(left_[0]) : std::nullopt;
  }

  void drop(const std::optional<ListedArray>& used) {
    if (used) std::erase_if(left_, [&](auto& array) { return array.name == used->name; });
  }

  [[noreturn]] void refuse(const std::string& purpose) const {
    fail("{} has no array {}: it has {}", path_, purpose, names_);
  }

  std::string path_;
  std::string names_;
  Arrays left_;
};

/// The file of targets that goes with a file of inputs.
fs::path find_target_file(const fs::path& path, const std::string& target) {
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  for (const fs::path& named : {fs::path(target), folder / target}) {
    if (std::error_code unknown; fs::is_regular_file(named, unknown)) return named;
  }
  // A tape that was trained on a whole folder of MNIST's kind has the target "labels".
  std::string name = array_name(path);
  const std::size_t at = name.rfind("images");
  if (is_among(target, {"", "labels"}) && at != std::string::npos) {
    const std::map<std::string, fs::path> files = find_array_files(folder);
    const auto found = files.find(name.replace(at, std::strlen("images"), "labels"));
    if (found != files.end()) return found->second;
  }
  fail("{} holds only inputs, so target= or --target must name the file of their targets{}",
       quote(path.string()), target.empty() ? "" : ", and there is no file " + quote(target));
}

std::string one_target(const fs::path& path, const Preparation& preparation) {
  if (preparation.target.size() > 1) {
    fail("the target of {} is one array, not {}", quote(path.string()),
         join(preparation.target, quote));
  }
  return preparation.target.empty() ? "" : preparation.target[0];
}

SharedDataset open_named(const fs::path& path, Arrays arrays, std::span<const Port> inputs,
                         Targets targets, Preparation preparation) {
  const Arrays cast = Casting(path, std::move(arrays), inputs, one_target(path, preparation),
                              preparation.is_validation)
                          .cast;
  // Without its part, the name also finds the target of a file for validation.
  if (preparation.target.empty()) preparation.target = {Name(cast.back().name).role};
  return open_arrays(cast, inputs, targets, preparation);
}

SharedDataset open_pair(const fs::path& path, std::span<const Port> inputs, Targets targets,
                        Preparation preparation) {
  const ListedArray input = list_file(path);
  const StoredArray array = input.open();
  if (inputs.size() != 1)
    fail("{} serves one input, and the model has {}", input.place, quote_names(inputs));
  const Arrays pair{{input.name, input.place, [&] { return array; }},
                    list_file(find_target_file(path, one_target(path, preparation)))};
  preparation.target.clear();  // Those targets are wrong for any other inputs.
  return open_arrays(pair, inputs, targets, preparation);
}

SharedDataset open_folder(const fs::path& path, std::span<const Port> inputs, Targets targets,
                          const Preparation& preparation) {
  Arrays arrays;
  for (const auto& [name, file] : find_array_files(path)) arrays.push_back(list_file(file));
  bool has_subfolder = false;
  visit_folder(path, [&](auto& entry) { has_subfolder = has_subfolder || is_folder(entry); });
  // One array beside subfolders is no dataset, but a note on one.
  if (arrays.size() > (has_subfolder ? 1 : 0))
    return open_named(path, arrays, inputs, targets, preparation);
  if (const std::optional<fs::path> part = find_part(path, preparation))
    return open_folder(*part, inputs, targets, preparation);
  return open_image_folder(path, inputs, preparation);
}

Tensor read_images(const std::vector<fs::path>& files, const Port& input,
                   const Preparation& preparation) {
  const Image first = Image::read(files[0]);
  const auto image = [&](std::int64_t i) { return i == 0 ? first : Image::read(files[i]); };
  return PixelFormat(input, preparation, first.layout).batch(std::ssize(files), image);
}

}  // namespace
}  // namespace data

SharedDataset open_dataset(const std::filesystem::path& path, std::span<const Port> inputs,
                           Targets targets, const Preparation& preparation) {
  using namespace data;
  if (inputs.empty()) fail("the model has no input to take {}", quote(path.string()));
  if (std::error_code unknown; fs::is_directory(path, unknown))
    return open_folder(path, inputs, targets, preparation);
  switch (kind_of_file(path)) {
    case FileKind::kTable: return open_table(path, inputs, targets, preparation);
    case FileKind::kArray: return open_pair(path, inputs, targets, preparation);
    case FileKind::kNpz: return open_named(path, list_npz(path), inputs, targets, preparation);
    case FileKind::kSafetensors:
      return open_named(path, list_safetensors(path), inputs, targets, preparation);
    case FileKind::kImage: break;
  }
  fail("{} is one image: examples need a folder, with a subfolder for each class",
       quote(path.string()));
}

Tensor read_input(const std::filesystem::path& path, const Port& input,
                  const Preparation& preparation) {
  using namespace data;
  if (std::error_code unknown; fs::is_directory(path, unknown))
    return read_images(images_in(path), input, preparation);
  const FileKind kind = kind_of_file(path);
  if (kind == FileKind::kTable) return read_table_input(path, input, preparation);
  if (kind == FileKind::kArray) return read_array_input(list_file(path), input, preparation);
  if (kind == FileKind::kImage) return read_images({path}, input, preparation);
  const Arrays arrays = kind == FileKind::kNpz ? list_npz(path) : list_safetensors(path);
  const auto found = arrays.size() == 1 ? arrays.begin()
                                        : std::ranges::find(arrays, input.name, &ListedArray::name);
  if (found == arrays.end()) {
    fail("{} has no array for input {}: it has {}", quote(path.string()), quote(input.name),
         quote_names(arrays));
  }
  return read_array_input(*found, input, preparation);
}

}  // namespace spool

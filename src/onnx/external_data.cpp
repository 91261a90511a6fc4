#include "onnx/external_data.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "core/error.hpp"
#include "core/foreign.hpp"
#include "core/text.hpp"

namespace spool::onnx {
namespace {

namespace fs = std::filesystem;

bool lies_in(const fs::path& file, const fs::path& folder) {
  return !folder.empty() &&
         std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
             folder.end();
}

std::optional<std::size_t> find_number(const std::map<std::string, std::string>& entries,
                                       const std::string& key) {
  if (!entries.contains(key)) return std::nullopt;
  const std::string_view text = entries.at(key);
  std::size_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end())
    fail("the {} of its external data, {}, is not a number of bytes", key, quote(text));
  return number;
}

/// Refuses text that stands in for the file, as a failed download leaves. Other kinds of file pass:
/// weights may begin with any few bytes, and may well lie inside a safetensors file.
SharedBytes map_data(const fs::path& path, const std::string& location) {
  constexpr std::size_t kLookedAt = 16;
  const auto is_text = [](std::byte each) {
    return std::isprint(static_cast<int>(each)) != 0 || std::isspace(static_cast<int>(each)) != 0;
  };
  SharedBytes file = map_file(path);
  if (!std::ranges::all_of(file.bytes.first(std::min(file.bytes.size(), kLookedAt)), is_text))
    return file;
  if (const std::optional<std::string_view> kind = identify_file(file.bytes))
    fail("the data file {} is {}", quote(location), *kind);
  return file;
}

}  // namespace

SharedBytes ExternalData::find(const std::map<std::string, std::string>& entries) {
  if (!entries.contains("location")) fail("its external data has no location");
  const std::string& location = entries.at("location");
  if (!files_->contains(location)) {
    const fs::path path = resolve(location);
    files_->emplace(location, File{path, map_data(path, location)});
  }
  const auto& [owner, bytes] = files_->at(location).contents;

  const std::size_t offset = find_number(entries, "offset").value_or(0);
  const std::optional<std::size_t> length = find_number(entries, "length");
  if (offset > bytes.size() || length > bytes.size() - offset)
    fail("the data file {} is cut short, at {} bytes", quote(location), bytes.size());
  return {owner, bytes.subspan(offset, length.value_or(bytes.size() - offset))};
}

std::vector<fs::path> ExternalData::paths() const {
  std::vector<fs::path> all;
  for (const auto& [location, file] : *files_) all.push_back(file.path);
  return all;
}

void ExternalData::evict() const {
  for (const auto& [location, file] : *files_)
    spool::evict(file.contents.owner, file.contents.bytes);
}

fs::path ExternalData::resolve(const std::string& location) const {
  if (!model_) {
    fail("the data file {} cannot be found for a model in memory; give the model's path instead",
         quote(location));
  }
  const auto refuse = [&] {
    fail("the data file {} lies outside the model's folder", quote(location));
  };
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || location.find('\0') != std::string::npos)
    fail("{} is not the name of a data file", quote(location));
  if (relative.is_absolute() || *relative.begin() == "..") refuse();

  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(*model_, error).parent_path(), error);
  const fs::path linked_folder = fs::canonical(*model_, error).parent_path();
  fs::path file = fs::canonical(folder / relative, error);
  if (error) {
    fail("the data file {} cannot be opened: {}", quote((folder / relative).string()),
         error.message());
  }
  if (!lies_in(file, folder) && !lies_in(file, linked_folder)) refuse();
  if (!fs::is_regular_file(file, error)) fail("{} is not an ordinary file", quote(location));
  return file;
}

}  // namespace spool::onnx

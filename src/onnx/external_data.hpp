#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/file.hpp"

namespace spool::onnx {

/// The files beside a model that hold its tensors. Each is mapped once, and stays so while any
/// copy of this lives: so it may be replaced or removed meanwhile.
///
/// A model must not read whatever it likes, so with all links followed a file has to lie in the
/// model's folder or below it. If the model is itself a link, the folder that it leads to counts as
/// well: that is how the Hugging Face cache keeps a model and its data.
class ExternalData {
 public:
  explicit ExternalData(std::optional<std::filesystem::path> model = {})
      : model_(std::move(model)) {}

  /// The bytes that a tensor's "location", "offset" and "length" describe.
  SharedBytes find(const std::map<std::string, std::string>& entries);

  /// Those that have been asked for.
  std::vector<std::filesystem::path> paths() const;
  /// As `spool::evict`, for all of them.
  void evict() const;

 private:
  struct File {
    std::filesystem::path path;
    SharedBytes contents;
  };
  using ByLocation = std::map<std::string, File>;

  std::filesystem::path resolve(const std::string& location) const;

  std::optional<std::filesystem::path> model_;
  std::shared_ptr<ByLocation> files_ = std::make_shared<ByLocation>();
};

}  // namespace spool::onnx

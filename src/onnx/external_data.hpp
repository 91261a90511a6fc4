#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/file.hpp"

namespace spool::onnx {

/// The files beside a model that hold its tensors. Each is mapped once.
///
/// A model must not read whatever it likes, so with all links followed a file has to lie in the
/// model's folder or below it. If the model is itself a link, the folder that it leads to counts as
/// well: that is how the Hugging Face cache keeps a model and its data.
class ExternalData {
 public:
  explicit ExternalData(std::optional<std::filesystem::path> model) : model_(std::move(model)) {}

  /// The bytes that a tensor's "location", "offset" and "length" describe.
  SharedBytes find(const std::map<std::string, std::string>& entries);

 private:
  std::filesystem::path resolve(const std::string& location) const;

  std::optional<std::filesystem::path> model_;
  std::map<std::string, SharedBytes> files_;
};

}  // namespace spool::onnx

#pragma once

#include <memory>
#include <string>
#include <vector>

namespace spool {

/// A text for each result of a node, empty until it is set. A text goes from node to node through
/// every pass, so it is shared and not copied.
class Labels {
 public:
  /// Lasts until that result's text is set again.
  const std::string& operator[](std::size_t result) const {
    static const std::string kNone;
    const Text* text = find(result);
    return text != nullptr && *text != nullptr ? **text : kNone;
  }

  void set(std::size_t result, std::string text) {
    put(result, text.empty() ? nullptr : std::make_shared<const std::string>(std::move(text)));
  }
  void set(std::size_t result, const Labels& other, std::size_t others_result) {
    const Text* text = other.find(others_result);
    put(result, text != nullptr ? *text : nullptr);
  }

 private:
  using Text = std::shared_ptr<const std::string>;

  const Text* find(std::size_t result) const {
    if (result == 0) return &first_;
    return result <= rest_.size() ? &rest_[result - 1] : nullptr;
  }

  void put(std::size_t result, Text text) {
    if (result > rest_.size()) rest_.resize(result);
    (result == 0 ? first_ : rest_[result - 1]) = std::move(text);
  }

  Text first_;
  std::vector<Text> rest_;
};

}  // namespace spool

// Names of files, and walks of folders.
#pragma once

#include <algorithm>
#include <filesystem>

#include "core/cancel.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace spool::data {

namespace fs = std::filesystem;

inline bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

inline bool is_folder(const fs::directory_entry& entry) {
  std::error_code unknown;
  return entry.is_directory(unknown);
}

/// Of the ASCII letters.
inline std::string in_lower_case(std::string text) {
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return text;
}

/// In lower case, with its dot.
inline std::string extension_of(const fs::path& path) {
  return in_lower_case(path.extension().string());
}

/// Calls `visit` on each entry of a folder, in no order, except what is hidden or a system's own.
template <class Visit>
void visit_folder(const fs::path& folder, Visit visit) {
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    poll_cancel();
    const std::string name = at->path().filename().string();
    if (!name.starts_with('.') && !is_among(name, {"__MACOSX", "@eaDir"})) visit(*at);
  }
  if (error) fail("cannot read {}: {}", quote(folder.string()), error.message());
}

}  // namespace spool::data

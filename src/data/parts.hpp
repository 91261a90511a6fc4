// Data that comes in parts, for training and for validation.
#pragma once

#include <spool/dataset.hpp>

#include <set>

#include "data/paths.hpp"
#include "data/stored_array.hpp"

namespace spool::data {

/// What the parts are called. Those for validation are in the order of preference.
inline constexpr std::array<std::string_view, 8> kParts{
    "train", "training", "val", "valid", "validation", "test", "testing", "t10k"};
inline constexpr std::span kTrainingParts = std::span(kParts).first<2>();
inline constexpr std::span kValidationParts = std::span(kParts).subspan<2>();

/// The first of the parts that suit the purpose and are there, or else "".
template <class IsThere>
std::string choose_part(bool is_validation, IsThere is_there) {
  const auto held_out = std::ranges::find_if(kValidationParts, is_there);
  if (is_validation && held_out != kValidationParts.end()) return std::string(*held_out);
  const auto training = std::ranges::find_if(kTrainingParts, is_there);
  return training != kTrainingParts.end() ? std::string(*training) : "";
}

/// A name such as "x_train" or "train-labels" says what an array is, and of which part of the data.
struct Name {
  explicit Name(const std::string& whole) : role(whole) {
    for (const std::string_view each : kParts) {
      const std::string word(each);
      for (const char joint : {'_', '-'}) {
        if (whole.ends_with(joint + word)) {
          role = whole.substr(0, whole.size() - word.size() - 1);
        } else if (whole.starts_with(word + joint)) {
          role = whole.substr(word.size() + 1);
        } else {
          continue;
        }
        part = word;
      }
    }
  }

  std::string role;
  std::string part;
};

/// Keeps the arrays of one part, and those that belong to none or are named as inputs. It is the
/// target's part, unless that is for training and the data is for validation. Gives the target's
/// name among those that are left.
inline std::string keep_one_part(std::vector<ListedArray>& arrays, std::span<const Port> inputs,
                                 const std::string& target, bool is_validation) {
  std::set<std::pair<std::string, std::string>> all;
  for (const ListedArray& array : arrays) all.emplace(Name(array.name).role, Name(array.name).part);
  const Name asked(target);
  const auto is_there = [&](std::string_view part) {
    return std::ranges::any_of(all, [&](const auto& name) {
      return name.second == part && (target.empty() || name.first == asked.role);
    });
  };
  const bool is_open =
      asked.part.empty() || (is_validation && std::ranges::count(kTrainingParts, asked.part) > 0);
  const std::string part = is_open ? choose_part(is_validation, is_there) : asked.part;
  std::erase_if(arrays, [&](const ListedArray& array) {
    const Name name(array.name);
    if (name.part == part) return false;
    // Beside x_test, x is for training.
    if (name.part.empty()) return all.contains({name.role, part});
    return std::ranges::count(inputs, array.name, &Port::name) == 0 &&
           (!part.empty() || all.contains({name.role, ""}));
  });
  return is_open && part != asked.part ? asked.role : target;
}

/// The subfolder to read, if the subfolders are parts and not classes.
inline std::optional<fs::path> find_part(const fs::path& folder, const Preparation& preparation) {
  std::map<std::string, fs::path, std::less<>> parts;
  bool has_others = false;
  visit_folder(folder, [&](const fs::directory_entry& entry) {
    if (!is_folder(entry)) return;
    const std::string name = entry.path().filename().string(), word = in_lower_case(name);
    if (std::ranges::count(kParts, word) > 0 &&
        std::ranges::count(preparation.classes, name) == 0) {
      parts[word] = entry.path();
    } else {
      has_others = true;
    }
  });
  // "train" may well be a class of vehicles, and "valid" one of tickets.
  if (parts.size() < (has_others ? 2U : 1U)) return {};
  const std::string part = choose_part(preparation.is_validation,
                                       [&](std::string_view word) { return parts.contains(word); });
  if (part.empty()) {
    fail(
        "the subfolders of {} are parts of a dataset, and none is for training: open one, such as "
        "{}",
        quote(folder.string()), quote(parts.begin()->second.string()));
  }
  return parts.at(part);
}

}  // namespace spool::data

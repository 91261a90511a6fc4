// Files that people give in the place of the one that is wanted.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

namespace spool {

/// What the bytes are and what to do about it, if they are of a well-known kind: "a Git LFS
/// pointer; run `git lfs pull`". It follows "it is". For bytes that a reader has refused.
std::optional<std::string_view> identify_file(std::span<const std::byte> bytes);

/// Refuses bytes that are not `wanted`, such as "a tape", and says what they are if it can.
[[noreturn]] void refuse_foreign(std::span<const std::byte> bytes, std::string_view wanted);

}  // namespace spool

// A tape often holds a value of the model in another form, and then calls it "x (channels last)" or
// "w (packed)". So a plain name is always the value itself, as the model has it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace spool {

namespace form {

// Those from which the value cannot be had back.
inline constexpr std::string_view kRearranged = "rearranged";
inline constexpr std::string_view kPacked = "packed";
inline constexpr std::string_view kCast = "cast";
inline constexpr std::string_view kScaled = "scaled";

/// Where axis i is the value's axis `order[i]`: "channels last" or "axes 1 0"; or "" if none moves.
std::string transposed(std::span<const std::int64_t> order);
/// That transposition which moves the second axis to the end.
std::string channels_last(std::size_t rank);
/// The order that gives this form, if it is a transposition of that rank. "" is the identity.
std::optional<std::vector<std::int64_t>> order(std::string_view form, std::size_t rank);
/// The form `second` of the form `first`, which has this rank.
std::string combined(std::string_view first, std::string_view second, std::size_t rank);

}  // namespace form

/// What a tape calls a register or a constant.
struct HeldName {
  std::string_view name;
  std::string_view form{};

  /// Takes any text. The result refers to it.
  static HeldName parse(std::string_view text);
  /// `parse` gives the same two parts back, whatever the name ends with.
  std::string text() const;
};

}  // namespace spool

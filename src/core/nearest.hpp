// Finding what a user means among many names.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace spool {

/// Whether the name is the pattern, in which each `*` stands for any text. Nothing else is special,
/// since models have brackets and question marks in their names.
bool matches(std::string_view pattern, std::string_view name);

/// The fewest letters to change, add or drop for the pattern to match some part of the name.
std::size_t distance(std::string_view pattern, std::string_view name);

/// How to end the refusal of a mistyped name: "the nearest are 'a', 'b'", or "there are none".
std::string nearest_names(std::string_view wanted, std::span<const std::string> names);

}  // namespace spool

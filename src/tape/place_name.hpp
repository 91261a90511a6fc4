// What the text form, the debugger and messages call a place.
#pragma once

#include <string>
#include <string_view>

#include "tape/instruction.hpp"

namespace spool::tape {

/// One for each `Place::Space`.
inline constexpr std::string_view kSpaceLetters = "tcg";

/// "t3", "c0" or "g1".
inline std::string place_name(Place place) {
  return kSpaceLetters[static_cast<std::size_t>(place.space)] + std::to_string(place.index);
}

}  // namespace spool::tape

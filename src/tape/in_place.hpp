// How a tape offers a function in a second form, for a caller that keeps the function's caches.
//
// That form is private, and has the function's ports and then some more. An axis whose size has the
// name of one of the further ports has spare room, and that port's first size says how much of it
// is in use. The form promises to write none of the used part, and to do nothing but give results.
#pragma once

#include <string>

namespace spool::tape {

inline std::string in_place_name(const std::string& function) { return function + " (in place)"; }

}  // namespace spool::tape

#pragma once

#include "compiler/codegen.hpp"

namespace spool {

/// The form of a lowered function that grows its caches in place, as tape/in_place.hpp has it; or
/// none, if the function has no cache, or does more than give results.
///
/// Each cache has spare room, into which the new elements are scattered, and attention is told in a
/// tensor how many keys there are. What still depends on the length, such as a mask, is computed
/// first, in a run of its own. So the rest keeps its plan until the room runs out.
std::optional<NamedGraph> in_place_form(const NamedGraph& function);

}  // namespace spool

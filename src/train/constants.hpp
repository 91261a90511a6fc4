#pragma once

#include <set>

#include "train/uses.hpp"

namespace spool::train {

/// The weights that are really constants of the model, each with what it seems to be: "a mask". Few
/// files say, so besides those that are `known` they are told by their uses and their elements.
/// docs/fine-tuning.md has the rules.
std::unordered_map<const Node*, std::string_view> find_constants(
    const Graph& graph, const Uses& uses, const std::set<std::string>& known);

}  // namespace spool::train

#pragma once

#include <spool/graph.hpp>

#include <functional>
#include <map>

#include "vm/state.hpp"

namespace spool {

/// The elements of values that depend on no input. It keeps nothing.
std::vector<Tensor> evaluate_once(const Values& values);

/// Runs a graph that has no inputs. Its constants become arguments, so one tape serves every graph
/// of that structure and those sizes; the latest thousand are kept. Safe to call from any thread.
std::vector<Tensor> evaluate(const Graph& graph, const std::string& device, std::size_t threads,
                             const std::map<std::string, vm::Import>& imports = {});

}  // namespace spool

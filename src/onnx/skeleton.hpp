// A skeleton is an ONNX model in which some initialisers have a name, a type and sizes, but no
// elements. A training tape carries one, which an export fills with the trained weights.
#pragma once

#include <spool/compile.hpp>

#include <functional>

#include "onnx/source.hpp"
#include "onnx/weight_notes.hpp"

namespace spool::onnx {

using WeightNames = std::set<std::string>;

class Proto;

/// Puts the tensors that lie beside the model into it. What cannot be found stays as it is: the
/// importer refuses it, if it is needed.
void inline_external_data(Proto& model, const std::optional<std::filesystem::path>& path);

/// An ONNX model that is about to be trained.
struct Trainee {
  Graph graph;
  std::map<std::string, std::string> metadata;
  std::vector<std::string> head;  ///< The weights of the new head, if there is one.
  /// The bytes of the model that `graph` was imported from, without these weights of that graph.
  std::function<std::string(const WeightNames&)> skeleton;
  WeightNotes notes{};
  bool has_freed_batch = false;
  std::string why_fixed_batch{};  ///< Empty unless it has one that is not of the user's choosing.
};

/// Unless `new_head` is 0, the last layer is replaced by one with so many outputs, and with weights
/// that the seed decides. A fixed batch is freed if it can be, unless `why_fixed` gives a reason.
Trainee import_for_training(const Source& source, const CompileOptions& options,
                            std::int64_t new_head, std::uint64_t seed,
                            const std::string& why_fixed);

/// The skeleton of a graph that came from anywhere, without these weights. The graph may have names
/// on its axes. Refuses one that ONNX cannot express, and names the operation.
std::string write_skeleton(const Graph& graph, const WeightNames& left_out);

}  // namespace spool::onnx

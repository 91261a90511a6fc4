#include "onnx/free_batch.hpp"

#include <algorithm>

#include "core/size.hpp"
#include "graph/trace.hpp"
#include "onnx/batch_walk.hpp"
#include "onnx/import.hpp"

namespace spool::onnx {
namespace {

constexpr int kMostRounds = 16;
/// Enough pixels for a net's strides, and few enough tokens for its table of positions.
constexpr std::int64_t kOtherSize = 64;

Batch batch_of(const Graph& fixed) {
  Batch batch{"batch", fixed.inputs[0].size(0).value(), {}};
  Symbols others;
  for (const Value& input : fixed.inputs) add_symbols(input.node(), others);
  for (const std::string& name : others.names) batch.dims[name] = kOtherSize;
  while (batch.dims.contains(batch.symbol)) batch.symbol += "_";
  return batch;
}

void redeclare(Proto& graph, Field list, const std::string& name, const Type& type) {
  for (Proto* value : graph.all(list)) {
    if (value->text(kValueName) == name) declare(*value, type);
  }
}

Graph free_by_guesses(Proto& proto, const Model& model, const Graph& fixed,
                      const CompileOptions& options, Guesses& guesses) {
  const Batch batch = batch_of(fixed);
  Proto edited = proto;
  const std::vector<Probe> probes =
      follow_batch(edited, model, fixed.inputs, batch, options, guesses);
  for (const Value& input : fixed.inputs) {
    Type type = input.type();
    type.axes[0].size = Size::symbol(batch.symbol);
    redeclare(edited[kModelGraph], kGraphInput, input.name(), type);
  }
  const Model freed = parse_edited(edited);
  Graph graph = import_model(freed, options);
  if (!probes.empty()) check_examples(model, freed, batch, probes, options);
  for (const auto& [name, value] : graph.outputs)
    redeclare(edited[kModelGraph], kGraphOutput, name, value.type());
  proto = std::move(edited);
  return graph;
}

}  // namespace

bool has_fixed_batch(const Graph& graph, const CompileOptions& options) {
  const auto is_alike = [&](const Value& input) {
    return input.rank() > 0 && input.size(0).is_constant() && input.size(0).value() > 0 &&
           input.size(0) == graph.inputs[0].size(0);
  };
  return options.dims.empty() && options.inputs.empty() && !graph.inputs.empty() &&
         !graph.outputs.empty() && std::ranges::all_of(graph.inputs, is_alike);
}

Graph free_batch(Proto& proto, const Graph& fixed, const CompileOptions& options) {
  const Model model = parse_edited(proto);
  Guesses guesses;
  std::string why;  // That of the first round, whose guesses are the likeliest.
  for (int round = 0; round == 0 || (round < kMostRounds && guesses.advance()); ++round) {
    try {
      return free_by_guesses(proto, model, fixed, options, guesses);
    } catch (const Error& error) {
      if (round == 0) why = error.what();
    }
  }
  throw Error(why);
}

}  // namespace spool::onnx

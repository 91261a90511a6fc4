#include "flutter_ml/compile.hpp"

#include <spool/ops.hpp>

#include <algorithm>

#include "core/text.hpp"
#include "flutter_ml/replay.hpp"
#include "graph/node.hpp"

namespace spool::flutter_ml {
namespace {

/// A distinct tape, read.
struct Source {
  explicit Source(const DistinctTape& sent) : tape(sent), script(read_script(sent.bytes)) {
    for (const Instruction& instruction : script.instructions) {
      for (const Operand& operand : instruction.operands) {
        if (operand.field->is_argument) labels.push_back(operand.field->label);
      }
    }
    // The operands' marks would not do: a batch norm writes its statistics only in training.
    const auto tensor = [&](std::size_t place) {
      return parameter("", Type::of(DType::kF32, shape(place)));
    };
    const auto argument = [&](std::size_t place, DType dtype) {
      return as_last_sent(place, dtype);
    };
    for (const auto& [place, value] : translate(script, tape.bindings, {tensor, argument}).writes)
      written.insert(name(place));
  }

  std::string name(std::size_t place) const { return std::string(script.names[place]); }
  const Shape& shape(std::size_t place) const { return *tape.bindings[place].shape; }
  Value shaped(std::size_t place, const Value& value) const {
    return reshape(value, Type::of(DType::kF32, shape(place)).sizes());
  }

  Value as_last_sent(std::size_t argument, DType dtype) const {
    const Word word = script.arguments[argument];
    return constant(dtype == DType::kF32 ? Tensor::scalar(word.real())
                                         : Tensor::scalar<std::int64_t>(word.integer()));
  }

  const DistinctTape& tape;
  Script script;
  std::vector<std::string_view> labels;  ///< Of its arguments.
  std::set<std::string> written;
};

/// Where a name has had several shapes, each global has its shape after the name.
class Globals {
 public:
  explicit Globals(const Replay& replay) : replay_(replay) {
    for (const DistinctTape& tape : replay.tapes) {
      for (const auto& [name, tensor] : tape.before)
        shapes_[name].insert(to_string(tensor.shape()));
    }
  }

  const Value& of(const Source& source, std::size_t place) {
    const std::string name = source.name(place);
    const TensorKey key = key_of(name, source.shape(place));
    Value& value = values_[key];
    if (!value) {
      value = global(shapes_.at(name).size() == 1 ? name : name + to_string(source.shape(place)),
                     replay_.last_values.at(key));
    }
    return value;
  }

  /// The function that gives all that have been asked for.
  Graph all() const {
    Graph graph;
    for (const auto& [key, value] : values_) graph.outputs.push_back({value.name(), value});
    return graph;
  }

 private:
  const Replay& replay_;
  std::map<std::string, std::set<std::string>> shapes_;
  std::map<TensorKey, Value> values_;
};

/// Arguments that had one label and the same values each time are one input.
Graph function_of(const Source& source, Globals& globals) {
  Graph graph;
  std::map<std::string_view, std::map<std::uint64_t, Value>> inputs;
  const auto argument = [&](std::size_t place, DType dtype) {
    const std::string_view label = source.labels[place];
    // Adam's step has to advance, even if the recording is of one step.
    if (!source.tape.is_patched[place] && label != "step") return source.as_last_sent(place, dtype);
    Value& value = inputs[label][source.tape.histories[place]];
    if (!value) {
      const std::size_t number = inputs[label].size();
      value = graph.inputs.emplace_back(input(
          number == 1 ? std::string(label) : fmt::format("{}_{}", label, number), Type{dtype, {}}));
    }
    return value;
  };
  const auto tensor = [&](std::size_t place) { return globals.of(source, place); };
  for (const auto& [place, value] :
       translate(source.script, source.tape.bindings, {tensor, argument, true}).writes)
    graph.assignments.push_back({globals.of(source, place).name(), source.shaped(place, value)});
  return graph;
}

/// The last tape that writes all of the fetches.
const Source& last_writer(std::span<const Source> sources,
                          const std::vector<std::string>& fetches) {
  const Source* last = nullptr;
  for (const Source& source : sources) {
    const auto is_written = [&](const std::string& name) { return source.written.contains(name); };
    if (std::ranges::all_of(fetches, is_written) &&
        (last == nullptr || source.tape.turn > last->tape.turn))
      last = &source;
  }
  if (last == nullptr) fail("no tape writes {}", join(fetches, quote, " and "));
  return *last;
}

std::set<std::string> default_feeds(const Source& source) {
  std::set<std::string> feeds;
  for (const auto* loaded : {&source.tape.replaced, &source.tape.created}) {
    for (const std::string& name : *loaded) {
      if (source.tape.before.contains(name) && !source.written.contains(name)) feeds.insert(name);
    }
    if (!feeds.empty()) break;
  }
  return feeds;
}

std::set<std::string> default_fetches(const Source& source) {
  std::set<std::string> fetches;
  std::ranges::set_intersection(source.tape.retrieved, source.written,
                                std::inserter(fetches, fetches.end()));
  return fetches.empty() ? source.written : fetches;
}

Graph predict(const Source& source, const Ends& ends, Globals& globals) {
  std::set<std::string> feeds(ends.feeds.begin(), ends.feeds.end());
  std::set<std::string> fetches(ends.fetches.begin(), ends.fetches.end());
  if (feeds.empty()) feeds = default_feeds(source);
  if (fetches.empty()) fetches = default_fetches(source);

  Graph graph;
  const auto tensor = [&](std::size_t place) {
    const std::string name = source.name(place);
    if (feeds.erase(name) > 0)
      return graph.inputs.emplace_back(input(name, Type::of(DType::kF32, source.shape(place))));
    // The global of what it adds to would hold its own result already.
    return source.written.contains(name) ? constant(source.tape.before.at(name))
                                         : globals.of(source, place);
  };
  const auto argument = [&](std::size_t place, DType dtype) {
    return source.as_last_sent(place, dtype);
  };
  for (const auto& [place, value] :
       translate(source.script, source.tape.bindings, {tensor, argument, true}).writes) {
    if (fetches.contains(source.name(place)))
      graph.outputs.push_back({source.name(place), source.shaped(place, value)});
  }
  if (!feeds.empty() && !ends.feeds.empty())
    fail("{}, which becomes 'predict', does not read {}", source.tape.name, join(feeds, quote));
  std::ranges::stable_sort(graph.inputs, {},
                           [&](const Value& x) { return std::ranges::find(ends.feeds, x.name()); });
  std::ranges::stable_sort(graph.outputs, {}, [&](const NamedValue& y) {
    return std::ranges::find(ends.fetches, y.name);
  });
  return graph;
}

}  // namespace

Tape compile_recording(std::span<const std::byte> recording, const Ends& ends,
                       const CompileOptions& options) {
  const Replay replay(recording, Replay::kValues);
  if (replay.tapes.empty()) fail("it runs no tape");
  const std::vector<Source> sources(replay.tapes.begin(), replay.tapes.end());
  Globals globals(replay);
  std::vector<NamedFunction> functions{
      {"predict", predict(last_writer(sources, ends.fetches), ends, globals)}};
  for (const Source& source : sources)
    functions.push_back({source.tape.name, function_of(source, globals)});
  // It comes first, since a global is made where it is read, and a tape may only assign one.
  functions.insert(functions.begin(), {"tensors", globals.all()});
  return compile(functions, options);
}

}  // namespace spool::flutter_ml

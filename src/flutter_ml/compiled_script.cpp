#include "flutter_ml/compiled_script.hpp"

#include <algorithm>

#include "compiler/pipeline.hpp"
#include "ops/elementwise.hpp"
#include "ops/views.hpp"

namespace spool::flutter_ml {
namespace {

constexpr std::size_t kInstructionsInAPiece = 128;

/// The VM overwrites a buffer only if it is its sole owner. A loan looks so, while the executor
/// still has the buffer if the call fails before it starts, as for want of memory.
struct Loan {
  static Buffer of(const Buffer& buffer) { return {buffer.get(), Loan{buffer}}; }
  static Buffer settled(const Buffer& buffer) {
    const Loan* loan = std::get_deleter<Loan>(buffer);
    return loan != nullptr ? loan->lent : buffer;
  }
  void operator()(const void*) const {}

  Buffer lent;
};

Tensor arguments_as(DType dtype, std::span<const Word> words) {
  Tensor all = Tensor::uninitialized(dtype, {std::ssize(words)});
  if (dtype == DType::kF32) {
    std::ranges::transform(words, all.mutable_values<float>().begin(), &Word::real);
  } else {
    std::ranges::transform(words, all.mutable_values<std::int64_t>().begin(), &Word::integer);
  }
  return all;
}

}  // namespace

CompiledScript::CompiledScript(const Script& script, std::span<const Binding> bindings,
                               const OpenDevice& open) {
  for (std::size_t first = 0; first < script.instructions.size(); first += kInstructionsInAPiece)
    add_piece(script, bindings, first);
  // Only now, or their many small blocks would lie scattered over the memory that compiling uses.
  for (Piece& piece : pieces_)
    piece.machine = std::make_unique<vm::Machine>(std::make_shared<vm::Module>(piece.tape), open());
}

void CompiledScript::add_piece(const Script& script, std::span<const Binding> bindings,
                               std::size_t first) {
  Piece piece;
  Graph graph;
  std::map<DType, Value> arguments;
  const auto tensor = [&](std::size_t place) {
    piece.reads.push_back(place);
    return graph.inputs.emplace_back(
        input(fmt::format("tensor {}", place), Type::of(DType::kF32, *bindings[place].shape)));
  };
  const auto argument = [&](std::size_t place, DType dtype) {
    Value& all = arguments[dtype];
    if (!all)
      all = input(fmt::format("{} arguments", dtype),
                  Type::of(dtype, {std::ssize(script.arguments)}));
    return squeeze(ops::narrow(all, 0, static_cast<std::int64_t>(place), 1));
  };
  Translation translation =
      translate(script, bindings, {tensor, argument}, first, kInstructionsInAPiece);
  std::ranges::move(translation.bounds, std::back_inserter(bounds_));
  warnings_.merge(translation.warnings);

  for (const auto& [dtype, all] : arguments) {
    piece.argument_types.push_back(dtype);
    graph.inputs.push_back(all);
  }
  for (const auto& [place, value] : translation.writes) {
    piece.writes.push_back(place);
    graph.outputs.push_back({fmt::format("tensor {}", place), value});
  }
  Values offenders;
  for (const auto& [range, offender] : translation.checks) {
    piece.checks.push_back(range);
    offenders.push_back(offender);
  }
  if (!offenders.empty()) graph.outputs.push_back({"checks", stack(offenders)});
  if (graph.outputs.empty()) return;
  const NamedGraph function{"run", lower(canonicalize(graph, {}), {})};
  piece.tape = tape::serialize(generate({&function, 1}));
  pieces_.push_back(std::move(piece));
}

void CompiledScript::run(const Script& script, std::span<DeviceTensor* const> tensors) {
  enforce(bounds_, script);
  // A check is seen only afterwards. The old buffers then have a second owner, and so stay whole.
  std::vector<std::pair<DeviceTensor*, Buffer>> old;
  if (std::ranges::any_of(pieces_, [](const Piece& piece) { return !piece.checks.empty(); })) {
    for (DeviceTensor* tensor : tensors) {
      if (tensor != nullptr) old.emplace_back(tensor, tensor->buffer);
    }
  }
  try {
    Arguments arguments;
    for (const Piece& piece : pieces_) run(piece, script, tensors, arguments);
  } catch (...) {
    for (auto& [tensor, buffer] : old) tensor->buffer = std::move(buffer);
    throw;
  }
}

void CompiledScript::run(const Piece& piece, const Script& script,
                         std::span<DeviceTensor* const> tensors, Arguments& arguments) {
  Device& device = piece.machine->device();
  std::vector<DeviceTensor> values;
  values.reserve(piece.reads.size() + piece.argument_types.size());
  for (const std::size_t place : piece.reads) {
    // Tensors share a buffer after a COPY, until one of them is written.
    const auto& [dtype, shape, buffer] = *tensors[place];
    const bool is_lent = buffer.use_count() == 1 && std::ranges::binary_search(piece.writes, place);
    values.push_back({dtype, shape, is_lent ? Loan::of(buffer) : buffer});
  }
  for (const DType dtype : piece.argument_types) {
    const auto [all, is_new] = arguments.try_emplace(dtype);
    if (is_new) all->second = device.upload(arguments_as(dtype, script.arguments));
    values.push_back(all->second);
  }

  piece.machine->call(0, values);

  if (!piece.checks.empty()) {
    const Tensor offenders = device.download(values.back());
    for (std::size_t i = 0; i < piece.checks.size(); ++i) {
      const float offender = offenders.values<float>()[i];
      if (offender != -ops::kInfinite) piece.checks[i].enforce(script, offender);
    }
  }
  for (std::size_t i = 0; i < piece.writes.size(); ++i)
    tensors[piece.writes[i]]->buffer = Loan::settled(values[i].buffer);
}

std::size_t CompiledScript::bytes() const {
  std::size_t total = 0;
  for (const Piece& piece : pieces_)
    total += piece.machine->workspace_bytes() + piece.tape.bytes.size();
  return total;
}

}  // namespace spool::flutter_ml

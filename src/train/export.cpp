#include "train/export.hpp"

#include <spool/data.hpp>

#include <algorithm>
#include <cctype>

#include "compiler/pipeline.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "onnx/filled.hpp"
#include "onnx/import.hpp"
#include "tape/file.hpp"
#include "tape/verify.hpp"
#include "train/names.hpp"
#include "train/trainer_state.hpp"

namespace spool::train {
namespace {

using Metadata = std::map<std::string, std::string>;

Metadata without(Metadata metadata, std::string_view prefix) {
  std::erase_if(metadata, [&](const auto& entry) { return entry.first.starts_with(prefix); });
  return metadata;
}

bool has_source(const Session& session) {
  return std::ranges::count(session.tape().functions(), kSource, &Signature::name) > 0;
}

/// A weight that trains, but shares its name with another, so that "weights" does not give it.
std::optional<std::string> ambiguous_weight(const Tape& tape) {
  const std::vector<Port> given = tape.function(kWeights).outputs;
  for (const Port& trained : tape.function("parameters").outputs) {
    const std::string& name = trained.name;
    const bool is_adapter = name.ends_with(".lora_a") || name.ends_with(".lora_b");
    if (!is_adapter && std::ranges::count(given, name, &Port::name) == 0) return name;
  }
  return std::nullopt;
}

NamedTensors weights_of(Session& session) {
  if (const std::optional<std::string> name = ambiguous_weight(session.tape()))
    fail("two weights are called {}; export a '.tape'", quote(*name));
  return session.call(kWeights);
}

onnx::Filled filled_source(Session& session) {
  const NamedTensors source = session.call(kSource);
  if (source.empty()) fail("its function {} gives nothing", quote(kSource));
  return {source[0].tensor, weights_of(session)};
}

/// Copies the entries of a table as they are asked for.
template <class T>
class Picker {
 public:
  Picker(const std::vector<T>& from, std::vector<T>& to) : from_(from), to_(to) {}

  /// Turns an index of the old table into one of the new.
  void pick(std::uint32_t& index) {
    const auto [place, is_new] = places_.emplace(index, static_cast<std::uint32_t>(to_.size()));
    if (is_new) to_.push_back(from_[index]);
    index = place->second;
  }

 private:
  const std::vector<T>& from_;
  std::vector<T>& to_;
  std::map<std::uint32_t, std::uint32_t> places_;
};

/// "predict" and so many of the last functions, with only what they use.
tape::Program inference_part(const tape::Program& whole, std::size_t further) {
  tape::Program part;
  Picker constants(whole.constants, part.constants);
  Picker globals(whole.globals, part.globals);
  Picker kernels(whole.kernels, part.kernels);
  Picker messages(whole.messages, part.messages);
  Picker imports(whole.imports, part.imports);
  Picker functions(whole.functions, part.functions);
  const auto pick = [&](tape::Place& place) {
    if (place.space == tape::Place::Space::kConstant) constants.pick(place.index);
    if (place.space == tape::Place::Space::kGlobal) globals.pick(place.index);
  };
  for (std::uint32_t i = 0; i < whole.functions.size(); ++i) {
    const bool is_further = whole.functions.size() - i <= further;
    if (std::uint32_t index = i; is_further || whole.functions[i].signature.name == "predict")
      functions.pick(index);
  }
  for (std::size_t i = 0; i < part.functions.size(); ++i) {  // Their callees join the list.
    std::vector<tape::Instruction> code = std::move(part.functions[i].code);
    for (tape::Instruction& instruction : code) {
      for (tape::TensorOperand& operand : instruction.tensors) pick(operand.place);
      for (tape::Place& result : instruction.tensor_results) pick(result);
      const tape::Target target = tape::layout(instruction.opcode).target;
      if (target == tape::Target::kKernel) kernels.pick(instruction.target);
      if (target == tape::Target::kMessage) messages.pick(instruction.target);
      if (target == tape::Target::kImport) imports.pick(instruction.target);
      if (target == tape::Target::kFunction) functions.pick(instruction.target);
    }
    part.functions[i].code = std::move(code);
  }
  return part;
}

/// The source compiled afresh, now that its weights can be folded and packed.
Tape recompiled(Session& session, const tape::Signature& signature) {
  CompileOptions options;
  for (const tape::Port& input : signature.inputs) options.inputs[input.name] = input.type;
  return compile(onnx::import_model(filled_source(session).parse(), options));
}

void export_tape(Session& session, const Metadata& metadata, const std::filesystem::path& path) {
  session.tape().function("predict");  // Refuses a tape without it.
  const auto further = static_cast<std::size_t>(number_in(metadata, kFurtherFunctions));
  tape::Program program = inference_part(program_of(session.tape()), further);
  std::optional<Tape> fresh;
  if (has_source(session) && program.functions.size() == 1 && program.imports.empty() &&
      !ambiguous_weight(session.tape())) {
    // ONNX has no names for axes.
    const tape::Signature signature = program.functions[0].signature;
    program = program_of(fresh.emplace(recompiled(session, signature)));
    program.functions[0].signature = signature;
    with_context("its source is of another model", [&] { tape::verify(program); });
  } else {
    for (tape::Stored& global : program.globals)
      global = tape::Stored::of(global.name, session.get_global(global.name));
  }
  program.metadata = without(metadata, kTrainingPrefix);
  tape::save(program, path);
}

void export_onnx(Session& session, const Metadata& metadata, const std::filesystem::path& path) {
  if (!has_source(session)) {
    fail("the model has no form in ONNX ({}); export a '.tape' or '.safetensors'",
         printable(metadata.contains(kWhyNoSource) ? metadata.at(kWhyNoSource) : "no source"));
  }
  filled_source(session).save(path, without(without(metadata, kTrainingPrefix), "onnx."));
}

void export_weights(Session& session, const Metadata& metadata, const std::filesystem::path& path) {
  write_safetensors(path, weights_of(session), without(metadata, kTrainingPrefix));
}

}  // namespace

void export_model(Session& session, const std::map<std::string, std::string>& metadata,
                  const std::filesystem::path& path) {
  const std::map<std::string, decltype(&export_tape)> formats{
      {".onnx", export_onnx}, {".safetensors", export_weights}, {".tape", export_tape}};
  std::string extension = path.extension().string();
  for (char& letter : extension)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  with_context("cannot export to " + quote(path.string()), [&] {
    if (!formats.contains(extension))
      fail("its name must end in '.onnx', '.safetensors' or '.tape'");
    session.tape().verify();  // Otherwise damage would pass into a file that looks sound.
    formats.at(extension)(session, metadata, path);
  });
}

}  // namespace spool::train

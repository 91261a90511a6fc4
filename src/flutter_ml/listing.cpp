#include "flutter_ml/listing.hpp"

#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"
#include "flutter_ml/replay.hpp"

namespace spool::flutter_ml {
namespace {

using Print = std::function<void(const std::string&)>;

Colour colour_of(Family family) {
  switch (family) {
    case Family::kElementwise: return Colour::kCyan;
    case Family::kMatrices: return Colour::kBlue;
    case Family::kActivations: return Colour::kGreen;
    case Family::kLosses: return Colour::kRed;
    case Family::kOptimizers: return Colour::kYellow;
    case Family::kSlicing: return Colour::kMagenta;
    case Family::kWindows: return Colour::kBrightBlue;
    case Family::kNorms: return Colour::kBrightGreen;
    case Family::kSequences: return Colour::kBrightMagenta;
  }
  __builtin_unreachable();
}

std::string spell(const Script& script, const Operand& operand) {
  if (operand.field->is_tensor()) {
    const std::string_view name = script.names[operand.value];
    const bool is_plain = !name.empty() && name.find_first_of(" ,:[]'") == std::string_view::npos;
    return is_plain ? printable(name) : quote(name);
  }
  const Word word = script.number(operand);
  if (operand.field->kind == Field::Kind::kF32) return fmt::format("{}", word.real());
  if (operand.field->kind == Field::Kind::kBool) return word.bits != 0 ? "true" : "false";
  return std::to_string(word.integer());
}

/// What is written comes last, after an arrow.
std::string line(const Script& script, const Instruction& instruction, const Paint& paint) {
  const Definition& opcode = *instruction.opcode;
  std::array<std::string, 2> sides;
  for (const Field& field : opcode.fields) {
    std::vector<std::string> items;
    for (const Operand& operand : instruction.operands) {
      if (operand.field == &field) items.push_back(spell(script, operand));
    }
    std::string value = join(items, std::identity());
    if (field.kind == Field::Kind::kNames) value = "[" + value + "]";
    sides[field.is_written ? 1 : 0] +=
        fmt::format("  {} {}", paint(Colour::kFaint, fmt::format("{}:", field.label)), value);
  }
  return fmt::format("{}  {}{}  ->{}\n",
                     paint(Colour::kFaint, fmt::format("{:6}", instruction.offset)),
                     paint(colour_of(opcode.family), std::string(opcode.name)), sides[0], sides[1]);
}

void list_script(std::span<const std::byte> bytes, const Paint& paint, const Print& print) {
  Script script;
  const auto print_all = [&] {
    for (const Instruction& each : script.instructions) print(line(script, each, paint));
  };
  try {
    read_script(bytes, script);
  } catch (const Error&) {
    print_all();
    throw;
  }
  print_all();
}

}  // namespace

void list(std::span<const std::byte> bytes, const Paint& paint, const Print& print) {
  if (!looks_like_recording(bytes)) return list_script(bytes, paint, print);
  const Replay replay(bytes, Replay::kShapesOnly);
  std::string gap;
  const auto print_heading = [&](const std::string& text) {
    print(std::exchange(gap, "\n") + paint(Colour::kBold, text) + "\n");
  };
  for (const DistinctTape& tape : replay.tapes) {
    print_heading(fmt::format("{}: {} bytes, sent {}", tape.name, tape.bytes.size(),
                              tape.sends == 1 ? "once" : fmt::format("{} times", tape.sends)));
    list_script(tape.bytes, paint, print);
  }
  for (const auto& [refusal, tape] : replay.refused) {
    print_heading("refused: " + printable(refusal));
    try {
      list_script(tape, paint, print);
    } catch (const Error&) {  // The heading has said so.
    }
  }
}

}  // namespace spool::flutter_ml

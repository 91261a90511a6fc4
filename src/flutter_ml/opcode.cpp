#include "flutter_ml/opcode.hpp"

#include <algorithm>
#include <unordered_map>

namespace spool::flutter_ml {
namespace {

Field parse_field(std::string_view text) {
  const auto begins = [&](char mark) {
    const bool found = text.starts_with(mark);
    if (found) text.remove_prefix(1);
    return found;
  };
  const auto ends = [&](std::string_view mark) {
    const bool found = text.ends_with(mark);
    if (found) text.remove_suffix(mark.size());
    return found;
  };
  Field field;
  field.is_written = begins('>');
  field.is_argument = begins('$');
  field.is_optional = ends("?");
  if (ends("...")) field.kind = Field::Kind::kNames;
  if (ends(":i32")) field.kind = Field::Kind::kI32;
  if (ends(":f32")) field.kind = Field::Kind::kF32;
  if (ends(":bool")) field.kind = Field::Kind::kBool;
  field.label = text;
  return field;
}

std::vector<Field> parse_fields(std::string_view text) {
  std::vector<Field> fields;
  for (std::size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find(' ', start), text.size());
    fields.push_back(parse_field(text.substr(start, end - start)));
  }
  return fields;
}

std::unordered_map<std::int32_t, Definition> all_definitions() {
  using enum Family;
  const std::pair<Family, std::span<const Opcode>> families[] = {
      {kElementwise, elementwise_opcodes()}, {kMatrices, matrix_opcodes()},
      {kActivations, activation_opcodes()},  {kLosses, loss_opcodes()},
      {kOptimizers, optimizer_opcodes()},    {kSlicing, slicing_opcodes()},
      {kWindows, window_opcodes()},          {kNorms, norm_opcodes()},
      {kSequences, sequence_opcodes()}};
  std::unordered_map<std::int32_t, Definition> definitions;
  for (const auto& [family, opcodes] : families) {
    for (const Opcode& opcode : opcodes)
      definitions.emplace(opcode.number, Definition{opcode, family, parse_fields(opcode.operands)});
  }
  return definitions;
}

}  // namespace

const Definition* find_opcode(std::int32_t number) {
  static const auto& definitions = *new auto(all_definitions());  // A thread may outlive main.
  const auto found = definitions.find(number);
  return found != definitions.end() ? &found->second : nullptr;
}

}  // namespace spool::flutter_ml

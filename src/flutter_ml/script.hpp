// A flutter_ml tape, once it has been read. It is called a script here, since "tape" is Spool's.
#pragma once

#include <bit>
#include <string>

#include "flutter_ml/opcode.hpp"

namespace spool::flutter_ml {

/// The four bytes of a number, whichever type its field gives it.
struct Word {
  std::uint32_t bits;

  std::int32_t integer() const { return std::bit_cast<std::int32_t>(bits); }
  float real() const { return std::bit_cast<float>(bits); }
  bool operator==(const Word&) const = default;
};

struct Operand {
  const Field* field;
  /// For a tensor, its place among the script's names; for an argument, among its arguments; and
  /// for any other number, its `Word`.
  std::uint32_t value;
};

struct Instruction {
  std::size_t offset;
  const Definition* opcode;
  std::vector<Operand> operands{};  ///< Of a list of names, one for each.

  /// "byte 31, ADD (100)".
  std::string where() const;
};

/// Two scripts with equal instructions differ only in their names and arguments.
struct Script {
  std::vector<Instruction> instructions;
  std::vector<std::string_view> names;  ///< Each once, in order of first use. They view the bytes.
  std::vector<bool> is_written_first;   ///< For each of those.
  std::vector<Word> arguments;

  Word number(const Operand& operand) const {
    return operand.field->is_argument ? arguments[operand.value] : Word{operand.value};
  }
};

/// Accepts any bytes. A refusal gives the offset, the opcode and the cause, and leaves the whole
/// instructions before it in `script`, which must have been empty.
void read_script(std::span<const std::byte> bytes, Script& script);

inline Script read_script(std::span<const std::byte> bytes) {
  Script script;
  read_script(bytes, script);
  return script;
}

/// The format has no header, so this is whether the bytes begin with an opcode. No ONNX model does.
bool looks_like_script(std::span<const std::byte> bytes);

}  // namespace spool::flutter_ml

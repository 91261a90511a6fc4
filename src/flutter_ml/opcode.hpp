// The table of flutter_ml's opcodes. A row gives an opcode's encoding, its name and its meaning, so
// the reader, the listing and the translation cannot disagree. The rows are in opcodes/, by family.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace spool::flutter_ml {

class Call;

/// One operand of an opcode.
struct Field {
  enum class Kind : std::uint8_t { kName, kNames, kI32, kF32, kBool };

  std::string_view label;
  Kind kind = Kind::kName;
  bool is_written = false;
  bool is_optional = false;  ///< The empty name leaves it out.
  /// A number that a compiled tape takes when it runs, so that a new value compiles nothing.
  bool is_argument = false;

  bool is_tensor() const { return kind == Kind::kName || kind == Kind::kNames; }
};

struct Opcode {
  std::int32_t number;
  std::string_view name;
  /// In the order of the wire. `x` names a tensor that is read, `>y` one that is written, `w?` one
  /// that may be left out, and `xs...` is a count and that many. `n:i32`, `s:f32` and `on:bool` are
  /// numbers, and `$lr:f32` is an argument.
  std::string_view operands;
  void (*translate)(Call&);
};

enum class Family : std::uint8_t {
  kElementwise,
  kMatrices,
  kActivations,
  kLosses,
  kOptimizers,
  kSlicing,
  kWindows,
  kNorms,
  kSequences,
};

/// A row, with its operands parsed.
struct Definition : Opcode {
  Family family;
  std::vector<Field> fields;
};

/// Null if there is none.
const Definition* find_opcode(std::int32_t number);

std::span<const Opcode> elementwise_opcodes();
std::span<const Opcode> matrix_opcodes();
std::span<const Opcode> activation_opcodes();
std::span<const Opcode> loss_opcodes();
std::span<const Opcode> optimizer_opcodes();
std::span<const Opcode> slicing_opcodes();
std::span<const Opcode> window_opcodes();
std::span<const Opcode> norm_opcodes();
std::span<const Opcode> sequence_opcodes();

}  // namespace spool::flutter_ml

// A function as it is written, before its names are looked up.
#pragma once

#include "inspect/assembly/kernels.hpp"
#include "inspect/assembly/names.hpp"

namespace spool::assembly {

/// What stands for `tape::kListEnd`, unless the text gives the word another meaning.
inline constexpr std::string_view kEndWord = "end";

/// "t3 'hidden': f32[_, _]", where only the first word is needed.
struct Declaration {
  Token word;
  std::optional<std::string> name{};
  std::optional<tape::Register> type{};
};

struct Operand {
  Token token;
  /// Of a view: the offset, the sizes, and as many strides.
  std::vector<Token> view{};
};

struct Statement {
  Token word;
  tape::Opcode opcode = tape::Opcode::kReturn;
  std::vector<Declaration> results{};
  /// A label, a callee, a message in quotes, or the name of a declared kernel or message.
  std::optional<Token> target{};
  std::optional<WrittenKernel> kernel{};  ///< Of a launch that has no `target`.
  std::vector<Operand> operands{};
};

struct WrittenFunction {
  Token name;
  /// The word for each input; or its name in quotes, if it goes by its number.
  std::vector<Token> inputs{};
  std::vector<Declaration> registers{};
  Names<std::uint32_t> labels{"label"};
  std::optional<Token> open_label{};  ///< One that no instruction has yet followed.
  std::vector<Statement> statements{};
};

/// "@loop" or "@12", without the mark. Declared kernels and messages have such names too.
Token read_label(Scanner& scanner);
Declaration read_declaration(Scanner& scanner);

bool begins_instruction(const Scanner& scanner);
std::vector<std::string> instruction_names();

/// Reads what the opcode's layout says that it has, but leaves counting to those who know the
/// names.
Statement read_statement(Scanner& scanner);

}  // namespace spool::assembly

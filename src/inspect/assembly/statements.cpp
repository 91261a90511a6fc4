#include "inspect/assembly/statements.hpp"

#include <algorithm>

#include "core/limits.hpp"
#include "inspect/assembly/types.hpp"

namespace spool::assembly {
namespace {

using tape::Opcode;
using tape::Target;

constexpr std::size_t kOpcodes = static_cast<std::size_t>(Opcode::kJoin) + 1;

std::optional<Opcode> find_opcode(const Token& word) {
  for (std::size_t number = 0; number < kOpcodes; ++number) {
    if (word.is(layout(static_cast<Opcode>(number)).name)) return static_cast<Opcode>(number);
  }
  return std::nullopt;
}

Token read_word_or_number(Scanner& scanner, std::string_view wanted) {
  return scanner.peek().is(Kind::kNumber) ? scanner.take() : scanner.expect(Kind::kWord, wanted);
}

Operand read_operand(Scanner& scanner) {
  Operand operand{read_word_or_number(scanner, "an operand")};
  if (!scanner.accept("<")) return operand;
  const auto read_number = [&] {
    operand.view.push_back(read_word_or_number(scanner, "an integer"));
  };
  read_number();
  scanner.expect(";");
  scanner.read_list(";", read_number);
  const std::size_t rank = operand.view.size() - 1;
  scanner.read_list(">", read_number);
  const std::size_t strides = operand.view.size() - 1 - rank;
  operand.token.blame([&] { check_limit(Limit::kRank, rank, "a view"); });
  if (strides != rank) operand.token.refuse("the view has {} sizes but {} strides", rank, strides);
  return operand;
}

void read_target(Scanner& scanner, Statement& statement) {
  switch (layout(statement.opcode).target) {
    case Target::kNone: return;
    case Target::kKernel:
      if (scanner.peek().is("@")) {
        statement.target = read_label(scanner);
      } else {
        statement.kernel = read_primitive(scanner);
      }
      break;
    case Target::kMessage:
      if (scanner.peek().is(Kind::kQuoted)) {
        statement.target = scanner.take();
      } else if (scanner.peek().is("@")) {
        statement.target = read_label(scanner);
      }
      break;
    case Target::kInstruction: statement.target = read_label(scanner); break;
    case Target::kFunction:
    case Target::kImport: statement.target = scanner.expect_name("the name of what it calls");
  }
  scanner.accept(",");
}

/// Whether the results of an instruction come next, whatever the first is called.
bool begins_results(Scanner scanner) {
  const Token first = scanner.take();
  if (!first.is(Kind::kWord)) return false;
  if (scanner.peek().is(Kind::kQuoted)) {
    scanner.take();
    if (find_opcode(first) && scanner.peek().is(",")) return false;  // check 'message', i0, 4
  }
  return scanner.peek().is("=") || scanner.peek().is(",") || scanner.peek().is(":");
}

}  // namespace

Token read_label(Scanner& scanner) {
  if (!scanner.accept("@")) scanner.peek().refuse_for("a name with '@' before it");
  return read_word_or_number(scanner, "a name");
}

Declaration read_declaration(Scanner& scanner) {
  Declaration declaration{scanner.expect(Kind::kWord, "a register")};
  if (scanner.peek().is(Kind::kQuoted)) declaration.name = scanner.take().name();
  if (scanner.accept(":")) declaration.type = read_register_type(scanner);
  return declaration;
}

bool begins_instruction(const Scanner& scanner) {
  return find_opcode(scanner.peek()) || begins_results(scanner);
}

std::vector<std::string> instruction_names() {
  std::vector<std::string> names;
  for (std::size_t number = 0; number < kOpcodes; ++number)
    names.emplace_back(layout(static_cast<Opcode>(number)).name);
  return names;
}

Statement read_statement(Scanner& scanner) {
  Statement statement;
  if (begins_results(scanner))
    scanner.read_list("=", [&] { statement.results.push_back(read_declaration(scanner)); });
  statement.word = scanner.expect(Kind::kWord, "an instruction");
  const std::optional<Opcode> opcode = find_opcode(statement.word);
  if (!opcode && primitives::find(statement.word.text) != nullptr)
    statement.word.refuse("{0} is a primitive: write 'launch {0}'", statement.word.text);
  if (!opcode) refuse_unknown(statement.word, "instruction", instruction_names());
  statement.opcode = *opcode;

  read_target(scanner, statement);
  if (!scanner.peek().ends_line() && !(statement.kernel && begins_settings(scanner))) {
    do {
      statement.operands.push_back(read_operand(scanner));
    } while (scanner.accept(","));
  }
  if (statement.kernel) read_settings(scanner, *statement.kernel);
  return statement;
}

}  // namespace spool::assembly

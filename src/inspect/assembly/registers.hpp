#pragma once

#include <set>

#include "inspect/assembly/reader.hpp"

namespace spool::assembly {

/// What the words of a function's code stand for. A register is made when its type becomes known,
/// and has a passing index until `finish`.
class Registers {
 public:
  /// Makes the inputs, and each register whose type the text gives. Those go into `function`.
  Registers(const WrittenTape& tape, const WrittenFunction& written, tape::Function& function);

  /// Whether an operand is one. Like the next two, refuses a word that means nothing so far.
  bool is_integer(const Token& token) const;
  tape::Int integer(const Token& token) const;
  tape::Place tensor(const Token& token) const;

  /// Whether a result's word means something already.
  bool knows(const Token& word) const;
  /// These make the register if it is new. Only then must there be a type.
  std::uint32_t integer_result(const Declaration& result);
  tape::Place tensor_result(const Declaration& result, const tape::Register* type);

  /// Gives the registers, in the code too, their final numbers: the inputs, then those called tN or
  /// iN in the order of N, then the rest. Returns their words, with the integer ones last.
  std::vector<std::string> finish();

 private:
  using Meaning = std::variant<tape::Place, tape::Int>;

  std::optional<Meaning> find(std::string_view word) const;
  Meaning meaning(const Token& token) const;
  void add_tensor(const Token& where, const std::string& word, tape::Register declared);

  const WrittenTape& tape_;
  tape::Function& function_;
  Names<Meaning> locals_{"register"};
  std::vector<std::string> tensor_words_;
  std::vector<std::string> integer_words_;
  std::set<std::string_view> written_;  ///< Anywhere in the function.
};

[[noreturn]] void refuse_early_read(const Token& where, std::string_view word);

}  // namespace spool::assembly

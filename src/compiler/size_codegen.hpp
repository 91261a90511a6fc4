#pragma once

#include <map>
#include <unordered_map>

#include "graph/node.hpp"
#include "tape/program.hpp"

namespace spool {

/// Turns symbolic sizes into integer instructions, each computed once.
class SizeCodegen {
 public:
  /// Appends to the function, whose first registers hold `inputs`.
  SizeCodegen(tape::Function& function, const Values& inputs);

  /// Refuses a size with a symbol that no input has.
  tape::Int operator()(const Size& size);
  std::vector<tape::Int> operator()(const Sizes& sizes);

 private:
  tape::Int generate(const Atom& atom);
  tape::Int compute(tape::Opcode opcode, tape::Int a, tape::Int b);
  tape::Int emit(tape::Instruction instruction);

  tape::Function& function_;
  const Values& inputs_;
  std::unordered_map<std::uint64_t, tape::Int> atoms_;
  std::map<std::tuple<tape::Opcode, tape::Int, tape::Int>, tape::Int> computed_;
};

}  // namespace spool

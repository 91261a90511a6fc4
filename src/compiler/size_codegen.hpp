#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "graph/node.hpp"
#include "tape/program.hpp"

namespace spool {

/// Turns symbolic sizes into integer instructions, each computed once, when it is first needed.
class SizeCodegen {
 public:
  /// Appends to the function.
  explicit SizeCodegen(tape::Function& function) : function_(function) {}

  /// Says how to write the code for a symbol, unless that has been said.
  void define(const std::string& symbol, std::function<tape::Int()> write);

  /// Refuses a size with a symbol that is not defined.
  tape::Int operator()(const Size& size);
  std::vector<tape::Int> operator()(const Sizes& sizes);

  tape::Int compute(tape::Opcode opcode, tape::Int a, tape::Int b);
  /// Appends an instruction, with a new register as its result.
  tape::Int emit(tape::Instruction instruction);

  /// What the code so far has worked out, or could. Whoever writes code that may be skipped puts
  /// this back afterwards.
  struct Known {
    std::map<std::string, std::function<tape::Int()>> symbols;
    std::unordered_map<std::uint64_t, tape::Int> atoms;
    std::map<std::tuple<tape::Opcode, tape::Int, tape::Int>, tape::Int> computed;
  } known;

 private:
  tape::Int generate(const Atom& atom);

  tape::Function& function_;
};

}  // namespace spool

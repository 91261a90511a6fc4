#pragma once

#include <functional>
#include <map>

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

  /// The size, or if it has many terms a symbol for it. So a sum that keeps growing is not written
  /// out from its start each time.
  Size abridged(const Size& size);

  tape::Int compute(tape::Opcode opcode, tape::Int a, tape::Int b);
  /// Appends an instruction, with a new register as its result.
  tape::Int emit(tape::Instruction instruction);

  /// Whoever writes code that may be skipped takes a mark before it, and afterwards has all that it
  /// worked out forgotten.
  std::size_t mark() const { return ways_back_.size(); }
  void forget_since(std::size_t mark);

 private:
  tape::Int generate(const Size& size, std::size_t depth);
  tape::Int generate(const Atom& atom, std::size_t depth);
  template <class Table>
  typename Table::mapped_type learn(Table& table, const typename Table::key_type& key,
                                    typename Table::mapped_type value);

  tape::Function& function_;
  // What the code so far has worked out, or could.
  std::map<std::string, std::function<tape::Int()>> symbols_;
  std::map<std::uint64_t, tape::Int> atoms_;
  std::map<std::tuple<tape::Opcode, tape::Int, tape::Int>, tape::Int> computed_;
  std::vector<std::function<void()>> ways_back_;  ///< Each removes one entry of those.
};

}  // namespace spool

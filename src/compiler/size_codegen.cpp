#include "compiler/size_codegen.hpp"

#include "core/text.hpp"

namespace spool {

using tape::Int;
using tape::Opcode;

void SizeCodegen::define(const std::string& symbol, std::function<Int()> write) {
  if (!known.symbols.contains(symbol)) known.symbols[symbol] = std::move(write);
}

Int SizeCodegen::operator()(const Size& size) {
  if (size.is_constant()) return {size.value()};
  std::optional<Int> sum;
  for (const Term& term : size.polynomial()->terms) {
    std::optional<Int> product;
    const auto multiply = [&](Int factor) {
      product = product ? compute(Opcode::kMul, *product, factor) : factor;
    };
    for (const auto& factor : term.factors) {
      if (!known.atoms.contains(factor->hash)) known.atoms.emplace(factor->hash, generate(*factor));
      multiply(known.atoms[factor->hash]);
    }
    if (term.coefficient != 1 || !product) multiply({term.coefficient});
    sum = sum ? compute(Opcode::kAdd, *sum, *product) : *product;
  }
  return *sum;
}

std::vector<Int> SizeCodegen::operator()(const Sizes& sizes) {
  std::vector<Int> integers;
  for (const Size& size : sizes) integers.push_back((*this)(size));
  return integers;
}

Int SizeCodegen::generate(const Atom& atom) {
  if (atom.kind == Atom::Kind::kSymbol) {
    if (!known.symbols.contains(atom.name)) fail("no input has the free size {}", quote(atom.name));
    return known.symbols.at(atom.name)();
  }
  static const std::map<Atom::Kind, Opcode> kOpcodes{{Atom::Kind::kDiv, Opcode::kDiv},
                                                     {Atom::Kind::kMin, Opcode::kMin},
                                                     {Atom::Kind::kMax, Opcode::kMax},
                                                     {Atom::Kind::kBroadcast, Opcode::kBroadcast}};
  const std::vector<Int> operands = (*this)(atom.operands);
  Int result = operands[0];
  for (const Int& next : std::span(operands).subspan(1))
    result = compute(kOpcodes.at(atom.kind), result, next);
  return result;
}

Int SizeCodegen::compute(Opcode opcode, Int a, Int b) {
  const auto [entry, is_new] = known.computed.try_emplace({opcode, a, b});
  if (is_new) entry->second = emit({.opcode = opcode, .integers = {a, b}});
  return entry->second;
}

Int SizeCodegen::emit(tape::Instruction instruction) {
  instruction.integer_results = {function_.integer_registers};
  function_.code.push_back(std::move(instruction));
  return {function_.integer_registers++, true};
}

}  // namespace spool

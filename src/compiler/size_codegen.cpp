#include "compiler/size_codegen.hpp"

#include "core/text.hpp"

namespace spool {

using tape::Int;
using tape::Opcode;

SizeCodegen::SizeCodegen(tape::Function& function, const Values& inputs)
    : function_(function), inputs_(inputs) {}

Int SizeCodegen::operator()(const Size& size) {
  if (size.is_constant()) return {size.value()};
  std::optional<Int> sum;
  for (const Term& term : size.polynomial()->terms) {
    std::optional<Int> product;
    const auto multiply = [&](Int factor) {
      product = product ? compute(Opcode::kMul, *product, factor) : factor;
    };
    for (const auto& factor : term.factors) {
      if (!atoms_.contains(factor->hash)) atoms_.emplace(factor->hash, generate(*factor));
      multiply(atoms_[factor->hash]);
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
    for (std::uint32_t input = 0; input < inputs_.size(); ++input) {
      for (std::int64_t axis = 0; axis < std::ssize(inputs_[input].type().axes); ++axis) {
        if (inputs_[input].size(axis).symbol_name() != atom.name) continue;
        return emit(
            {.opcode = Opcode::kSize, .tensors = {{{.index = input}}}, .integers = {{axis}}});
      }
    }
    fail("no input has the free size {}", quote(atom.name));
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
  const auto [entry, is_new] = computed_.try_emplace({opcode, a, b});
  if (is_new) entry->second = emit({.opcode = opcode, .integers = {a, b}});
  return entry->second;
}

Int SizeCodegen::emit(tape::Instruction instruction) {
  instruction.integer_results = {function_.integer_registers};
  function_.code.push_back(std::move(instruction));
  return {function_.integer_registers++, true};
}

}  // namespace spool

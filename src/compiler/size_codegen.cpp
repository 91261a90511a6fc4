#include "compiler/size_codegen.hpp"

#include "core/atoms.hpp"
#include "core/text.hpp"

namespace spool {

using tape::Int;
using tape::Opcode;

template <class Table>
typename Table::mapped_type SizeCodegen::learn(Table& table, const typename Table::key_type& key,
                                               typename Table::mapped_type value) {
  const auto [entry, is_new] = table.insert({key, std::move(value)});
  if (is_new) ways_back_.emplace_back([&table, place = entry] { table.erase(place); });
  return entry->second;
}

void SizeCodegen::forget_since(std::size_t mark) {
  for (; ways_back_.size() > mark; ways_back_.pop_back()) ways_back_.back()();
}

void SizeCodegen::define(const std::string& symbol, std::function<Int()> write) {
  learn(symbols_, symbol, std::move(write));
}

Int SizeCodegen::operator()(const Size& size) { return generate(size, 0); }

Size SizeCodegen::abridged(const Size& size) {
  constexpr std::size_t kMostTerms = 16;
  if (size.is_constant() || size.polynomial()->terms.size() <= kMostTerms) return size;
  const std::string name = fmt::format("sum#{:x}", hash(size));
  define(name, [held = (*this)(size)] { return held; });
  return signed_symbol(name);
}

Int SizeCodegen::generate(const Size& size, std::size_t depth) {
  if (size.is_constant()) return {size.value()};
  constexpr std::size_t kDeepest = 64;  // The stack must not overflow.
  if (depth == kDeepest) {
    finish_atoms(
        size, [&](const Atom& atom) { return atoms_.contains(atom.hash); },
        [&](const Atom& atom) { learn(atoms_, atom.hash, generate(atom, depth)); });
  }
  std::optional<Int> sum;
  for (const Term& term : size.polynomial()->terms) {
    std::optional<Int> product;
    const auto multiply = [&](Int factor) {
      product = product ? compute(Opcode::kMul, *product, factor) : factor;
    };
    for (const auto& factor : term.factors) {
      const auto known = atoms_.find(factor->hash);
      multiply(known != atoms_.end() ? known->second
                                     : learn(atoms_, factor->hash, generate(*factor, depth)));
    }
    if (term.coefficient != 1 || !product) multiply({term.coefficient});
    sum = sum ? compute(Opcode::kAdd, *sum, *product) : *product;
  }
  return *sum;
}

std::vector<Int> SizeCodegen::operator()(const Sizes& sizes) {
  std::vector<Int> integers;
  integers.reserve(sizes.size());
  for (const Size& size : sizes) integers.push_back((*this)(size));
  return integers;
}

Int SizeCodegen::generate(const Atom& atom, std::size_t depth) {
  if (atom.kind == Atom::Kind::kSymbol) {
    if (!symbols_.contains(atom.name)) fail("no input has the free size {}", quote(atom.name));
    return symbols_.at(atom.name)();
  }
  static const std::map<Atom::Kind, Opcode> kOpcodes{{Atom::Kind::kDiv, Opcode::kDiv},
                                                     {Atom::Kind::kMin, Opcode::kMin},
                                                     {Atom::Kind::kMax, Opcode::kMax},
                                                     {Atom::Kind::kBroadcast, Opcode::kBroadcast}};
  std::vector<Int> operands;
  for (const Size& operand : atom.operands) operands.push_back(generate(operand, depth + 1));
  Int result = operands[0];
  for (const Int& next : std::span(operands).subspan(1))
    result = compute(kOpcodes.at(atom.kind), result, next);
  return result;
}

Int SizeCodegen::compute(Opcode opcode, Int a, Int b) {
  if (const auto known = computed_.find({opcode, a, b}); known != computed_.end())
    return known->second;
  return learn(computed_, {opcode, a, b}, emit({.opcode = opcode, .integers = {a, b}}));
}

Int SizeCodegen::emit(tape::Instruction instruction) {
  instruction.integer_results = {function_.integer_registers};
  function_.code.push_back(std::move(instruction));
  return {function_.integer_registers++, true};
}

}  // namespace spool

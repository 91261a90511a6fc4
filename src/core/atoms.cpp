#include "core/atoms.hpp"

namespace spool {

Substitution::Substitution(const std::map<std::string, Size>& values)
    : lookup_([&values](const std::string& name) {
        const auto found = values.find(name);
        return found != values.end() ? std::optional(found->second) : std::nullopt;
      }) {}

Size Substitution::operator()(const Size& size) {
  finish_atoms(
      size, [&](const Atom& atom) { return atoms_.contains(atom.hash); },
      [&](const Atom& atom) { atoms_.emplace(atom.hash, rebuilt(atom)); });
  return summed(size);
}

Size Substitution::rebuilt(const Atom& atom) const {
  using Kind = Atom::Kind;
  if (atom.kind == Kind::kSymbol) {
    if (std::optional<Size> value = lookup_(atom.name)) return *std::move(value);
    return atom.never_negative ? Size::symbol(atom.name) : signed_symbol(atom.name);
  }
  Size result = summed(atom.operands[0]);
  for (const Size& operand : std::span(atom.operands).subspan(1)) {
    const Size next = summed(operand);
    if (atom.kind == Kind::kDiv) result = result / next;
    if (atom.kind == Kind::kMin) result = min(result, next);
    if (atom.kind == Kind::kMax) result = max(result, next);
    if (atom.kind == Kind::kBroadcast) result = broadcast(result, next);
  }
  return result;
}

Size Substitution::summed(const Size& size) const {
  if (size.is_constant()) return size;
  Size sum = 0;
  for (const Term& term : size.polynomial()->terms) {
    Size value = term.coefficient;
    for (const auto& factor : term.factors) value = value * atoms_.at(factor->hash);
    sum = sum + value;
  }
  return sum;
}

Size substitute(const Size& size, const std::map<std::string, Size>& values) {
  return Substitution(values)(size);
}

void Symbols::add(const Size& size) {
  finish_atoms(
      size, [&](const Atom& atom) { return seen_.contains(atom.hash); },
      [&](const Atom& atom) {
        seen_.insert(atom.hash);
        if (atom.kind == Atom::Kind::kSymbol) names.insert(atom.name);
      });
}

}  // namespace spool

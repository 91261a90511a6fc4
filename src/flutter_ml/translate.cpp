#include "flutter_ml/translate.hpp"

#include "flutter_ml/call.hpp"

namespace spool::flutter_ml {

std::vector<Binding> bind(const Script& script,
                          const std::function<const Shape*(std::string_view)>& find) {
  constexpr std::string_view kGradient = "_grad";
  std::vector<Binding> bindings;
  bindings.reserve(script.names.size());
  for (const std::string_view name : script.names) {
    Binding& binding = bindings.emplace_back();
    const Shape* shape = find(name);
    if (shape != nullptr) {
      binding.kind = Binding::Kind::kTensor;
    } else if (name.empty()) {
      binding.kind = Binding::Kind::kLeftOut;
    } else if (name.ends_with(kGradient) && script.is_written_first[bindings.size() - 1]) {
      binding.kind = Binding::Kind::kDiscarded;
      shape = find(name.substr(0, name.size() - kGradient.size()));
    }
    if (shape != nullptr) binding.shape = *shape;
  }
  return bindings;
}

std::string structure_of(const Script& script, std::span<const Binding> bindings) {
  std::string bytes;
  const auto put = [&](auto number) {
    const auto word = static_cast<std::uint32_t>(number);  // No size on the wire is wider.
    bytes.append(reinterpret_cast<const char*>(&word), sizeof(word));
  };
  put(script.instructions.size());
  for (const Instruction& instruction : script.instructions) {
    put(instruction.opcode->number);
    put(instruction.operands.size());
    for (const Operand& operand : instruction.operands) put(operand.value);
  }
  for (const auto& [kind, shape] : bindings) {
    put(kind);
    put(shape ? shape->size() + 1 : 0);
    for (const std::int64_t size : shape.value_or(Shape())) put(size);
  }
  return bytes;
}

void Range::enforce(const Script& script, double number) const {
  if (number >= low && number < high) return;
  std::vector<std::string> rules;
  if (low > -ops::kInfinite) rules.push_back(fmt::format("at least {}", low));
  if (high < ops::kInfinite) rules.push_back(fmt::format("below {}", high));
  fail("{}: {} must be {}, not {:.9g}", script.instructions[instruction].where(), what,
       join(rules, std::identity(), " and "), number);
}

void enforce(std::span<const Bound> bounds, const Script& script) {
  for (const Bound& bound : bounds) {
    const Word word = script.number(bound.argument);
    const bool is_real = bound.argument.field->kind == Field::Kind::kF32;
    bound.range.enforce(script, is_real ? double{word.real()} : word.integer());
  }
}

Translation translate(const Script& script, std::span<const Binding> bindings, const Leaves& leaves,
                      std::size_t first, std::size_t count) {
  Call::Shared shared{script, bindings, leaves};
  for (std::size_t index = first; index < script.instructions.size() && index - first < count;
       ++index) {
    const std::string where = script.instructions[index].where();
    with_context(where, [&] {
      const SourceScope scope(where);
      Call(shared, index).translate();
    });
  }
  return std::move(shared.result);
}

}  // namespace spool::flutter_ml

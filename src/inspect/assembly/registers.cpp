#include "inspect/assembly/registers.hpp"

#include <algorithm>

#include "compiler/store.hpp"
#include "inspect/assembly/numbers.hpp"
#include "inspect/assembly/types.hpp"

namespace spool::assembly {
namespace {

using tape::Int;
using tape::Place;

/// The new index of each word. The first `fixed` keep theirs.
std::vector<std::uint32_t> renumbering(const std::vector<std::string>& words, char letter,
                                       std::size_t fixed) {
  std::vector<std::pair<std::uint64_t, std::size_t>> order;
  for (std::size_t old = 0; old < words.size(); ++old)
    order.emplace_back(old < fixed ? 0 : number_after(letter, words[old]).value_or(UINT64_MAX),
                       old);
  std::ranges::sort(order);
  std::vector<std::uint32_t> indices(words.size());
  for (std::uint32_t index = 0; index < order.size(); ++index) indices[order[index].second] = index;
  return indices;
}

template <class T>
std::vector<T> permuted(std::vector<T> items, const std::vector<std::uint32_t>& indices) {
  std::vector<T> result(items.size());
  for (std::size_t old = 0; old < items.size(); ++old) result[indices[old]] = std::move(items[old]);
  return result;
}

void renumber(tape::Instruction& instruction, const std::vector<std::uint32_t>& tensors,
              const std::vector<std::uint32_t>& integers) {
  const auto tensor = [&](Place& place) {
    if (place.space == Place::Space::kRegister) place.index = tensors[place.index];
  };
  const auto integer = [&](Int& each) {
    if (each.is_register) each.value = integers[static_cast<std::size_t>(each.value)];
  };
  for (auto& [place, view] : instruction.tensors) {
    tensor(place);
    if (!view) continue;
    integer(view->offset);
    std::ranges::for_each(view->sizes, integer);
    std::ranges::for_each(view->strides, integer);
  }
  std::ranges::for_each(instruction.integers, integer);
  std::ranges::for_each(instruction.tensor_results, tensor);
  for (std::uint32_t& index : instruction.integer_results) index = integers[index];
}

}  // namespace

void refuse_early_read(const Token& where, std::string_view word) {
  where.refuse("{} may be read before it is written", quote(word));
}

Registers::Registers(const WrittenTape& tape, const WrittenFunction& written,
                     tape::Function& function)
    : tape_(tape), function_(function) {
  for (std::size_t i = 0; i < written.inputs.size(); ++i) {
    const Token& word = written.inputs[i];
    const auto& [name, type] = function.signature.inputs[i];
    add_tensor(word, word.is(Kind::kWord) ? word.name() : fmt::format("t{}", i),
               {type.dtype, type.rank(), name});
  }
  for (const Declaration& declared : written.registers) {
    if (declared.type) {
      tensor_result(declared, &*declared.type);
    } else {
      integer_result(declared);
    }
  }
  // Code that no path reaches may read these above their first write.
  for (const Statement& statement : written.statements) {
    for (const Declaration& result : statement.results) {
      written_.insert(result.word.text);
      if (result.type) {
        tensor_result(result, &*result.type);
      } else if (number_after('i', result.word.text) && !knows(result.word)) {
        integer_result(result);
      }
    }
  }
}

std::optional<Registers::Meaning> Registers::find(std::string_view word) const {
  if (const std::optional<Meaning> local = locals_.find(word)) return local;
  if (const std::optional<Place> stored = tape_.stored.find(word)) return *stored;
  return std::nullopt;
}

bool Registers::knows(const Token& word) const { return find(word.text).has_value(); }

Registers::Meaning Registers::meaning(const Token& token) const {
  if (token.is(Kind::kNumber)) return Int{read_integer(token)};
  if (const std::optional<Meaning> found = find(token.text)) return *found;
  if (written_.contains(token.text)) refuse_early_read(token, token.text);
  if (token.is(kEndWord)) return Int{tape::kListEnd};
  refuse_unknown(token, "register, constant or global", locals_.all(tape_.stored.all()));
}

bool Registers::is_integer(const Token& token) const {
  return std::holds_alternative<Int>(meaning(token));
}

Int Registers::integer(const Token& token) const {
  const Meaning found = meaning(token);
  if (const Int* integer = std::get_if<Int>(&found)) return *integer;
  token.refuse("{} is a tensor, where an integer belongs", quote(token.text));
}

Place Registers::tensor(const Token& token) const {
  const Meaning found = meaning(token);
  if (const Place* place = std::get_if<Place>(&found)) return *place;
  token.refuse("{} is an integer, where a tensor belongs", quote(token.text));
}

void Registers::add_tensor(const Token& where, const std::string& word, tape::Register declared) {
  if (tape_.stored.find(word)) where.refuse("{} is already a constant or a global", quote(word));
  locals_.add(where, word,
              Place{Place::Space::kRegister, add_to(function_.registers, std::move(declared))});
  tensor_words_.push_back(word);
}

std::uint32_t Registers::integer_result(const Declaration& result) {
  const Token& word = result.word;
  if (result.name || result.type)
    word.refuse("{} gets an integer, which has no type and no name in quotes", quote(word.text));
  if (!knows(word)) locals_.add(word, Int{add_to(integer_words_, word.name()), true});
  return static_cast<std::uint32_t>(integer(word).value);
}

Place Registers::tensor_result(const Declaration& result, const tape::Register* type) {
  const Token& word = result.word;
  if (!knows(word)) {
    add_tensor(
        word, word.name(),
        {type->dtype, type->rank, number_after('t', word.text) ? "" : word.name(), type->is_list});
  }
  const Place place = tensor(word);
  if (!result.name && !result.type) return place;

  if (place.space != Place::Space::kRegister)
    word.refuse("{} is already a constant or a global", quote(word.text));
  tape::Register& declared = function_.registers[place.index];
  if (result.type && print_register_type(*result.type) != print_register_type(declared))
    word.refuse("{} is already {}", quote(word.text), print_register_type(declared));
  if (result.name) declared.name = *result.name;
  return place;
}

std::vector<std::string> Registers::finish() {
  const std::vector tensors = renumbering(tensor_words_, 't', function_.signature.inputs.size());
  const std::vector integers = renumbering(integer_words_, 'i', 0);
  for (tape::Instruction& instruction : function_.code) renumber(instruction, tensors, integers);
  function_.registers = permuted(std::move(function_.registers), tensors);
  function_.integer_registers = static_cast<std::uint32_t>(integers.size());

  std::vector<std::string> words = permuted(std::move(tensor_words_), tensors);
  for (std::string& word : permuted(std::move(integer_words_), integers))
    words.push_back(std::move(word));
  return words;
}

}  // namespace spool::assembly

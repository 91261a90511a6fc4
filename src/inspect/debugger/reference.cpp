#include "inspect/debugger/reference.hpp"

#include <algorithm>

#include "core/nearest.hpp"
#include "tape/place_name.hpp"
#include "vm/holders.hpp"

namespace spool::debugger {
namespace {

using tape::kSpaceLetters;
using tape::Place;

bool ends_name(std::string_view rest) {
  return rest.empty() || rest.find_first_of(" \t[)<>=!") == 0;
}

void check_exists(char letter, std::size_t index, std::size_t count, std::string_view owner) {
  if (index < count) return;
  if (count == 0) fail("{} has no {}{}, nor any of that kind", owner, letter, index);
  fail("{} has no {}{}; the last is {}{}", owner, letter, index, letter, count - 1);
}

/// The rank of whatever the tape has under this name, if all such agree.
std::optional<std::size_t> rank_of(const tape::Program& program, const std::string& name) {
  std::set<std::size_t> ranks;
  for (const tape::Function& function : program.functions) {
    for (const tape::Register& each : function.registers) {
      if (each.name == name && !each.is_list) ranks.insert(each.rank);
    }
    for (const auto* ports : {&function.signature.inputs, &function.signature.outputs}) {
      for (const tape::Port& port : *ports) {
        if (port.name == name) ranks.insert(port.type.rank());
      }
    }
  }
  for (const auto* table : {&program.globals, &program.constants}) {
    for (const tape::Stored& stored : *table) {
      if (stored.name == name) ranks.insert(stored.shape.size());
    }
  }
  return ranks.size() == 1 ? std::optional(*ranks.begin()) : std::nullopt;
}

/// Null unless the place is a list register.
const vm::List* list_at(const Scope& scope, const Place* place) {
  if (place == nullptr || !scope.now.program().declared(scope.function(), *place).is_list)
    return nullptr;
  return &scope.frame().lists[place->index];
}

}  // namespace

std::optional<Reference::Root> Reference::parse_register(std::string_view name) {
  if (name.starts_with('$')) name.remove_prefix(1);
  if (name == "result") return Result{};
  constexpr std::size_t kLongest = 10;  // So that the number fits.
  if (name.size() < 2 || name.size() > kLongest ||
      name.find_first_not_of("0123456789", 1) != std::string_view::npos)
    return std::nullopt;
  const auto index = static_cast<std::uint32_t>(*Scanner(name.substr(1)).integer());
  if (name[0] == 'i') return IntegerRegister{index};
  const std::size_t space = kSpaceLetters.find(name[0]);
  if (space == std::string_view::npos) return std::nullopt;
  return Place{static_cast<Place::Space>(space), index};
}

bool Reference::is_named(Scanner in, const Outline& outline) {
  return in.known_name(outline.tensor_names, ends_name).has_value();
}

Reference Reference::parse(Scanner& in, const Outline& outline) {
  const std::string_view start = in.rest();
  const std::string name = in.name(outline.tensor_names, ends_name, "a value");
  Reference reference;
  if (std::ranges::binary_search(outline.tensor_names, name)) {
    reference.root_ = name;
  } else if (std::optional<Root> root = parse_register(name)) {
    reference.root_ = std::move(*root);
  } else if (outline.has_every_value) {
    fail("there is no value {}; {}", quote(name), nearest_names(name, outline.tensor_names));
  } else {
    fail("{}", vm::why_not_held(outline.program, name, "value"));
  }
  while (std::optional<Subscript> subscript = Subscript::parse(in))
    reference.subscripts_.push_back(std::move(*subscript));
  reference.text_ = in.since(start);
  return reference;
}

Reference::Root Reference::resolve(const tape::Program& program, const vm::Site& site) const {
  const tape::Function& function = program.functions[site.function];
  const std::string owner = "function " + quote(function.signature.name);
  if (const auto* name = std::get_if<std::string>(&root_)) {
    for (std::uint32_t index = 0; index < function.registers.size(); ++index) {
      if (function.registers[index].is_list && function.registers[index].name == *name)
        return Place{Place::Space::kRegister, index};
    }
  } else if (const auto* integer = std::get_if<IntegerRegister>(&root_)) {
    check_exists('i', integer->index, function.integer_registers, owner);
  } else if (const auto* place = std::get_if<Place>(&root_)) {
    const std::array counts{function.registers.size(), program.constants.size(),
                            program.globals.size()};
    const auto space = static_cast<std::size_t>(place->space);
    check_exists(kSpaceLetters[space], place->index, counts[space],
                 place->space == Place::Space::kRegister ? owner : "the tape");
  } else {
    const tape::Instruction& instruction = function.code[site.offset];
    if (site.is_after && !instruction.tensor_results.empty()) return instruction.tensor_results[0];
    if (site.is_after && !instruction.integer_results.empty())
      return IntegerRegister{instruction.integer_results[0]};
    fail("there is no result {} instruction {} of {}", site.is_after ? "of" : "before", site.offset,
         owner);
  }
  return root_;
}

Reference::Root Reference::resolve(const Scope& scope) const {
  const vm::Moment& now = scope.now;
  return resolve(now.program(),
                 {scope.frame().function, now.offset(scope.out), scope.out == 0 && now.has_run()});
}

std::int64_t Reference::list_index() const {
  const auto index = subscripts_.empty() ? std::nullopt : subscripts_[0].lone_index();
  if (!index) fail("{} is of a list; pick one of its tensors first, as with [0]", quote(text_));
  return *index;
}

std::optional<std::size_t> Reference::rank_at(const tape::Program& program,
                                              const vm::Site& site) const {
  const Root root = resolve(program, site);
  std::span<const Subscript> subscripts = subscripts_;
  std::optional<std::size_t> rank = 0;
  if (const auto* name = std::get_if<std::string>(&root)) {
    rank = rank_of(program, *name);
  } else if (const auto* place = std::get_if<Place>(&root)) {
    const tape::Register declared = program.declared(program.functions[site.function], *place);
    rank = declared.rank;
    if (declared.is_list) {
      list_index();
      subscripts = subscripts.subspan(1);
    }
  }
  if (!rank) return std::nullopt;
  for (const Subscript& subscript : subscripts)
    rank = with_context(quote(text_), [&] { return subscript.rank_after(*rank); });
  return rank;
}

Tensor Reference::read(const Scope& scope) const {
  const Root root = resolve(scope);
  std::span<const Subscript> subscripts = subscripts_;
  std::optional<Tensor> tensor;
  if (const vm::List* list = list_at(scope, std::get_if<Place>(&root))) {
    const std::int64_t at = checked_index(list_index(), std::ssize(list->items()), "the list");
    tensor = scope.now.device().download(list->at(at));
    subscripts = subscripts.subspan(1);
  } else if (const auto* name = std::get_if<std::string>(&root)) {
    tensor = vm::find_tensor(scope.now, *name, scope.out);
  } else if (const auto* place = std::get_if<Place>(&root)) {
    tensor = scope.now.read(*place, scope.out);
  } else if (const auto integer = scope.integer(std::get<IntegerRegister>(root).index)) {
    tensor = Tensor::scalar(*integer);
  }
  if (!tensor) fail("{} has not been written yet", quote(text_));
  for (const Subscript& subscript : subscripts)
    tensor = with_context(quote(text_), [&] { return subscript(*tensor); });
  return *tensor;
}

std::optional<std::vector<Tensor>> Reference::read_list(const Scope& scope) const {
  const Root root = resolve(scope);
  const vm::List* list = list_at(scope, std::get_if<Place>(&root));
  if (list == nullptr || !subscripts_.empty()) return std::nullopt;
  std::vector<Tensor> tensors;
  for (const DeviceTensor& item : list->items())
    tensors.push_back(scope.now.device().download(item));
  return tensors;
}

}  // namespace spool::debugger

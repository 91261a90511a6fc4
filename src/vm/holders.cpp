#include "vm/holders.hpp"

#include <algorithm>

#include "core/forms.hpp"
#include "core/nearest.hpp"
#include "vm/names.hpp"

namespace spool::vm {
namespace {

using tape::Instruction;
using tape::Opcode;
using tape::Place;
using Space = Place::Space;

/// Adds the place, if `text` gives it a name.
void add(std::vector<Holder>& holders, std::string_view text, Place place,
         const tape::Register& declared) {
  if (text.empty()) return;
  const auto [name, form] = HeldName::parse(text);
  if (declared.is_list) return holders.push_back({name, {}, place, std::nullopt});
  holders.push_back({name, form, place, form::order(form, declared.rank)});
}

/// Those that give the value. What a place holds is also had by the place's whole name.
std::vector<Holder> giving(const std::vector<Holder>& holders, std::string_view name) {
  std::vector<Holder> found;
  std::ranges::copy_if(holders, std::back_inserter(found),
                       [&](const Holder& holder) { return holder.name == name && holder.order; });
  const HeldName asked = HeldName::parse(name);
  if (!found.empty() || asked.form.empty()) return found;
  for (const Holder& holder : holders) {
    if (holder.name == asked.name && holder.form == asked.form)
      found.push_back({holder.name, {}, holder.place, Ints()});
  }
  return found;
}

std::optional<Place> find_global(const tape::Program& program, std::string_view name) {
  const auto found = std::ranges::find(program.globals, name, &tape::Stored::name);
  if (found == program.globals.end()) return std::nullopt;
  return Place{Space::kGlobal, static_cast<std::uint32_t>(found - program.globals.begin())};
}

/// The view, if the instruction only copies that global through one that never varies.
std::optional<View> fixed_view(const tape::Program& program, const Instruction& copy,
                               Place global) {
  if (copy.opcode != Opcode::kLaunch) return std::nullopt;
  const Kernel& kernel = program.kernels[copy.target];
  bool is_fixed = kernel.primitive == &primitives::kCopy && !kernel.attributes.has("as") &&
                  copy.tensors[0].place == global && copy.tensors[0].view;
  for_each_integer(copy, [&](const tape::Int& each) { is_fixed = is_fixed && !each.is_register; });
  return is_fixed ? std::optional(Frame()[*copy.tensors[0].view]) : std::nullopt;
}

/// Training stores a weight transposed if it is only read so. The function that gives the weights
/// turns it back, and returns that under the global's own name.
std::optional<View> model_view(const tape::Program& program, Place global) {
  const std::string& name = program.globals[global.index].name;
  for (const tape::Function& function : program.functions) {
    const std::vector<tape::Port>& ports = function.signature.outputs;
    const auto port = std::ranges::find(ports, name, &tape::Port::name);
    if (port == ports.end() || function.code.back().opcode != Opcode::kReturn) continue;
    const Place result =
        function.code.back().tensors[static_cast<std::size_t>(port - ports.begin())].place;
    for (const Writers writers(function); const std::size_t offset : writers.of(result)) {
      if (auto view = fixed_view(program, function.code[offset], global)) return view;
    }
  }
  return std::nullopt;
}

/// Why a node's name, or that which exporters give to its result, is not a value here.
std::string why_not_of_node(const tape::Program& program, std::string_view name) {
  const std::string_view node = name.substr(0, name.rfind("_output_"));
  std::string why;
  for (const tape::Function& function : program.functions) {
    for (const Instruction& launch : function.code) {
      if (launch.opcode != Opcode::kLaunch) continue;
      const Kernel& kernel = program.kernels[launch.target];
      const std::vector<std::string> nodes = nodes_of(kernel);
      if (std::ranges::count(nodes, node) == 0) continue;
      const std::string result = program.declared(function, launch.tensor_results[0]).name;
      if (node != nodes.back()) {
        why = fmt::format("{} was optimised away: its node is fused into {}", quote(name),
                          describe(kernel.primitive->name, kernel.source));
      } else if (node != name || result.empty()) {
        why = fmt::format("{} was optimised away", quote(name));
      } else {
        why = fmt::format("{} is a node, and its launch writes {}", quote(name), quote(result));
      }
    }
  }
  return why;
}

}  // namespace

Tensor Holder::restored(const Tensor& held) const {
  if (form.empty()) return held;
  const View stored = View::dense(held.shape());
  View turned = stored;
  for (std::size_t axis = 0; axis < stored.rank(); ++axis) {
    const auto own = static_cast<std::size_t>(order.value()[axis]);
    turned.sizes[own] = stored.sizes[axis];
    turned.strides[own] = stored.strides[axis];
  }
  return made_dense(held, turned);
}

Writers::Writers(const tape::Function& function) : offsets_(function.registers.size()) {
  for (std::size_t offset = 0; offset < function.code.size(); ++offset) {
    for (const auto& [space, index] : function.code[offset].tensor_results) {
      if (space == Space::kRegister) offsets_[index].push_back(offset);
    }
  }
}

const std::vector<std::size_t>& Writers::of(Place place) const {
  static const std::vector<std::size_t> kNone;
  return place.space == Space::kRegister ? offsets_[place.index] : kNone;
}

std::vector<Holder> holders_in(const tape::Program& program, const tape::Function& function) {
  const auto& [name, inputs, outputs] = function.signature;
  std::vector<Holder> holders;
  for (std::uint32_t index = 0; index < function.registers.size(); ++index) {
    const Place place{Space::kRegister, index};
    const tape::Register& declared = function.registers[index];
    if (index < inputs.size()) holders.push_back({inputs[index].name, {}, place, Ints()});
    if (index >= inputs.size() || declared.name != inputs[index].name)
      add(holders, declared.name, place, declared);
  }
  const auto& code = function.code;
  if (std::ranges::count(code, Opcode::kReturn, &Instruction::opcode) != 1) return holders;
  const Instruction& finish = *std::ranges::find(code, Opcode::kReturn, &Instruction::opcode);
  const Writers writers(function);
  for (std::size_t port = 0; port < outputs.size(); ++port) {
    // A gradient has the name of its weight, and a state's next value may have that of its last.
    const std::string& own = outputs[port].name;
    if (find_global(program, own) || std::ranges::count(inputs, own, &tape::Port::name) > 0)
      continue;
    const Place place = finish.tensors[port].place;
    const bool is_input = place.space == Space::kRegister && place.index < inputs.size();
    const bool is_settled =
        place.space != Space::kGlobal && writers.of(place).size() <= (is_input ? 0U : 1U);
    if (is_settled &&
        (place.space == Space::kConstant || program.declared(function, place).name != own))
      holders.push_back({own, {}, place, Ints()});
  }
  return holders;
}

std::vector<Holder> constant_holders(const tape::Program& program) {
  std::vector<Holder> holders;
  for (std::uint32_t index = 0; index < program.constants.size(); ++index) {
    const tape::Stored& constant = program.constants[index];
    add(holders, constant.name, {Space::kConstant, index},
        {constant.dtype(), constant.shape.size()});
  }
  return holders;
}

std::vector<Holder> find_holders(const tape::Program& program, const tape::Function& function,
                                 std::string_view name) {
  return giving(holders_in(program, function), name);
}

bool is_stored(const tape::Program& program, std::string_view name) {
  return find_global(program, name) || !giving(constant_holders(program), name).empty();
}

std::optional<Tensor> read_stored(const Moment& now, std::string_view name) {
  const tape::Program& program = now.program();
  if (const std::optional<Place> global = find_global(program, name)) {
    const Tensor held = now.read(*global).value();
    const std::optional<View> view = model_view(program, *global);
    return view ? made_dense(held, bounded(*view, held.count())) : held;
  }
  const std::vector<Holder> constants = giving(constant_holders(program), name);
  if (constants.empty()) return std::nullopt;
  return constants[0].restored(now.read(constants[0].place).value());
}

std::string why_not_held(const tape::Program& program, std::string_view name,
                         std::string_view kind) {
  constexpr std::string_view kAdvice = "compile the model to keep it (--keep, or keep= in Python)";
  std::vector<Holder> all = constant_holders(program);
  for (const tape::Function& function : program.functions)
    std::ranges::copy(holders_in(program, function), std::back_inserter(all));
  if (const auto other = std::ranges::find(all, name, &Holder::name); other != all.end()) {
    if (other->form.empty()) return fmt::format("{} is a list, not a tensor", quote(name));
    return fmt::format("{} was optimised away, and the tape has only {}; {}", quote(name),
                       quote(HeldName{name, other->form}.text()), kAdvice);
  }
  if (const std::string why = why_not_of_node(program, name); !why.empty())
    return fmt::format("{}; for a value of the model, {}", why, kAdvice);
  return fmt::format("there is no {} {}; {}. If the model has it, it was optimised away: {}", kind,
                     quote(name), nearest_names(name, tensor_names(program)), kAdvice);
}

}  // namespace spool::vm

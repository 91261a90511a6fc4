#include "inspect/picture_types.hpp"

#include <algorithm>

#include "core/size.hpp"

namespace spool {
namespace {

using tape::Instruction;
using tape::Opcode;
using tape::Place;

/// Takes the size's terms and factors, at any depth, from `room`, and says whether they fit.
bool fits_in(const Size& size, int& room) {
  if (size.is_constant()) return true;
  for (const auto& term : size.polynomial()->terms) {
    if (--room < 0) return false;
    for (const auto& factor : term.factors) {
      const auto fits = [&](const Size& operand) { return fits_in(operand, room); };
      if (--room < 0 || !std::ranges::all_of(factor->operands, fits)) return false;
    }
  }
  return true;
}

/// Nobody could read a longer one, and each instruction may double the length of a size.
bool is_readable(const Size& size) {
  int room = 256;
  return fits_in(size, room);
}

/// One walk through the code, in the order in which it is written.
class Walk {
 public:
  Walk(const tape::Program& program, const tape::Function& function)
      : program_(program),
        function_(function),
        types_(function.registers.size()),
        integers_(function.integer_registers),
        writes_(function.registers.size()),
        integer_writes_(function.integer_registers) {
    for (std::size_t i = 0; i < function.signature.inputs.size(); ++i) {
      types_[i] =
          Type::with_sizes(function.registers[i].dtype, function.signature.inputs[i].type.sizes());
      ++writes_[i];
    }
    for (const Instruction& instruction : function.code) {
      for (const Place place : instruction.tensor_results) {
        if (place.space == Place::Space::kRegister) ++writes_[place.index];
      }
      for (const std::uint32_t index : instruction.integer_results) ++integer_writes_[index];
    }
  }

  /// Says whether a size has become unknown, so that what was worked out from it is in doubt.
  bool run() {
    has_widened_ = false;
    for (const Instruction& instruction : function_.code) {
      Types results;
      try {
        results = results_of(instruction);
        if (instruction.integer_results.size() == 1 &&
            integer_writes_[instruction.integer_results[0]] == 1) {
          const std::optional<Size> size = integer_result_of(instruction);
          integers_[instruction.integer_results[0]] =
              size && is_readable(*size) ? size : std::nullopt;
        }
      } catch (const Error&) {
        // A call would fail here, which is no reason not to draw the function.
      }
      for (std::size_t i = 0; i < instruction.tensor_results.size(); ++i) {
        const Place place = instruction.tensor_results[i];
        if (place.space == Place::Space::kRegister)
          write(place.index,
                i < results.size() && std::ranges::all_of(results[i].sizes(), is_readable)
                    ? results[i]
                    : unknown_type(place.index));
      }
    }
    return has_widened_;
  }

  Type shown(std::uint32_t index) const {
    Type type = types_[index].value_or(unknown_type(index));
    type.is_list = function_.registers[index].is_list;
    for (Axis& axis : type.axes) {
      if (is_unknown(axis.size)) axis.size = Size::symbol("?");
    }
    return type;
  }

 private:
  static bool is_unknown(const Size& size) {
    Symbols symbols;
    symbols.add(size);
    return std::ranges::any_of(symbols.names,
                               [](const auto& name) { return name.starts_with('?'); });
  }

  Type unknown_type(std::uint32_t index) const {
    Type type{function_.registers[index].dtype, {}};
    while (type.rank() < function_.registers[index].rank)
      type.axes.push_back({Size::symbol(fmt::format("?t{}.{}", index, type.rank()))});
    return type;
  }

  void write(std::uint32_t index, const Type& type) {
    std::optional<Type>& known = types_[index];
    if (!known || writes_[index] == 1) {
      known = type;
      return;
    }
    const Type unknown = unknown_type(index);
    for (std::size_t axis = 0; axis < type.rank(); ++axis) {
      Size& size = known->axes[axis].size;
      if (size == type.axes[axis].size || size == unknown.axes[axis].size) continue;
      size = unknown.axes[axis].size;
      has_widened_ = true;
    }
  }

  Size size_of(const tape::Int& integer) const {
    if (!integer.is_register) return integer.value;
    return integers_[static_cast<std::size_t>(integer.value)].value_or(
        signed_symbol(fmt::format("?i{}", integer.value)));
  }

  Sizes sizes_of(const std::vector<tape::Int>& integers) const {
    Sizes sizes;
    for (const tape::Int& integer : integers) sizes.push_back(size_of(integer));
    return sizes;
  }

  Type type_of(const tape::TensorOperand& operand) const {
    const auto& [place, view] = operand;
    if (view)
      return Type::with_sizes(program_.declared(function_, place).dtype, sizes_of(view->sizes));
    if (place.space == Place::Space::kRegister)
      return types_[place.index].value_or(unknown_type(place.index));
    const tape::Stored& stored =
        (place.space == Place::Space::kConstant ? program_.constants
                                                : program_.globals)[place.index];
    return Type::of(stored.dtype(), stored.shape);
  }

  /// None, if they are not known.
  Types results_of(const Instruction& instruction) const {
    Types inputs;
    for (const tape::TensorOperand& operand : instruction.tensors)
      inputs.push_back(type_of(operand));
    if (instruction.opcode == Opcode::kMove) return inputs;
    if (instruction.opcode != Opcode::kLaunch) return {};
    const Kernel& kernel = program_.kernels[instruction.target];
    const Sizes arguments = sizes_of(instruction.integers);
    return kernel.primitive->infer(
        {kernel.attributes, inputs, arguments, [](std::size_t) { return ""; }});
  }

  std::optional<Size> integer_result_of(const Instruction& instruction) const {
    const Sizes x = sizes_of(instruction.integers);
    switch (instruction.opcode) {
      case Opcode::kSize: return type_of(instruction.tensors[0]).size(x[0].value());
      case Opcode::kMove: return x[0];
      case Opcode::kAdd: return x[0] + x[1];
      case Opcode::kSub: return x[0] - x[1];
      case Opcode::kMul: return x[0] * x[1];
      case Opcode::kDiv: return x[0] / x[1];
      case Opcode::kMin: return min(x[0], x[1]);
      case Opcode::kMax: return max(x[0], x[1]);
      case Opcode::kBroadcast: return broadcast(x[0], x[1]);
      default: return std::nullopt;
    }
  }

  const tape::Program& program_;
  const tape::Function& function_;
  std::vector<std::optional<Type>> types_;
  std::vector<std::optional<Size>> integers_;
  std::vector<std::size_t> writes_;  ///< How many instructions write each register.
  std::vector<std::size_t> integer_writes_;
  bool has_widened_ = false;
};

}  // namespace

std::vector<Type> register_types(const tape::Program& program, const tape::Function& function) {
  Walk walk(program, function);
  while (walk.run()) {
  }
  std::vector<Type> types;
  while (types.size() < function.registers.size())
    types.push_back(walk.shown(static_cast<std::uint32_t>(types.size())));
  return types;
}

}  // namespace spool

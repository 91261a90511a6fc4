#include "tape/verify.hpp"

#include <algorithm>
#include <set>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "tape/definitions.hpp"

namespace spool::tape {
namespace {

template <class List>
void check_index(std::uint64_t index, const List& list, std::string_view what) {
  if (index >= list.size()) fail("there is no {} {}; there are {}", what, index, list.size());
}

template <class List, class Name>
void check_distinct(const List& list, std::string_view what, Name name_of) {
  std::set<std::string_view> seen;
  for (const auto& item : list) {
    const std::string& name = std::invoke(name_of, item);
    if (!seen.insert(name).second) fail("two {} are called {}", what, quote(name));
  }
}

void check_same_type(const Register& actual, const Register& expected) {
  const auto describe = [](const Register& held) {
    return fmt::format("{}{} of rank {}", held.is_list ? "a list of " : "", held.dtype, held.rank);
  };
  if (actual.dtype != expected.dtype || actual.rank != expected.rank ||
      actual.is_list != expected.is_list) {
    fail("it has {} where {} belongs", describe(actual), describe(expected));
  }
}

Register as_list(const Register& declared, bool is_list = true) {
  return {declared.dtype, declared.rank, {}, is_list};
}

void check_tensors(const std::vector<Register>& operands) {
  for (const Register& operand : operands) check_same_type(operand, as_list(operand, false));
}

/// Of an instruction whose first operand is a list.
void check_list_types(const Instruction& instruction, const std::vector<Register>& operands,
                      const std::vector<Register>& results) {
  const Register& list = operands[0];
  check_same_type(list, as_list(list));
  Register tensor = as_list(list, false);
  if (instruction.opcode == Opcode::kInsert) check_same_type(operands[1], tensor);
  if (instruction.opcode == Opcode::kJoin) {
    const Int& axis = instruction.integers[0];
    const Int& is_new = instruction.integers[1];
    if (is_new.value != 0) ++tensor.rank;
    if (axis.is_register || is_new.is_register ||
        static_cast<std::uint64_t>(axis.value) >= tensor.rank)
      fail("its integers must be numbers, and the axis below the rank, {}", tensor.rank);
  }
  const bool takes_out = instruction.opcode == Opcode::kAt || instruction.opcode == Opcode::kJoin;
  for (const Register& result : results) check_same_type(result, takes_out ? tensor : list);
}

void check_same_types(std::span<const Register> actual, std::span<const Register> expected,
                      std::string_view what) {
  if (actual.size() != expected.size()) {
    fail("it has {} {} where {} belong", actual.size(), what, expected.size());
  }
  for (std::size_t i = 0; i < actual.size(); ++i) check_same_type(actual[i], expected[i]);
}

std::vector<Register> declarations(const std::vector<Port>& ports) {
  std::vector<Register> all;
  for (const Port& port : ports) all.push_back({port.type.dtype, port.type.rank()});
  return all;
}

/// A different symbol for each number. The first ones are made once, as every launch needs them.
Size unknown_size(std::size_t number) {
  const auto make = [](std::size_t each) { return Size::symbol(fmt::format("n{}", each)); };
  static const Sizes& first = *[&] {
    auto* sizes = new Sizes(64);  // Never freed: a thread may load a tape as the process ends.
    for (std::size_t i = 0; i < sizes->size(); ++i) (*sizes)[i] = make(i);
    return sizes;
  }();
  return number < first.size() ? first[number] : make(number);
}

class FunctionVerifier {
 public:
  FunctionVerifier(const Program& program, const Function& function, Site& site)
      : program_(program), function_(function), site_(site) {}

  void run() const {
    site_ = {&function_};
    const std::vector<Register> inputs = declarations(function_.signature.inputs);
    const std::span<const Register> registers = function_.registers;
    check_same_types(registers.first(std::min(registers.size(), inputs.size())), inputs,
                     "registers for its inputs");

    std::size_t integer_writes = 0;
    for (std::size_t at = 0; at < function_.code.size(); ++at) {
      const Instruction& instruction = function_.code[at];
      site_.instruction = &instruction;
      with_context(
          [&] { return fmt::format("instruction {} ({})", at, layout(instruction.opcode).name); },
          [&] {
            check_ranges(instruction);
            check_types(instruction);
          });
      integer_writes += instruction.integer_results.size();
    }
    if (function_.integer_registers > integer_writes)
      fail("it has integer registers that it never writes");
    if (function_.code.empty() || layout(function_.code.back().opcode).falls_through) {
      fail("it runs off its end");
    }
    check_definitions(function_, site_);
  }

 private:
  void check_place(Place place) const {
    switch (place.space) {
      case Place::Space::kRegister:
        return check_index(place.index, function_.registers, "register");
      case Place::Space::kConstant: return check_index(place.index, program_.constants, "constant");
      case Place::Space::kGlobal: return check_index(place.index, program_.globals, "global");
    }
  }

  void check_integer_register(std::int64_t index) const {
    if (index < 0 || index >= function_.integer_registers) {
      fail("there is no integer register {}; there are {}", index, function_.integer_registers);
    }
  }

  void check_target(Target kind, std::uint32_t target) const {
    switch (kind) {
      case Target::kNone: return;
      case Target::kKernel: return check_index(target, program_.kernels, "kernel");
      case Target::kMessage: return check_index(target, program_.messages, "message");
      case Target::kInstruction: return check_index(target, function_.code, "instruction");
      case Target::kFunction: return check_index(target, program_.functions, "function");
      case Target::kImport: return check_index(target, program_.imports, "import");
    }
  }

  void check_ranges(const Instruction& instruction) const {
    check_target(layout(instruction.opcode).target, instruction.target);
    for (const TensorOperand& tensor : instruction.tensors) {
      check_place(tensor.place);
      if (tensor.view && instruction.opcode != Opcode::kLaunch) fail("only a launch takes views");
      if (tensor.view) check_limit(Limit::kRank, tensor.view->sizes.size(), "a view");
    }
    for (const Place& result : instruction.tensor_results) {
      check_place(result);
      if (result.space == Place::Space::kConstant) fail("it writes to a constant");
    }
    for_each_integer(instruction, [&](const Int& integer) {
      if (integer.is_register) check_integer_register(integer.value);
    });
    for (const std::uint32_t result : instruction.integer_results) check_integer_register(result);
  }

  /// Its name is only for a message, and a long one would be copied for each of many operands.
  Register declared(Place place) const {
    constexpr std::size_t kLongestName = 200;
    return program_.declared(function_, place, kLongestName);
  }

  void check_types(const Instruction& instruction) const {
    std::vector<Register> operands;
    operands.reserve(instruction.tensors.size());
    for (const TensorOperand& tensor : instruction.tensors) {
      operands.push_back(declared(tensor.place));
      if (tensor.view) operands.back().rank = tensor.view->sizes.size();
    }
    std::vector<Register> results;
    for (const Place& place : instruction.tensor_results) {
      results.push_back(declared(place));
    }
    const auto check_call = [&](const Signature& callee) {
      check_same_types(operands, declarations(callee.inputs), "arguments");
      check_same_types(results, declarations(callee.outputs), "results");
    };

    switch (instruction.opcode) {
      case Opcode::kLaunch:
        check_tensors(operands);
        return check_same_types(results,
                                launch_results(program_.kernels[instruction.target], operands,
                                               instruction.integers.size()),
                                "results");
      case Opcode::kMove:
        if (instruction.integers.size() != instruction.integer_results.size()) {
          fail("it moves {} integers to {} registers", instruction.integers.size(),
               instruction.integer_results.size());
        }
        return check_same_types(results, operands, "results");
      case Opcode::kSize:
        check_tensors(operands);
        if (instruction.integers[0].is_register ||
            static_cast<std::uint64_t>(instruction.integers[0].value) >= operands[0].rank) {
          fail("the axis must be a number below the rank, {}", operands[0].rank);
        }
        return;
      case Opcode::kRead:
        check_tensors(operands);
        if (is_float(operands[0].dtype)) fail("it reads {} as an integer", operands[0].dtype);
        return;
      case Opcode::kCall: return check_call(program_.functions[instruction.target].signature);
      case Opcode::kCallImport: return check_call(program_.imports[instruction.target]);
      case Opcode::kReturn:
        return check_same_types(operands, declarations(function_.signature.outputs), "results");
      case Opcode::kList:
        for (const Register& operand : operands)
          check_same_type(operand, as_list(results[0], false));
        return check_same_type(results[0], as_list(results[0]));
      case Opcode::kLength:
      case Opcode::kAt:
      case Opcode::kInsert:
      case Opcode::kErase:
      case Opcode::kJoin: return check_list_types(instruction, operands, results);
      default: return;
    }
  }

  const Program& program_;
  const Function& function_;
  Site& site_;
};

}  // namespace

std::vector<Register> launch_results(const Kernel& kernel, std::span<const Register> operands,
                                     std::size_t integers) {
  std::size_t symbols = 0;
  const auto unknown = [&] { return unknown_size(symbols++); };
  Types inputs;
  inputs.reserve(operands.size());
  for (const Register& operand : operands) {
    Type& type = inputs.emplace_back(Type{operand.dtype, {}});
    type.axes.reserve(operand.rank);
    while (type.rank() < operand.rank) type.axes.push_back({unknown()});
  }
  Sizes arguments(integers);
  std::ranges::generate(arguments, unknown);

  const Infer op{kernel.attributes, inputs, arguments,
                 [&](std::size_t input) { return operands[input].name; }};
  std::vector<Register> results;
  for (const Type& type : op.run(kernel.primitive->infer, kernel.primitive->name, kernel.source)) {
    results.push_back({type.dtype, type.rank()});
  }
  return results;
}

void verify(const Program& program) {
  Site site;
  verify(program, site);
}

void verify(const Program& program, Site& site) {
  check_distinct(program.globals, "globals", &Stored::name);
  check_distinct(program.imports, "imports", &Signature::name);
  check_distinct(
      program.functions, "functions",
      [](const Function& function) -> auto& { return function.signature.name; });
  for (const Kernel& kernel : program.kernels) {
    with_context([&] { return describe(kernel.primitive->name, kernel.source); },
                 [&] { check_attribute_names(kernel); });
  }
  for (const Function& function : program.functions) {
    with_context([&] { return "function " + quote(function.signature.name); },
                 [&] {
                   check_distinct(function.signature.inputs, "inputs", &Port::name);
                   FunctionVerifier(program, function, site).run();
                 });
  }
}

}  // namespace spool::tape

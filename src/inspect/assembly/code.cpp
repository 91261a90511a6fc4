#include "inspect/assembly/code.hpp"

#include <algorithm>

#include "compiler/store.hpp"
#include "core/limits.hpp"
#include "inspect/assembly/registers.hpp"
#include "tape/verify.hpp"

namespace spool::assembly {
namespace {

using tape::Instruction;
using tape::Layout;
using tape::Opcode;
using tape::Register;
using tape::Target;

std::string counted(std::size_t count, std::string_view what) {
  return fmt::format("{} {}{}", count, what, count == 1 ? "" : "s");
}

void check_count(const Statement& statement, std::string_view verb, std::size_t wanted,
                 std::string_view what, std::size_t actual) {
  if (wanted == Layout::kList || actual == wanted) return;
  statement.word.refuse("{} {} {}, not {}", statement.word.text, verb, counted(wanted, what),
                        actual);
}

std::vector<Register> types_of(const std::vector<tape::Port>& ports) {
  std::vector<Register> types;
  for (const tape::Port& port : ports) types.push_back({port.type.dtype, port.type.rank()});
  return types;
}

class CodeBuilder {
 public:
  CodeBuilder(WrittenTape& tape, std::size_t index)
      : tape_(tape),
        program_(tape.program),
        written_(tape.bodies[index]),
        function_(tape.program.functions[index]),
        registers_(tape, written_, function_) {}

  std::vector<std::string> build() && {
    if (written_.open_label) written_.open_label->refuse("no instruction follows the label");
    for (const Statement& statement : written_.statements)
      function_.code.push_back({statement.opcode, target(statement)});
    for (const std::size_t at : flow_order()) {
      add_operands(written_.statements[at], function_.code[at]);
      add_results(written_.statements[at], function_.code[at]);
    }
    return registers_.finish();
  }

 private:
  std::uint32_t target(const Statement& statement) {
    const std::optional<Token>& name = statement.target;
    switch (layout(statement.opcode).target) {
      case Target::kNone: return 0;
      case Target::kKernel: return name ? tape_.kernels.at(*name) : add_to(program_.kernels, {});
      case Target::kMessage:
        if (name && !name->is(Kind::kQuoted)) return tape_.messages.at(*name);
        return add_to(program_.messages, name ? name->name() : default_message(statement));
      case Target::kInstruction: return written_.labels.at(*name);
      case Target::kFunction: return tape_.functions.at(*name);
      case Target::kImport: return tape_.imports.at(*name);
    }
    __builtin_unreachable();
  }

  std::string default_message(const Statement& statement) const {
    constexpr std::size_t kLongestName = 200;  // Each such instruction has a copy.
    return fmt::format("{} in {}", statement.word.text,
                       quote(std::string_view(function_.signature.name).substr(0, kLongestName)));
  }

  /// Each instruction after all of some path to it, so that what it may read has its type by then.
  /// Those that no path reaches come last.
  std::vector<std::size_t> flow_order() const {
    const std::vector<Instruction>& code = function_.code;
    std::vector<std::size_t> order;
    std::vector<bool> is_seen(code.size());
    for (std::vector<std::size_t> pending{0}; !pending.empty();) {
      const std::size_t at = pending.back();
      pending.pop_back();
      if (at == code.size() || is_seen[at]) continue;
      is_seen[at] = true;
      order.push_back(at);
      const Layout& operands = layout(code[at].opcode);
      if (operands.target == Target::kInstruction) pending.push_back(code[at].target);
      if (operands.falls_through) pending.push_back(at + 1);
    }
    for (std::size_t at = 0; at < code.size(); ++at) {
      if (!is_seen[at]) order.push_back(at);
    }
    return order;
  }

  bool is_integer(const Operand& operand) const {
    return operand.view.empty() && registers_.is_integer(operand.token);
  }

  tape::TensorOperand tensor(const Operand& operand) const {
    tape::TensorOperand tensor{registers_.tensor(operand.token)};
    if (operand.view.empty()) return tensor;
    tape::ViewOperand view{registers_.integer(operand.view[0]), {}, {}};
    for (std::size_t i = 1; i < operand.view.size(); ++i) {
      (i <= operand.view.size() / 2 ? view.sizes : view.strides)
          .push_back(registers_.integer(operand.view[i]));
    }
    tensor.view = std::move(view);
    return tensor;
  }

  std::vector<Register> operand_types(const Instruction& instruction) const {
    std::vector<Register> types;
    for (const auto& [place, view] : instruction.tensors) {
      types.push_back(program_.declared(function_, place));
      if (view) types.back().rank = view->sizes.size();
    }
    return types;
  }

  void add_operands(const Statement& statement, Instruction& instruction) {
    const Layout& wanted = layout(statement.opcode);
    for (const Operand& operand : statement.operands) {
      if (is_integer(operand) ? wanted.integers != 0 : wanted.tensors == 0) {
        instruction.integers.push_back(registers_.integer(operand.token));
      } else {
        instruction.tensors.push_back(tensor(operand));
        if (!instruction.integers.empty() && statement.opcode != Opcode::kMove)
          operand.token.refuse("the tensors must come before the integers");
      }
    }
    check_count(statement, "takes", wanted.tensors, "tensor", instruction.tensors.size());
    check_count(statement, "takes", wanted.integers, "integer", instruction.integers.size());
    if (!statement.kernel) return;
    program_.kernels[instruction.target] = statement.word.blame([&] {
      return statement.kernel->build(operand_types(instruction), instruction.integers.size());
    });
  }

  /// What the instruction would give if it is sound. The verifier says whether it is.
  std::vector<Register> result_types(const Instruction& instruction) const {
    std::vector<Register> types = operand_types(instruction);
    switch (instruction.opcode) {
      case Opcode::kLaunch:
        return tape::launch_results(program_.kernels[instruction.target], types,
                                    instruction.integers.size());
      case Opcode::kCall: return types_of(program_.functions[instruction.target].signature.outputs);
      case Opcode::kCallImport: return types_of(program_.imports[instruction.target].outputs);
      case Opcode::kMove: return types;
      default: break;
    }
    if (types.empty()) fail("an empty list needs its type, such as `l: list of f32[_] = list`");
    Register& type = types[0];
    type.is_list = instruction.opcode != Opcode::kAt && instruction.opcode != Opcode::kJoin;
    if (instruction.opcode == Opcode::kJoin && instruction.integers[1].value != 0)
      check_limit(Limit::kRank, ++type.rank, "a tensor");
    return {type};
  }

  void add_results(const Statement& statement, Instruction& instruction) {
    const Layout& wanted = layout(statement.opcode);
    const std::vector<Declaration>& results = statement.results;
    // A move's results pair with its operands. Any other's are all tensors or all integers.
    const bool is_move = statement.opcode == Opcode::kMove;
    check_count(
        statement, "gives",
        is_move ? statement.operands.size() : wanted.tensor_results + wanted.integer_results,
        "result", results.size());
    std::vector<const Declaration*> tensors;
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (is_move ? is_integer(statement.operands[i]) : wanted.integer_results != 0) {
        instruction.integer_results.push_back(registers_.integer_result(results[i]));
      } else {
        tensors.push_back(&results[i]);
      }
    }

    std::vector<Register> types;
    const auto is_known = [&](const Declaration* result) { return registers_.knows(result->word); };
    if (!std::ranges::all_of(tensors, is_known)) {
      types = statement.word.blame([&] { return result_types(instruction); });
      check_count(statement, "gives", types.size(), "result", tensors.size());
    }
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      instruction.tensor_results.push_back(
          registers_.tensor_result(*tensors[i], types.empty() ? nullptr : &types[i]));
    }
  }

  const WrittenTape& tape_;
  tape::Program& program_;
  const WrittenFunction& written_;
  tape::Function& function_;
  Registers registers_;
};

}  // namespace

std::vector<std::string> build_code(WrittenTape& tape, std::size_t function) {
  return CodeBuilder(tape, function).build();
}

}  // namespace spool::assembly

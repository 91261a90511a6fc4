#include "support/programs.hpp"

#include <algorithm>
#include <stdexcept>

#include "tape/file.hpp"

namespace spool::testing {
namespace {

using namespace tape;
using Texts = std::vector<std::string>;

/// The pieces that are not blank. A separator between '<' and '>' does not count.
Texts split(std::string_view text, std::string_view separators) {
  Texts pieces(1);
  bool in_view = false;
  for (const char letter : text) {
    if (letter == '<' || letter == '>') in_view = letter == '<';
    if (!in_view && separators.find(letter) != std::string_view::npos) {
      pieces.emplace_back();
    } else if (letter != ' ' || !pieces.back().empty()) {
      pieces.back() += letter;
    }
  }
  std::erase(pieces, "");
  return pieces;
}

std::uint32_t index_in(const std::string& word) {
  return static_cast<std::uint32_t>(std::stoul(word.substr(1)));
}

Int parse_integer(const std::string& word) {
  return word[0] == 'i' ? Int{index_in(word), true} : Int{std::stoll(word)};
}

std::optional<Place> parse_place(const std::string& word) {
  const std::size_t space = std::string_view("tcg").find(word[0]);
  if (space == std::string_view::npos) return std::nullopt;
  return Place{static_cast<Place::Space>(space), index_in(word)};
}

std::optional<ViewOperand> parse_view(const std::string& word) {
  const std::size_t open = word.find('<');
  if (open == std::string::npos) return std::nullopt;
  const Texts numbers = split(word.substr(open + 1), " ,;>");
  ViewOperand view{parse_integer(numbers[0]), {}, {}};
  for (std::size_t i = 1; i < numbers.size(); ++i) {
    (i <= numbers.size() / 2 ? view.sizes : view.strides).push_back(parse_integer(numbers[i]));
  }
  return view;
}

Opcode parse_opcode(const std::string& word) {
  for (int number = 0; number <= static_cast<int>(Opcode::kJoin); ++number) {
    if (layout(static_cast<Opcode>(number)).name == word) return static_cast<Opcode>(number);
  }
  throw std::invalid_argument("there is no opcode " + word);
}

Instruction parse_instruction(const std::string& line) {
  const Texts words = split(line, " ,");
  Instruction instruction;
  auto word = words.begin();
  if (std::ranges::count(words, "=") > 0) {
    for (; *word != "="; ++word) {
      if (const std::optional<Place> place = parse_place(*word)) {
        instruction.tensor_results.push_back(*place);
      } else {
        instruction.integer_results.push_back(index_in(*word));
      }
    }
    ++word;
  }
  instruction.opcode = parse_opcode(*word);
  while (++word != words.end()) {
    if (word->starts_with('@')) {
      instruction.target = index_in(*word);
    } else if (const std::optional<Place> place = parse_place(*word)) {
      instruction.tensors.push_back({*place, parse_view(*word)});
    } else {
      instruction.integers.push_back(parse_integer(*word));
    }
  }
  return instruction;
}

std::vector<tape::Port> parse_ports(std::string_view text) {
  std::vector<tape::Port> ports;
  for (const std::string& port : split(text, ";")) {
    const Texts parts = split(port, ":");
    ports.push_back({parts.at(0), Type::parse(parts.at(1))});
  }
  return ports;
}

Kernel map_kernel(Expression body, std::int64_t rank, std::string source) {
  return {&primitives::kMap, {{"body", std::move(body)}, {"rank", rank}}, std::move(source)};
}

Kernel binary_kernel(ScalarOp op, DType dtype, std::int64_t rank, std::string source) {
  Expression body;
  body.add_leaf(ScalarOp::kInput, dtype, 0);
  body.add_leaf(ScalarOp::kInput, dtype, 1);
  body.results = {body.add({.op = op, .dtype = dtype, .operands = {0, 1}})};
  return map_kernel(std::move(body), rank, std::move(source));
}

Stored stored(std::string name, const std::array<float, 4>& values) {
  return Stored::of(std::move(name), view(values, {4}).clone());
}

}  // namespace

std::vector<Instruction> assemble(std::string_view text) {
  std::vector<Instruction> code;
  for (const std::string& line : split(text, "|\n")) code.push_back(parse_instruction(line));
  return code;
}

tape::Signature signature(std::string name, std::string_view inputs, std::string_view outputs) {
  return {std::move(name), parse_ports(inputs), parse_ports(outputs)};
}

Function function(tape::Signature signature, std::string_view locals, std::string_view code) {
  Function made{.signature = std::move(signature), .code = assemble(code)};
  for (const auto& [name, type] : made.signature.inputs) {
    made.registers.push_back({type.dtype, type.rank(), name});
  }
  for (const std::string& local : split(locals, ";")) {
    const bool is_list = local.starts_with("list ");
    const Type type = Type::parse(local.substr(is_list ? local.find(' ') : 0));
    made.registers.push_back({type.dtype, type.rank(), "", is_list});
  }
  for (const Instruction& instruction : made.code) {
    for (const std::uint32_t index : instruction.integer_results) {
      made.integer_registers = std::max(made.integer_registers, index + 1);
    }
  }
  return made;
}

Program program_of(std::vector<Function> functions) {
  const Expression argument{{{.op = ScalarOp::kArgument, .dtype = DType::kI64}}, {0}};
  return {
      .constants = {stored("ramp", {1, 2, 3, 4}), stored("ones", {1, 1, 1, 1}),
                    Stored::of("one", Tensor::scalar<std::int64_t>(1))},
      .globals = {stored("total", {10, 20, 30, 40}), stored("zeros", {0, 0, 0, 0})},
      .kernels = {binary_kernel(ScalarOp::kAdd, DType::kF32, 1, "plus"),
                  {&primitives::kCopy},
                  binary_kernel(ScalarOp::kSub, DType::kI64, 0, "minus"),
                  binary_kernel(ScalarOp::kMul, DType::kI64, 0, "times"),
                  map_kernel(argument, 0, "number"),
                  {&primitives::kGather, {{"axis", std::int64_t{0}}}, "pick"}},
      .messages = {"the sizes differ"},
      .functions = std::move(functions),
  };
}

Tape tape_of(const Program& program) { return Tape::from_bytes(serialize(program).bytes); }

}  // namespace spool::testing

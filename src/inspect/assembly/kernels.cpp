#include "inspect/assembly/kernels.hpp"

#include <algorithm>
#include <ranges>

#include "inspect/assembly/names.hpp"
#include "inspect/assembly/numbers.hpp"
#include "tape/verify.hpp"

namespace spool::assembly {
namespace {

struct AttributePrinter {
  std::string operator()(std::int64_t value) const { return std::to_string(value); }
  std::string operator()(const std::string& value) const { return print_quoted(value); }
  std::string operator()(const Ints& values) const { return "[" + join(values, *this) + "]"; }
  std::string operator()(const Expression& value) const {
    return print_expression(value, style, sources);
  }
  std::string operator()(double value) const {
    const auto scalar = Scalar::from_bits(std::bit_cast<std::int64_t>(value));
    const std::string text = print_scalar(scalar, DType::kF64);
    return natural_dtype({Kind::kNumber, text}) == DType::kI64 ? text + ".0" : text;
  }

  const KernelStyle& style;
  Sources& sources;
};

void check_known(const Primitive& primitive, const Token& name) {
  std::vector<std::string> known;
  for (const auto word : std::views::split(primitive.attributes, ' '))
    known.emplace_back(&*word.begin(), static_cast<std::size_t>(std::ranges::distance(word)));
  if (std::ranges::count(known, name.text) == 0)
    refuse_unknown(name, fmt::format("{} attribute", primitive.name), known);
}

/// Any but an expression.
Attribute::Data read_value(Scanner& scanner) {
  if (scanner.accept("[")) {
    Ints values;
    scanner.read_list("]", [&] { values.push_back(read_integer(scanner.take())); });
    return values;
  }
  if (!is_literal(scanner.peek())) return scanner.expect_name("a value").name();
  const Token number = scanner.take();
  const DType dtype = natural_dtype(number);
  if (is_float(dtype)) return read_scalar(number, DType::kF64).real();
  return read_scalar(number, dtype).integer();
}

/// The N of the last input xN that a term reads, or 0.
std::uint64_t last_input(const Term& term) {
  std::uint64_t last = number_after('x', term.head.text).value_or(0);
  for (const Term& operand : term.operands) last = std::max(last, last_input(operand));
  return last;
}

std::uint64_t last_input(const WrittenExpression& written) {
  std::uint64_t last = 0;
  for (const auto& [name, term] : written.definitions) last = std::max(last, last_input(term));
  for (const Term& term : written.results) last = std::max(last, last_input(term));
  return last;
}

std::vector<DType> dtypes_of(std::span<const tape::Register> operands) {
  std::vector<DType> dtypes;
  for (const tape::Register& operand : operands) dtypes.push_back(operand.dtype);
  return dtypes;
}

/// An epilogue reads the product, and then the operands that the product does not take. Only the
/// shape rule knows how many it takes, so that is asked: first about those that the epilogue
/// leaves.
std::vector<DType> epilogue_inputs(const Kernel& product, const WrittenExpression& epilogue,
                                   std::span<const tape::Register> operands, std::size_t integers) {
  const auto inputs_after = [&](std::size_t taken) {
    std::vector<DType> inputs = dtypes_of(operands.subspan(taken));
    inputs.insert(inputs.begin(),
                  tape::launch_results(product, operands.first(taken), integers).at(0).dtype);
    return inputs;
  };
  try {
    return inputs_after(operands.size() -
                        std::min<std::uint64_t>(last_input(epilogue), operands.size()));
  } catch (const Error&) {
    constexpr std::size_t kMostTaken = 8;
    for (std::size_t taken = 1; taken <= std::min(operands.size(), kMostTaken); ++taken) {
      try {
        return inputs_after(taken);
      } catch (const Error&) {  // The first refusal is the likeliest to be to the point.
      }
    }
    throw;
  }
}

}  // namespace

std::string print_settings(const Kernel& kernel, const KernelStyle& style) {
  Sources sources{kernel.source};
  std::string text;
  for (const auto& [name, data] : kernel.attributes.all()) {
    text += fmt::format(" {}={}", name, std::visit(AttributePrinter{style, sources}, data));
  }
  if (sources.size() == 1 && kernel.source.empty()) return text;
  return text + " " + style.paint(Colour::kFaint, "from " + join(sources, print_quoted));
}

Kernel WrittenKernel::build() const {
  Kernel built = kernel;
  for (const auto& [name, written] : expressions)
    built.attributes.set(name, build_expression(written, {}, sources));
  return built;
}

Kernel WrittenKernel::build(std::span<const tape::Register> operands, std::size_t integers) const {
  Kernel built = kernel;
  for (const auto& [name, written] : expressions) {
    const std::vector<DType> inputs = name == "epilogue"
                                          ? epilogue_inputs(kernel, written, operands, integers)
                                          : dtypes_of(operands);
    built.attributes.set(name, build_expression(written, inputs, sources));
  }
  return built;
}

WrittenKernel read_primitive(Scanner& scanner) {
  const Token word = scanner.expect(Kind::kWord, "a primitive");
  if (const Primitive* primitive = primitives::find(word.text)) return {{primitive}};
  std::vector<std::string> known;
  for (const Primitive* primitive : primitives::all()) known.emplace_back(primitive->name);
  refuse_unknown(word, "primitive", known);
}

bool begins_settings(const Scanner& scanner) {
  if (!scanner.peek().is(Kind::kWord)) return false;
  const Token second = scanner.second();
  return second.is("=") || (scanner.peek().is("from") && second.is(Kind::kQuoted));
}

void read_settings(Scanner& scanner, WrittenKernel& written) {
  Names<bool> given("attribute");
  while (begins_settings(scanner) && !scanner.peek().is("from")) {
    const Token name = scanner.take();
    scanner.take();
    check_known(*written.kernel.primitive, name);
    given.add(name, true);
    if (scanner.peek().is("{") && (name.is("body") || name.is("epilogue"))) {
      written.expressions.emplace_back(name.text, read_expression(scanner));
    } else {
      written.kernel.attributes.set(name.name(), read_value(scanner));
    }
  }
  if (!scanner.accept("from")) return;
  written.sources.clear();
  do {
    written.sources.push_back(scanner.expect(Kind::kQuoted, "a node's name in quotes").name());
  } while (scanner.accept(","));
  written.kernel.source = written.sources[0];
}

}  // namespace spool::assembly

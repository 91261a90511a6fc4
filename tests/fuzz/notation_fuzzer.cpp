// The small notations. The first letter says which the rest is.
#include <spool/ops.hpp>

#include <algorithm>
#include <cmath>
#include <set>

#include "compiler/evaluate.hpp"
#include "core/forms.hpp"
#include "core/nearest.hpp"
#include "core/text.hpp"
#include "fuzz/fuzzing.hpp"

namespace spool::testing {
namespace {

void try_type(std::string_view text) {
  const Type type = Type::parse(text);
  const std::string printed = to_string(type);
  // A name that is not fit to print comes out with escapes, which are not read.
  if (printable(text) == text) {
    Type again;
    try {
      again = Type::parse(printed);
    } catch (const Error&) {
      require(false, "a type is printed in a way that cannot be read");
    }
    require(again == type, "a type changes when it is printed and read");
  }
  input("x", type);
}

/// On ones, with 2 elements on each axis: all the products together count the choices of positions.
void try_einsum(std::string_view text) {
  std::string equation(text);
  std::erase(equation, ' ');
  std::set<char> labels;
  std::vector<Sizes> shapes(1);
  const std::string terms = equation.substr(0, equation.find("->"));
  for (std::size_t at = 0; at < terms.size(); ++at) {
    if (terms[at] == ',') {
      shapes.emplace_back();
      continue;
    }
    labels.insert(terms[at]);
    shapes.back().emplace_back(2);
    if (terms.compare(at, 3, "...") == 0) at += 2;  // It stands for one axis.
  }
  Values operands;
  for (const Sizes& shape : shapes) operands.push_back(ones(shape, DType::kF64));

  const Tensor total = evaluate_once({sum(einsum(std::string(text), operands))})[0];
  require(total.values<double>()[0] == std::ldexp(1, static_cast<int>(labels.size())),
          "einsum leaves out a product, or takes one twice");
}

void try_held_name(std::string_view text) {
  const HeldName parsed = HeldName::parse(text);
  for (const HeldName& held : {parsed, HeldName{text}}) {
    const std::string printed = held.text();
    const HeldName again = HeldName::parse(printed);
    require(again.name == held.name && again.form == held.form,
            "a name changes when it is printed and read");
  }
  for (std::size_t rank = 0; rank <= kMaxRank; ++rank) {
    const auto order = form::order(parsed.form, rank);
    require(!order || form::order(form::transposed(*order), rank) == order,
            "an order of axes changes when it is printed and read");
    form::combined(parsed.form, parsed.form, rank);
  }
}

/// A pattern, a line break and a name.
void try_pattern(std::string_view text) {
  const std::string_view pattern = text.substr(0, text.find('\n'));
  const std::string_view name = text.substr(std::min(pattern.size() + 1, text.size()));
  require(matches(pattern, pattern), "a pattern does not match itself");
  require(!matches(pattern, name) || distance(pattern, name) == 0, "a match is not the nearest");
}

}  // namespace

void fuzz(std::span<const std::byte> bytes) {
  constexpr std::size_t kLongest = 1024;
  if (bytes.empty()) return;
  const std::string_view text = text_of(bytes).substr(1, kLongest);
  switch (text_of(bytes)[0]) {
    case 'e': return try_einsum(text);
    case 'n': return try_held_name(text);
    case 'p': return try_pattern(text);
    default: return try_type(text);
  }
}

}  // namespace spool::testing

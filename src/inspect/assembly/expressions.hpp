// Scalar expressions in the text form, both ways: "{s1 = neg(x0); mul(s1, s1)@2}".
//
// A text gives the steps as trees. They are stored in the order in which a walk from the results
// finishes with them, except that one called sN comes Nth if it can. So the printer can say any
// order.
#pragma once

#include <vector>

#include "core/colour.hpp"
#include "core/expression.hpp"
#include "inspect/assembly/scanner.hpp"

namespace spool::assembly {

/// The nodes that a kernel came from: its own, and then those of its steps. "@2" after a step means
/// the second, and "@0" none. An operator without a mark is from the first, and a leaf from none.
using Sources = std::vector<std::string>;

struct KernelStyle {
  Paint paint;
  /// Gives the order of the steps, which changes no result but takes more names.
  bool is_exact = false;
  /// Gives the types of the inputs, since there is no launch whose operands do.
  bool stands_alone = false;
};

/// Adds to `sources`, which has the kernel's own. Refuses a malformed expression, which a verified
/// tape can have only where nothing runs it.
std::string print_expression(const Expression& expression, const KernelStyle& style,
                             Sources& sources);

/// A step as written: "add(x0, 1:f32)@2".
struct Term {
  Token head;
  bool is_call = false;
  std::vector<Term> operands{};
  std::optional<DType> dtype{};
  std::optional<Token> source{};
};

struct WrittenExpression {
  std::vector<std::pair<Token, Term>> definitions;
  std::vector<Term> results;
};

WrittenExpression read_expression(Scanner& scanner);

/// Works out the types, given those of the inputs as far as they are known.
Expression build_expression(const WrittenExpression& written, std::span<const DType> inputs,
                            const Sources& sources);

/// The operands of a step that must have one type, from which a bare number among them gets its
/// own: all but the condition of a `select`.
inline std::size_t first_peer(ScalarOp op) { return op == ScalarOp::kSelect ? 1 : 0; }

}  // namespace spool::assembly

#include <algorithm>

#include "inspect/assembly/expressions.hpp"
#include "inspect/assembly/names.hpp"
#include "inspect/assembly/numbers.hpp"
#include "inspect/assembly/types.hpp"

namespace spool::assembly {
namespace {

[[noreturn]] void refuse_length(const Token& where) {
  where.refuse("an expression may have at most {} steps", kMaxSteps);
}

Term read_term(Scanner& scanner, std::size_t depth) {
  // The number in `index(0)` is no step.
  if (depth > kMaxSteps + (scanner.peek().is(Kind::kNumber) ? 1 : 0)) refuse_length(scanner.peek());
  Term term{is_literal(scanner.peek()) ? scanner.take()
                                       : scanner.expect(Kind::kWord, "an expression")};
  term.is_call = scanner.accept("(");
  if (term.is_call)
    scanner.read_list(")", [&] { term.operands.push_back(read_term(scanner, depth + 1)); });
  if (scanner.accept(":")) term.dtype = read_dtype(scanner);
  if (scanner.accept("@")) term.source = scanner.expect(Kind::kNumber, "the number of a source");
  return term;
}

ScalarOp find_operator(const Token& word) {
  std::vector<std::string> known;
  for (const ScalarOpInfo& each : scalar_ops()) {
    using enum ScalarOp;
    if (each.op == kInput || each.op == kConstant || each.op == kCast) continue;
    if (word.is(each.name)) return each.op;
    known.emplace_back(each.name);
  }
  for (const DTypeInfo& each : kDTypes) known.emplace_back(each.name);
  refuse_unknown(word, "scalar operator", known);
}

/// Makes the steps in the order of the text, and then puts them in the order of the tape.
class StepBuilder {
 public:
  StepBuilder(std::span<const DType> inputs, const Sources& sources) : sources_(sources) {
    for (std::size_t which = 0; which < inputs.size(); ++which) inputs_[which] = inputs[which];
  }

  Expression build(const WrittenExpression& written) && {
    std::vector<std::uint16_t> defined;
    for (const auto& [name, term] : written.definitions) {
      if (is_literal(name) || number_after('x', name.text)) name.refuse_for("a name for the step");
      defined.push_back(add(term, std::nullopt, true));
      names_.add(name, defined.back());
      if (const auto number = number_after('s', name.text)) wishes_[*number] = defined.back();
    }
    for (const Term& term : written.results) built_.results.push_back(add(term));

    places_.resize(drafts_.size());
    for (std::uint16_t& result : built_.results) result = place(result);
    for (const std::uint16_t draft : defined) place(draft);
    return std::move(built_);
  }

 private:
  /// `beside` is the type of a number that has none written.
  std::uint16_t add(const Term& term, std::optional<DType> beside = {}, bool is_named = false) {
    const Token& head = term.head;
    if (!term.is_call && !is_literal(head) && !number_after('x', head.text)) {
      if (term.dtype || term.source) head.refuse("a step's type and source go with its definition");
      return names_.at(head);
    }
    Step step = term.is_call ? call(term) : is_literal(head) ? constant(term, beside) : input(term);
    if (term.dtype && *term.dtype != step.dtype)
      head.refuse("it gives {}, not {}", step.dtype, *term.dtype);
    step.source = source(term, step);

    const bool is_shared = step.used().empty() && !is_named;
    for (const std::uint16_t leaf : leaves_) {
      if (is_shared && drafts_[leaf] == step && drafts_[leaf].source == step.source) return leaf;
    }
    if (drafts_.size() == kMaxSteps) refuse_length(head);
    const auto draft = static_cast<std::uint16_t>(drafts_.size());
    if (is_shared) leaves_.push_back(draft);
    drafts_.push_back(std::move(step));
    return draft;
  }

  static Step constant(const Term& term, std::optional<DType> beside) {
    const DType natural = natural_dtype(term.head);
    const DType dtype =
        term.dtype.value_or(natural == DType::kBool ? natural : beside.value_or(natural));
    const Step step{.dtype = dtype, .immediate = read_scalar(term.head, dtype)};
    term.head.blame([&] { Expression{{step}, {0}}.check({}, 0, 0); });
    return step;
  }

  Step input(const Term& term) {
    const std::uint64_t which = *number_after('x', term.head.text);
    if (term.dtype) inputs_.emplace(which, *term.dtype);
    if (!inputs_.contains(which)) {
      term.head.refuse("there is no operand for {0}; outside a launch, give its type: {0}:f32",
                       term.head.text);
    }
    return {.op = ScalarOp::kInput,
            .dtype = inputs_.at(which),
            .immediate = Scalar::from_bits(static_cast<std::int64_t>(which))};
  }

  Step call(const Term& term) {
    const std::optional<DType> cast = find_dtype(term.head.text);
    Step step{.op = cast ? ScalarOp::kCast : find_operator(term.head)};
    const std::size_t count = std::max<std::size_t>(info(step.op).arity, 1);
    if (term.operands.size() != count)
      term.head.refuse("{} takes {} operands, not {}", term.head.text, count, term.operands.size());
    if (step.used().empty()) {
      step.dtype = DType::kI64;
      step.immediate = Scalar::from_bits(read_size(term.operands[0].head));
      return step;
    }

    const auto is_bare = [](const Term& each) {
      return is_literal(each.head) && !each.is_call && !each.dtype;
    };
    std::optional<DType> peers;
    std::array<DType, 3> dtypes{};
    for (const bool bare : {false, true}) {  // The others say the type of a bare number.
      for (std::size_t i = 0; i < count; ++i) {
        if (is_bare(term.operands[i]) != bare) continue;
        const bool is_peer = i >= first_peer(step.op);
        step.operands[i] = add(term.operands[i], is_peer ? peers : DType::kBool);
        dtypes[i] = drafts_[step.operands[i]].dtype;
        if (is_peer && !peers) peers = dtypes[i];
      }
    }
    step.dtype = cast ? *cast : term.head.blame([&] {
      return with_context(term.head.text, [&] {
        return result_dtype(step.op, {dtypes.data(), count});
      });
    });
    return step;
  }

  std::string source(const Term& term, const Step& step) const {
    if (!term.source) return step.used().empty() ? "" : sources_[0];
    const auto number = static_cast<std::size_t>(read_size(*term.source));
    if (number > sources_.size())
      term.source->refuse("there is no source {}; 'from' lists {}", number, sources_.size());
    return number == 0 ? "" : sources_[number - 1];
  }

  /// Places a step after all that it reads, and after any that wish for the places before it.
  std::uint16_t place(std::uint16_t draft) {
    if (places_[draft]) return *places_[draft];
    for (const std::uint16_t operand : drafts_[draft].used()) place(operand);
    while (!places_[draft]) {
      const auto wish = wishes_.find(built_.steps.size());
      append(wish != wishes_.end() && is_ready(wish->second) ? wish->second : draft);
    }
    return *places_[draft];
  }

  bool is_ready(std::uint16_t draft) const {
    const auto is_placed = [&](std::uint16_t each) { return places_[each].has_value(); };
    return !is_placed(draft) && std::ranges::all_of(drafts_[draft].used(), is_placed);
  }

  void append(std::uint16_t draft) {
    places_[draft] = static_cast<std::uint16_t>(built_.steps.size());
    Step& step = built_.steps.emplace_back(drafts_[draft]);
    for (std::size_t i = 0; i < step.used().size(); ++i)
      step.operands[i] = *places_[step.operands[i]];
  }

  const Sources& sources_;
  std::map<std::uint64_t, DType> inputs_;
  std::vector<Step> drafts_;
  std::vector<std::uint16_t> leaves_;  ///< The drafts that an equal leaf shares.
  Names<std::uint16_t> names_{"step"};
  std::map<std::uint64_t, std::uint16_t> wishes_;  ///< From N to the draft called sN.
  std::vector<std::optional<std::uint16_t>> places_;
  Expression built_;
};

}  // namespace

WrittenExpression read_expression(Scanner& scanner) {
  const Token start = scanner.expect("{");
  WrittenExpression written;
  while (scanner.peek().is(Kind::kWord) && scanner.second().is("=")) {
    const Token name = scanner.take();
    scanner.take();
    written.definitions.emplace_back(name, read_term(scanner, 1));
    scanner.expect(";");
  }
  scanner.read_list("}", [&] { written.results.push_back(read_term(scanner, 1)); });
  if (written.results.empty() || written.results.size() > kMaxSteps)
    start.refuse("an expression must have 1 to {} results", kMaxSteps);
  return written;
}

Expression build_expression(const WrittenExpression& written, std::span<const DType> inputs,
                            const Sources& sources) {
  return StepBuilder(inputs, sources).build(written);
}

}  // namespace spool::assembly

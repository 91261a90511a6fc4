#pragma once

#include <spool/ops.hpp>

#include "core/text.hpp"
#include "flutter_ml/translate.hpp"
#include "ops/elementwise.hpp"
#include "ops/views.hpp"

namespace spool::flutter_ml {

/// One instruction, as its opcode's row sees it. Operands go by their labels, and each way to read
/// one refuses a tensor that does not fit. Reads see the tensors as they were before the
/// instruction, so operands may alias.
class Call {
 public:
  /// What the instructions of a script share.
  struct Shared {
    const Script& script;
    std::span<const Binding> bindings;
    const Leaves& leaves;
    std::map<std::size_t, Value> tensors{};  ///< By place, each as it is by now, in any shape.
    Translation result{};
  };

  /// An operand, or one item of a list.
  struct Label {
    // NOLINTNEXTLINE(google-explicit-constructor)
    Label(const char* label, std::size_t number = 0) : text(label), item(number) {}

    std::string_view text;
    std::size_t item;
  };

  Call(Shared& shared, std::size_t index)
      : shared_(shared), index_(index), instruction_(shared.script.instructions[index]) {}

  /// Runs the opcode's row, and then makes its writes.
  void translate();

  std::size_t length(std::string_view list) const;
  /// False if it is left out.
  bool has(Label label) const;
  const Shape& shape(Label label) const;
  std::int64_t count(Label label) const { return element_count(shape(label)); }
  /// The shape, which must be of this rank or a lower one, with sizes of 1 in front.
  Shape shape(Label label, std::size_t rank) const;
  /// "x 't_gpu_3' [2, 4]".
  std::string mention(Label label) const;

  /// The elements in this shape, which must have as many.
  Value as(Label label, const Shape& shape);
  Value flat(Label label) { return as(label, {count(label)}); }
  /// As a matrix. A vector is one row.
  Value rows(Label label) { return as(label, shape(label, 2)); }
  /// For elementwise work: flat, and as long as all others that are read this way.
  Value operator()(Label label);

  bool flag(Label label) const { return number(label).bits != 0; }
  double real(Label label) const { return number(label).real(); }
  std::int64_t integer(Label label, std::int64_t least = INT32_MIN,
                       std::int64_t most = INT32_MAX) const;
  /// f32[] or i64[].
  Value argument(Label label) const;
  /// One that must be at least `low` and below `high` whenever the script runs.
  Value argument(Label label, double low, double high);
  /// One that picks among `size` things.
  Value index_argument(Label label, std::int64_t size);

  /// Refuses the script, when it runs, unless each element is below `size`, and also at least 0
  /// where `may_be_negative` is false. Gives what to index with: i64, and 0 for a negative one.
  Value indices(const Value& elements, std::int64_t size, std::string what,
                bool may_be_negative = false);

  // The value may be of any shape that has as many elements.
  void set(Label label, const Value& value) { write(label, value, false); }
  void add(Label label, const Value& value) { write(label, value, true); }

  void warn(Fault fault, std::string_view message);

 private:
  struct Write {
    std::size_t place;
    Value value;
    bool adds;
  };

  const Operand& operand(Label label) const;
  Word number(Label label) const { return shared_.script.number(operand(label)); }
  Binding::Kind kind(const Operand& tensor) const { return shared_.bindings[tensor.value].kind; }
  [[noreturn]] void refuse_unknown(const Operand& tensor) const;
  const Value& tensor(std::size_t place);
  void write(Label label, const Value& value, bool adds);

  Shared& shared_;
  std::size_t index_;
  const Instruction& instruction_;
  std::optional<Label> first_elementwise_;
  std::vector<Write> writes_;
};

}  // namespace spool::flutter_ml

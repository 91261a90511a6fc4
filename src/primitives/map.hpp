// The three places where a scalar expression runs: `map`, the prologue of `reduce`, and the
// epilogue of a product.
#pragma once

#include "primitives/primitive.hpp"

namespace spool::primitives {

/// How `reduce`, `cumulate` and `scatter` combine elements.
enum class Fold : std::uint8_t { kSum, kProduct, kMax, kMin };

/// The attribute "fold".
Fold fold_of(const Attributes& attributes);
ScalarOp scalar_op(Fold fold);
/// The result for no elements.
Scalar identity(Fold fold, DType dtype);

/// The sizes over which `map` or `reduce` runs its expression: its first "rank" arguments.
Shape domain_of(const Attributes& attributes, std::span<const std::int64_t> arguments);

/// The arguments that the expression of a `map` or `reduce` reads: those after the sizes.
std::span<const std::int64_t> body_arguments(const Kernel& kernel,
                                             std::span<const std::int64_t> arguments);

/// The result types of an operation that computes `product` from its first `operands` inputs. If it
/// has an "epilogue", that reads the product as input 0, and then the operation's other inputs,
/// which broadcast to the product.
Types infer_epilogue(const Infer& op, const Type& product, std::size_t operands);

/// Runs an expression at one position after another.
class Evaluator {
 public:
  /// The inputs broadcast to `domain`. They are numbered from `first_input` on; any before that
  /// reads the value given to `run`.
  Evaluator(const Expression& expression, std::span<const TensorRef> inputs, const Shape& domain,
            std::span<const std::int64_t> arguments, std::size_t first_input = 0);

  void run(const Shape& position, Scalar given = {});
  Scalar result(std::size_t number) const { return values_[expression_.results[number]]; }

 private:
  const Expression& expression_;
  std::vector<TensorRef> inputs_;
  std::span<const std::int64_t> arguments_;
  std::size_t first_input_;
  std::vector<Scalar> values_;
};

/// Stores `product(position)`, through the epilogue if there is one, at every position.
void store_product(const Launch& launch, std::size_t operands,
                   const std::function<Scalar(const Shape&)>& product);

}  // namespace spool::primitives

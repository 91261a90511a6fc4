// Maps and reductions as steps of a larger launch, written as arithmetic.
#pragma once

#include "devices/gpu/codegen/folding.hpp"
#include "devices/gpu/codegen/reduce.hpp"

namespace spool::gpu {

/// A step of a formula.
struct Term {
  Expression* body;
  std::uint16_t step;

  DType dtype() const { return body->steps[step].dtype; }
};

/// Of any operator but a leaf or a cast.
template <class... Terms>
Term term_of(ScalarOp op, Term first, Terms... rest) {
  const DType dtype = result_dtype(op, std::array{first.dtype(), rest.dtype()...});
  return {first.body, first.body->add({op, dtype, {first.step, rest.step...}})};
}

inline Term cast(Term x, DType dtype) {
  return x.dtype() == dtype ? x : Term{x.body, x.body->add({ScalarOp::kCast, dtype, {x.step}})};
}

inline Term operator+(Term a, Term b) { return term_of(ScalarOp::kAdd, a, b); }
inline Term operator-(Term a, Term b) { return term_of(ScalarOp::kSub, a, b); }
inline Term operator*(Term a, Term b) { return term_of(ScalarOp::kMul, a, b); }
inline Term operator/(Term a, Term b) { return term_of(ScalarOp::kDiv, a, b); }

/// One pass over a domain, which computes in the accumulator of `dtype`. It ends with `store` or
/// `fold`.
class Formula {
 public:
  Formula(Planning& p, const Shape& domain, DType dtype)
      : p_(p), domain_(domain), real_(accumulator(dtype)) {}

  /// The array broadcasts to the domain.
  Term read(const Array& array) {
    inputs_.push_back(array);
    return cast(leaf(ScalarOp::kInput, array.dtype, inputs_.size() - 1), real_);
  }
  Term real(double value) {
    return {&body_, body_.add({.dtype = real_, .immediate = Scalar::of(real_, value)})};
  }
  /// An i64 that is not printed into the source.
  Term integer(std::int64_t value) {
    arguments_.push_back(value);
    return leaf(ScalarOp::kArgument, DType::kI64, arguments_.size() - 1);
  }
  Term index(std::size_t axis) { return leaf(ScalarOp::kIndex, DType::kI64, axis); }

  void store(std::initializer_list<Term> terms, const std::vector<Array>& results) {
    for (const Term& term : terms)
      body_.results.push_back(cast(term, results[body_.results.size()].dtype).step);
    p_.add(mapping(body_, inputs_, results, arguments_));
  }
  /// Over the axes where `kept` is 1, into these results, or else into new scratch memory.
  std::vector<Array> fold(primitives::Fold how, std::initializer_list<Term> terms,
                          const Shape& kept, std::vector<Array> results = {}) {
    for (const Term& term : terms) body_.results.push_back(term.step);
    while (results.size() < terms.size()) results.push_back(p_.scratch(real_, kept));
    if (element_count(kept) > 0)
      reduce(p_, {how, body_, inputs_, domain_, kept, arguments_}, results);
    return results;
  }

 private:
  Term leaf(ScalarOp op, DType dtype, std::size_t which) {
    return {&body_, body_.add_leaf(op, dtype, which)};
  }

  Planning& p_;
  Shape domain_;
  DType real_;
  Expression body_;
  std::vector<Array> inputs_;
  Ints arguments_;
};

}  // namespace spool::gpu

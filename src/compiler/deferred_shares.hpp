#pragma once

#include "compiler/loop_parts.hpp"

namespace spool {

/// The gradient of what a loop captures is a sum over its steps. This holds the shares that are
/// better summed afterward, from stacks of what the steps computed: small products become one long
/// one, and the rows of a table that is swept are just their stack.
class DeferredShares {
 public:
  explicit DeferredShares(const Node& loop) : loop_(loop) {}

  /// `total` is `seed` plus one step's shares for an input of the loop. Gives it without those that
  /// can wait.
  Value take_from(const Value& total, const Value& seed, std::size_t input);

  /// The values of a step whose stacks are needed, each once.
  const Values& stacked() const { return stacked_; }

  /// Given those stacks, with the steps in order along a new first axis, adds what was taken to the
  /// gradients of the loop's inputs. A gradient may be none so far.
  void add_to(Values& gradients, const Values& stacks) const;

 private:
  struct Product {
    Value of_step;
    std::size_t left, right;  ///< Among `stacked_`.
  };
  struct Linear {
    std::size_t input;
    Value share;  ///< A linear function of products.
  };
  struct Row {
    std::size_t input;
    std::size_t stack;
    bool is_backward;
  };

  /// Whether the share is a linear function of products of matrices, which are added to `found`.
  bool find_products(const Value& share, Values& found, int depth) const;
  bool defer_products(const Value& share, std::size_t input);
  bool defer_row(const Node& scatter, std::size_t input);
  std::size_t stack(Value value);

  LoopParts loop_;
  Values stacked_;
  std::vector<Product> products_;
  std::vector<Linear> linear_;
  std::vector<Row> rows_;
};

}  // namespace spool

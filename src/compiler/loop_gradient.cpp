#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/deferred_shares.hpp"
#include "compiler/reversal.hpp"
#include "graph/trace.hpp"
#include "ops/control.hpp"
#include "ops/indexing.hpp"
#include "ops/lists.hpp"

namespace spool {
namespace {

using Indices = std::vector<std::size_t>;

/// A list that gets a value of each step.
struct Keeping {
  Value initial, before, after;
};

Keeping in_rows(const Value& value) {
  const ops::Rows rows(value, value.type());
  return {rows.initial, rows.before, rows.after};
}

Keeping in_list(const Value& value) {
  const Value none =
      ops::empty_list(Type::with_sizes(value.dtype(), Sizes(value.rank(), ops::ragged())));
  const Value before = parameter("", none.type());
  return {none, before, ops::append(before, value)};
}

/// What one step saved.
Value of_step(const Value& all, const Value& step, const Type& type) {
  if (!all.type().is_list) return take(all, step, 0);
  return make_typed(ops::kItem, {all}, {Trace::measure(step)}, {type})[0];
}

/// The inputs of a loop and of its body are what it carries, the counter, the lists that collect,
/// and what it captures. All but the last are also its results.
class LoopGradient {
 public:
  explicit LoopGradient(const Backward& b)
      : b_(b),
        counter_(static_cast<std::size_t>(b.node.attributes.integer("counter"))),
        body_(with_carried_sizes()),
        deferred_(b.node) {
    for (std::size_t i = counter_ + 1; i < b.gradients.size(); ++i) {
      if (!b.gradients[i]) continue;
      if (b.gradients[i].type().is_list)
        fail("what it carries grows, so it has no second gradient");
      rows_.push_back(i);
    }
    find_followed();
  }

  Values shares() {
    const Reversal reversal(body_, counter_, [&] { return differentiate(); });
    const Values longer = extend(reversal);
    const Size count =
        max(b_.node.is(ops::kWhile) ? Trace::measure(longer[counter_]) : b_.node.arguments[0], 0);
    Values stacks(longer.begin() + std::ssize(b_.node.types), longer.end());
    for (std::size_t i = 0; i < stacks.size(); ++i) {
      if (is_stacked(reversal.saved[i])) stacks[i] = ops::collect(stacks[i], count);
    }

    // The gradients are followed by a table for each value whose stack is wanted and was not saved.
    Values initial;
    for (const std::size_t i : followed_) {
      const bool has_one = i < counter_ && b_.gradients[i];
      initial.push_back(has_one ? with_sizes_of(b_.gradients[i], at_end(i))
                                : zero_gradient(at_end(i)));
    }
    Values wanted;
    Indices tabled;
    for (const Value& value : deferred_.stacked()) {
      const std::optional<std::size_t> saved = reversal.saved_as(followed_.size() + wanted.size());
      if (!saved) {
        Sizes sizes = value.sizes();
        sizes.insert(sizes.begin(), count);
        initial.push_back(zeros(sizes, value.dtype()));
        tabled.push_back(wanted.size());
      }
      wanted.push_back(saved ? stacks[*saved] : Value());
    }

    const Values last =
        ops::iterate(count, initial, [&](const Value& iteration, const Values& carried) {
          const Value step = to_value(count - 1) - iteration;
          const Values results = step_back(reversal, step, carried, stacks);
          Values next(results.begin(), results.begin() + std::ssize(followed_));
          for (const std::size_t i : tabled)
            next.push_back(ops::put(carried[next.size()], step, results[followed_.size() + i], 0));
          return next;
        });
    Values all(b_.node.inputs.size());
    for (std::size_t i = 0; i < followed_.size(); ++i)
      all[followed_[i]] = with_sizes_of(last[i], b_.input(followed_[i]));
    for (std::size_t i = 0; i < tabled.size(); ++i) wanted[tabled[i]] = last[followed_.size() + i];
    deferred_.add_to(all, wanted);
    return all;
  }

 private:
  /// Writes what `differentiate` gave, for one step.
  Values step_back(const Reversal& reversal, const Value& step, const Values& carried,
                   const Values& stacks) const {
    Reversal::Arguments arguments;
    for (std::size_t i = 0; i < body_.inputs.size(); ++i) arguments[body_.inputs[i]] = b_.input(i);
    arguments[body_.inputs[counter_]] = step;
    for (std::size_t i = 0; i < followed_.size(); ++i)
      arguments[seeds_.at(followed_[i])] = carried[i];
    for (const std::size_t i : rows_) arguments[seeds_.at(i)] = take(b_.gradients[i], step, 0);
    Values kept;
    for (const Value& stack : stacks)
      kept.push_back(of_step(stack, step, reversal.saved[kept.size()].type()));
    return reversal(std::move(arguments), kept);
  }

  /// The body, which lists the sizes that change between iterations. So a step back that mentions
  /// one has the carried value that settles it.
  Graph with_carried_sizes() const {
    Graph body = b_.node.bodies[0];
    for (std::size_t i = 0; i < counter_; ++i) {
      const Value& x = body.inputs[i];
      for (std::int64_t axis = 0; !x.type().is_list && axis < std::ssize(x.type().axes); ++axis) {
        if (x.size(axis) != b_.node.types[i].size(axis))
          body.sizes.insert(body.sizes.begin(), {x.size(axis).symbol_name().value(), x});
      }
    }
    return body;
  }

  /// Whether the values of all the steps fit in one tensor. Otherwise they stay a list.
  bool is_stacked(const Value& saved) const { return can_leave(saved, body_); }

  /// An input as the loop leaves it.
  Value at_end(std::size_t i) const { return i < counter_ ? b_.node.result(i) : b_.input(i); }

  /// What the body gives for a result: the next value, or a list's next row.
  const Value& given(std::size_t result) const {
    const Value& value = body_.outputs[result].value;
    return result > counter_ ? value.node().inputs[1] : value;
  }

  Values given(const Indices& results) const {
    Values all;
    for (const std::size_t i : results) all.push_back(given(i));
    return all;
  }

  Values inputs(const Indices& numbers) const {
    Values all;
    for (const std::size_t i : numbers) all.push_back(body_.inputs[i]);
    return all;
  }

  /// Adds to `found` each carried value for which a test of those found so far holds, until no more
  /// do.
  template <class MakeTest>
  void close_over_steps(Indices& found, MakeTest make_test) const {
    for (std::size_t before = SIZE_MAX; std::exchange(before, found.size()) != found.size();) {
      const auto holds = make_test();
      for (std::size_t i = 0; i < counter_; ++i) {
        if (std::ranges::count(found, i) == 0 && holds(i)) found.push_back(i);
      }
    }
  }

  /// The inputs that both vary and matter, in any iteration.
  void find_followed() {
    Indices carried(counter_);
    std::iota(carried.begin(), carried.end(), 0);
    for (std::size_t i = 0; i < b_.wanted.size(); ++i) {
      if (b_.wanted[i]) followed_.push_back(i);
    }
    close_over_steps(followed_, [&] {
      return [&, back = Backpropagation(given(carried), inputs(followed_))](std::size_t i) {
        return back.varies(given(i));
      };
    });

    Indices matter = rows_;
    std::ranges::copy_if(carried, std::back_inserter(matter),
                         [&](std::size_t i) { return static_cast<bool>(b_.gradients[i]); });
    const auto reaches = [&](std::size_t i) {
      if (!may_hold_reals(body_.inputs[i].dtype())) return false;
      const Values ys = given(matter);
      const Backpropagation back(ys, {body_.inputs[i]});
      return std::ranges::any_of(ys, [&](const Value& y) { return back.varies(y); });
    };
    close_over_steps(matter, [&] { return reaches; });
    std::erase_if(followed_, [&](std::size_t i) {
      return i < counter_ && std::ranges::count(matter, i) == 0;
    });
  }

  /// One step back: the next gradients, and then the values that the deferred shares need. The
  /// gradient of what is captured is a running sum, which is not followed if all of it is deferred.
  Values differentiate() {
    Indices results = rows_;
    std::ranges::copy_if(followed_, std::back_inserter(results),
                         [&](std::size_t i) { return i < counter_; });
    Backpropagation back(given(results), inputs(followed_), true);
    for (const std::size_t i : followed_) {
      seeds_[i] = parameter("", gradient_type(at_end(i)));
      if (i > counter_) back.add(body_.inputs[i], seeds_[i]);
    }
    for (const std::size_t i : rows_) {
      Type row = b_.gradients[i].type();
      row.axes.erase(row.axes.begin());
      seeds_[i] = parameter("", row);
    }
    for (const std::size_t i : results) {
      if (back.varies(given(i))) back.add(given(i), with_sizes_of(seeds_[i], given(i)));
    }
    back.run();
    Values gradients;
    for (const std::size_t i : std::exchange(followed_, {})) {
      Value gradient = back.gradient(body_.inputs[i]);
      if (i > counter_) {
        const Value whole = std::exchange(gradient, deferred_.take_from(gradient, seeds_[i], i));
        if (gradient == seeds_[i] && gradient != whole) continue;
      }
      followed_.push_back(i);
      gradients.push_back(gradient);
    }
    std::ranges::copy(deferred_.stacked(), std::back_inserter(gradients));
    return gradients;
  }

  /// The results of a loop that also collects what is saved.
  Values extend(const Reversal& reversal) const {
    const Node& node = b_.node;
    Graph body = reversal.forward;
    Values operands = node.inputs;
    Types types = node.types;
    for (const Value& value : reversal.saved) {
      const Keeping keeping = is_stacked(value) ? in_rows(value) : in_list(value);
      operands.insert(operands.begin() + std::ssize(types), keeping.initial);
      body.inputs.insert(body.inputs.begin() + std::ssize(types), keeping.before);
      body.outputs.push_back({"", keeping.after});
      types.push_back(keeping.before.type());
    }
    Values longer = make_typed(*node.op, operands, node.arguments, types,
                               {without_unneeded_sizes(body)}, node.attributes);
    Trace::extend(node, longer[0].node());
    return longer;
  }

  const Backward& b_;
  std::size_t counter_;
  Graph body_;
  DeferredShares deferred_;
  Indices rows_;                        ///< The lists that have a gradient.
  Indices followed_;                    ///< The inputs whose gradients the backward loop carries.
  std::map<std::size_t, Value> seeds_;  ///< For each of both, what a step is given.
};

}  // namespace

Values grad_of_loop(const Backward& b) { return LoopGradient(b).shares(); }

}  // namespace spool

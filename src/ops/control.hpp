// Branches and loops. Each takes functions that build its bodies, which may read any value around
// them, and may be called more than once. A size that differs between branches, or from one
// iteration to the next, becomes a new symbol. All need a `Trace`.
#pragma once

#include <functional>

#include "ops/axes.hpp"

namespace spool::ops {

/// The argument is the condition. The inputs are what the first body reads, then the second.
extern const Op kIf;
/// The argument is the most iterations. The inputs are the first values of what is carried, then
/// what else the body reads. `kWhile` also stops once the first of those, a bool, is false.
/// The attribute "counter" says which carried value is the iteration's number. Those after it are
/// lists, which collect a row in each iteration.
extern const Op kRepeat, kWhile;
/// Calls the import of the attribute "name". It has one result more than that, which nothing reads.
extern const Op kHostCall;

/// The i64[] global that counts the calls of a tape that draw random numbers.
inline constexpr const char* kRandomCalls = "random.calls";
/// An i64[] that differs, in its low half too, at each use, in each iteration of the loops around
/// it, and in each call. It needs no trace.
Value next_random_counter();
/// The function, which assigns `kRandomCalls` its next value if, and only if, it needs this one.
[[nodiscard]] Graph counting_random_calls(Graph function);
/// Where a seed starts that count: far from where any other does.
std::int64_t first_random_call(std::uint64_t seed);
/// The process's own count, for the calls that belong to no session. Each gets the next.
std::int64_t next_random_call();
void seed_random_calls(std::uint64_t seed);

/// The refusal of branches that give one result different ranks.
class RanksDiffer : public Error {
 public:
  using Error::Error;
};

/// The results of `then` unless the condition is zero. Only the branch that is taken runs.
Values branch(const Size& condition, const std::function<Values()>& then,
              const std::function<Values()>& otherwise);

/// Given the iteration's number as i64[] and the carried values, gives their next values and then
/// any others, which are collected.
using LoopBody = std::function<Values(const Value& iteration, const Values& carried)>;

/// Runs the body `count` times. Gives the last carried values, and then each collected one with the
/// iterations as a new first axis. To read step i of a tensor, `take` it by `iteration`.
Values iterate(const Size& count, const Values& initial, const LoopBody& body);
/// As `iterate`, for only as long as the first carried value, a bool[], is true.
Values iterate_while(const Size& most, const Values& initial, const LoopBody& body);

/// The list in which a loop collects a value, of type `row`, from each iteration.
struct Rows {
  Rows(const Value& value, const Type& row);

  Value initial;  ///< It has a tensor of no rows, which is the result if no iteration runs.
  Value before;   ///< An input of the body.
  Value after;
};

/// x, which a loop carries, with the sizes that it had at first. That it has them is checked.
Value with_first_sizes(Value x, const Sizes& sizes, const std::string& why);

/// The branch or loop with those constants of its bodies that are `chosen`, at any depth, as
/// further inputs. Gives its results: the same, if there are none.
Values lift(const Node& node, const std::function<bool(const Value&)>& chosen);

}  // namespace spool::ops

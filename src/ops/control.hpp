// Branches and loops. Each takes functions that build its bodies, which may read any value around
// them, and may be called more than once. A size that differs between branches, or from one
// iteration to the next, becomes a new symbol. All need a `Trace`.
#pragma once

#include <spool/ops.hpp>

#include <functional>

#include "graph/node.hpp"

namespace spool::ops {

/// The argument is the condition. The inputs are what the first body reads, then the second.
extern const Op kIf;
/// The argument is the most iterations. The inputs are the first values of what is carried, then
/// what else the body reads. `kWhile` also stops once the first of those, a bool, is false.
extern const Op kRepeat, kWhile;

/// The refusal of branches that give one result different ranks.
class RanksDiffer : public Error {
 public:
  using Error::Error;
};

/// The results of `then` unless the condition is zero. Only the branch that is taken runs.
Values cond(const Size& condition, const std::function<Values()>& then,
            const std::function<Values()>& otherwise);

/// Given the iteration's number as i64[] and the carried values, gives their next values and then
/// any others, which are collected.
using LoopBody = std::function<Values(const Value& iteration, const Values& carried)>;

/// Runs the body `count` times. Gives the last carried values, and then each collected one with the
/// iterations as a new first axis. To read step i of a tensor, `gather` it by `iteration`.
Values repeat(const Size& count, const Values& initial, const LoopBody& body);
/// As `repeat`, for only as long as the first carried value, a bool[], is true.
Values repeat_while(const Size& most, const Values& initial, const LoopBody& body);

}  // namespace spool::ops

// Functions as graphs: tracing, branches, loops and calls to the host.
#pragma once

#include <spool/arguments.hpp>

#include <functional>

namespace spool {

/// The graph from `inputs`, made by `input`, to what `body` gives. Branches, loops and sizes that
/// depend on data can be written only inside one.
SPOOL_API Graph trace(const Values& inputs,
                      const std::function<std::vector<NamedValue>(const Values&)>& body);

/// For a body that takes each input as a parameter, and gives one value, which is called "output":
/// `trace([](Value x, Value y) { return x + y; }, input("x", "f32[n]"), input("y", "f32[n]"))`.
template <std::same_as<Value>... Inputs, std::invocable<const Inputs&...> Body>
Graph trace(const Body& body, const Inputs&... inputs) {
  return trace(Values{inputs...}, [&](const Values&) {
    return std::vector<NamedValue>{{"output", body(inputs...)}};
  });
}

// The bodies below may read any value around them, and may be called more than once while they are
// traced. Results that must agree are matched by the names of their axes, in any order. A size that
// differs between branches or iterations is settled at run time.

/// The results of `then` if the predicate, a tensor of one element, is not zero. Only the branch
/// that is taken runs.
SPOOL_API Values cond(const Value& predicate, const std::function<Values()>& then,
                      const std::function<Values()>& otherwise);

inline Value cond(const Value& predicate, const std::function<Value()>& then,
                  const std::function<Value()>& otherwise) {
  return cond(
      predicate, [&] { return Values{then()}; }, [&] { return Values{otherwise()}; })[0];
}

/// Replaces the carried values by what `body` makes of them, for as long as `condition` holds.
SPOOL_API Values while_loop(const std::function<Value(const Values&)>& condition,
                            const std::function<Values(const Values&)>& body,
                            const Values& initial);

template <class Condition, class Body, std::same_as<Value> Carried>
Value while_loop(const Condition& condition, const Body& body, const Carried& initial) {
  return while_loop([&](const Values& carried) { return condition(carried[0]); },
                    [&](const Values& carried) { return Values{body(carried[0])}; },
                    Values{initial})[0];
}

struct Scanned {
  Values carried;
  Values collected;
};

struct ScanOptions {
  /// Of each sequence. What is collected gains it as a first axis, with its name.
  AxisRef axis = 0;
  /// The number of steps, where there is no sequence to tell it.
  std::optional<Size> length{};
  bool reverse = false;
};

/// Steps through sequences. `body` takes the carried values, which must keep their sizes, and one
/// slice of each sequence. What is collected is in the order of the sequences, in reverse too.
SPOOL_API Scanned
scan(const std::function<Scanned(const Values& carried, const Values& slices)>& body,
     const Values& initial, const Values& sequences, const ScanOptions& options = {});

/// Calls the tape's import of this name, which the host binds. It runs even if nothing reads its
/// results, and in the order in which such calls were written. A free size of a result that is
/// not one of the graph's is whatever the host makes it. No gradient passes through the call.
SPOOL_API Values host_call(const std::string& name, const std::vector<Type>& results,
                           const Values& arguments);

}  // namespace spool

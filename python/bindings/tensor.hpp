// spool.Tensor, and how operations get their results. Everything here needs the GIL.
#pragma once

#include <spool/arguments.hpp>

#include <functional>

#include "bindings.hpp"
#include "graph/node.hpp"

namespace spool::python {

/// What a spool.Tensor holds: elements that never change, or a value of the graph that is being
/// traced.
class Held {
 public:
  explicit Held(Value value) : value_(std::move(value)) {}
  /// `names` may be empty, for none at all.
  Held(Tensor elements, Names names) : elements_(std::move(elements)), names_(std::move(names)) {}

  /// Null for a traced value.
  const Tensor* known() const { return elements_ ? &*elements_ : nullptr; }
  /// Of known elements.
  const Names& names() const { return names_; }
  /// For known elements, a constant. It is always the same one.
  const Value& value() const;
  /// Computes a traced value that depends on no input, and refuses any other, or one whose gradient
  /// would be lost: `wanted_for` says what the elements were needed for, and what to write instead.
  Tensor elements(std::string_view wanted_for) const;
  /// For assignment to items. Refuses a tensor from outside the innermost trace: a body is traced
  /// whether or not it will run, and perhaps twice.
  void become(const Held& other);

  /// Whether indexing made it. NumPy would then pass an assignment on to the whole.
  bool is_part = false;

 private:
  std::optional<Tensor> elements_;
  Names names_;
  mutable Value value_;
  std::uint64_t serial_ = Node::next_serial();
};

/// A free size that stands for a bool.
struct Truth : Size {};

/// The base of the stand-in for a Python float in ../spool/_numbers.py.
struct Deferred {};

/// Where this thread runs what is not traced, as `spool.on_device` has set it.
const SessionOptions& current_device();

/// Calls `write`, and gives its results as they are inside a trace, and computed outside one.
std::vector<Held> run_or_trace(const std::function<Values()>& write);

// In trace.cpp.
/// Whether this thread is tracing a Python function.
bool is_tracing();
/// Whether a gradient that this thread is about to take could pass through the value.
bool carries_gradient(const Value& value);
/// What a free size is in the call that is being traced. The trace then serves only calls in which
/// it is the same. Refuses one that only the run can tell.
std::int64_t specialize(const Size& size);

}  // namespace spool::python

// How operations treat names. Nothing that computes ever sees one: an operation takes the names off
// its operands, works by position, and names its result. `kRename` is the one node that does both,
// and the compiler's first pass drops it.
#pragma once

#include <spool/ops/binary.hpp>
#include <spool/ops/cast.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/create.hpp>
#include <spool/ops/formulas.hpp>
#include <spool/ops/layout.hpp>
#include <spool/ops/names.hpp>
#include <spool/ops/reduce.hpp>
#include <spool/ops/unary.hpp>

#include "graph/node.hpp"

namespace spool::ops {

/// Its input under other names.
extern const Op kRename;

/// Runs the body of an operation. Whatever it refuses is then said to be refused by this operation,
/// and its operands are listed. Those that are numbers or left out are passed over.
template <class Body>
decltype(auto) written(std::string_view operation, const std::vector<Operand>& operands,
                       Body&& body);

Names names_of(std::span<const Axis> axes);
inline Names names_of(const Value& x) { return names_of(x.type().axes); }
bool has_names(std::span<const Axis> axes);
inline bool has_names(const Value& x) { return has_names(x.type().axes); }

/// x by position. No value stays none.
Value bare(const Value& x);
/// x under these names, one for each axis. Refuses a name that is there twice.
Value named(const Value& x, const Names& names);
inline Value named_like(const Value& x, const Value& model) { return named(x, names_of(model)); }
/// A new value that equals x, names included, and has a gradient of its own.
Value identity(const Value& x);

/// "'hidden'", or the type of a value without a name.
std::string mention(const Value& x);
/// "axis 'embed' of 'hidden' (768)".
std::string mention(const Value& x, std::int64_t axis);

/// The position of the axis of this name, if there is one.
std::optional<std::int64_t> find_axis(std::span<const Axis> axes, std::string_view name);
/// Counted from the front. Refuses an axis that x lacks, and lists those that it has.
std::int64_t position(const Value& x, const AxisRef& axis);
/// In the order given; all, if none are. Refuses one that is listed twice.
Ints positions(const Value& x, const AxisRefs& axes);
/// One size for each axis of x, where `fallback` has those of the axes that are not named.
Sizes per_axis(const Value& x, const PerAxis& given, Sizes fallback);

/// Refuses two axes that surely differ in size, naming both tensors and both sizes.
void expect_equal(const Value& a, std::int64_t a_axis, const Value& b, std::int64_t b_axis);

/// Operands that have met. They are bare, and broadcast by position to `axes`.
struct Met {
  Values values;
  std::vector<Axis> axes;

  const Value& operator[](std::size_t operand) const { return values[operand]; }
  /// Names a result that has those axes.
  Value named(const Value& result) const { return ops::named(result, names_of(axes)); }
};

/// The rule of elementwise operations. Named axes meet by name, and the others from the end. The
/// result has the axes of the first operand of the highest rank, and then any others as they come.
/// An axis of size 1 stretches. Refuses an axis without a name that might be one with a name.
Met meet(const Values& operands);

/// x, bare, with its axes in the order of `target`, by the rule of `meet`. It has size 1 on those
/// that it lacks, and may have no others. Sizes are not compared.
Value arranged(const Value& x, std::span<const Axis> target);

/// Rethrows the exception that is being handled, as `written` promises.
[[noreturn]] void refuse(std::string_view operation, const std::vector<Operand>& operands);

template <class Body>
decltype(auto) written(std::string_view operation, const std::vector<Operand>& operands,
                       Body&& body) {
  try {
    return body();
  } catch (const Error&) {
    refuse(operation, operands);
  }
}

}  // namespace spool::ops

// From a script to an ordinary graph.
#pragma once

#include <spool/graph.hpp>

#include <functional>
#include <map>
#include <optional>

#include "flutter_ml/script.hpp"

namespace spool::flutter_ml {

/// What one of a script's names stands for.
struct Binding {
  enum class Kind : std::uint8_t {
    kTensor,
    kUnknown,
    kLeftOut,    ///< The empty name.
    kDiscarded,  ///< A gradient that was never made. It reads as zeros in its tensor's shape.
  };

  Kind kind = Kind::kUnknown;
  std::optional<Shape> shape{};
};

/// One for each of the script's names. `find` gives a tensor's shape, or null.
std::vector<Binding> bind(const Script& script,
                          const std::function<const Shape*(std::string_view)>& find);

/// Equal for two scripts just if the translation of one serves the other.
std::string structure_of(const Script& script, std::span<const Binding> bindings);

/// Where the graph's leaves come from.
struct Leaves {
  /// A tensor as it is beforehand, by its place among the names. Asked at most once.
  std::function<Value(std::size_t)> tensor;
  /// An argument, as f32[] or i64[].
  std::function<Value(std::size_t, DType)> argument;
  /// Whether a bad index in the data fails the call. If not, it shows in a `Check`.
  bool refuses_indices = false;
};

/// Numbers that must be at least `low` and below `high`.
struct Range {
  std::size_t instruction;
  std::string what;
  double low;
  double high;

  /// Refuses any other number. The script is any that has the translation's structure.
  void enforce(const Script& script, double number) const;
};

struct Bound {
  Range range;
  Operand argument;
};

struct Check {
  Range range;
  Value offender;  ///< f32[]: one of the numbers that are outside, or -inf if there is none.
};

/// The client sends two kinds of faulty tape, which have to run.
enum class Fault : std::uint8_t { kShortSum, kMissingGradient };

struct Translation {
  /// The last value of each tensor that is written, by its place. It may be of any shape.
  std::map<std::size_t, Value> writes;
  std::vector<Bound> bounds;
  std::vector<Check> checks;
  std::map<Fault, std::string> warnings;  ///< The first of each kind.
};

/// Of up to `count` instructions from `first` on. Refuses one that does not fit its tensors.
Translation translate(const Script& script, std::span<const Binding> bindings, const Leaves& leaves,
                      std::size_t first = 0, std::size_t count = SIZE_MAX);

/// Refuses arguments that are out of bounds.
void enforce(std::span<const Bound> bounds, const Script& script);

}  // namespace spool::flutter_ml

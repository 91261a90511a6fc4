#pragma once

#include "core/colour.hpp"
#include "inspect/debugger/outline.hpp"
#include "inspect/debugger/scope.hpp"

namespace spool::debugger {

/// A line of a table of values.
struct Row {
  std::string label;  ///< Such as "in" or "t3"; may be empty.
  std::string name;
  std::string type{};
  std::string summary{};

  /// With all its elements if they are few, and otherwise its statistics.
  static Row of(std::string label, std::string_view name, const Tensor& tensor);
  /// Under the register's name, if it has no other. Nothing if it has not been written.
  static std::optional<Row> of(std::string label, const Scope& scope, tape::Place place);
  static std::optional<Row> of_integer(std::string label, const Scope& scope, std::size_t index);
};

using Rows = std::vector<Row>;

/// What the debugger says of a tape and its values. Every text is whole lines, and safe to print.
class Display {
 public:
  Display(const Outline& outline, Paint paint) : outline_(outline), paint_(paint) {}

  std::string table(const Rows& rows) const;
  /// Its type, statistics and an excerpt.
  std::string tensor(std::string_view name, const Tensor& tensor) const;

  /// The nodes that have just been computed, with what they read and wrote; or, if there are none,
  /// as `instruction`. The `reason` for the stop may be empty.
  std::string nodes(std::string_view reason, const Scope& scope) const;
  /// The instruction, with what it reads, and what it has written.
  std::string instruction(std::string_view reason, const Scope& scope) const;
  /// What the call that has just returned gave.
  std::string returned(const Scope& scope) const;

  /// For a backtrace: its number, place and arguments.
  std::string frame(const Scope& scope) const;
  /// For a listing.
  std::string line(std::size_t function, std::size_t offset, bool is_current,
                   bool has_breakpoint) const;

 private:
  std::string heading(std::string_view reason, const std::string& what) const;
  std::string address(const Scope& scope) const;
  std::string node_names(const std::vector<std::string>& nodes) const;
  /// " in node 'a'", or nothing.
  std::string within(const Scope& scope) const;

  const Outline& outline_;
  Paint paint_;
};

}  // namespace spool::debugger

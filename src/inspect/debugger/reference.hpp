#pragma once

#include <variant>

#include "inspect/debugger/outline.hpp"
#include "inspect/debugger/scope.hpp"
#include "inspect/debugger/subscript.hpp"

namespace spool::debugger {

/// A tensor as a user names it: a value of the model, a register or `result`, and any subscripts.
/// The model's names come first; one that begins with `$` is the debugger's.
class Reference {
 public:
  /// Refuses an unknown name, and gives the nearest.
  static Reference parse(Scanner& in, const Outline& outline);
  /// Whether a name of the model comes next.
  static bool is_named(Scanner in, const Outline& outline);

  /// As it was typed.
  const std::string& text() const { return text_; }

  /// Its rank at a site, where the tape tells. Refuses one that could never be read there.
  std::optional<std::size_t> rank_at(const tape::Program& program, const vm::Site& site) const;

  /// Refuses what has not been computed, and a whole list. The result must not be written.
  Tensor read(const Scope& scope) const;
  /// The tensors, if it is a whole list.
  std::optional<std::vector<Tensor>> read_list(const Scope& scope) const;

 private:
  struct IntegerRegister {
    std::size_t index;
  };
  /// The first that the instruction has written.
  struct Result {};
  using Root = std::variant<std::string, tape::Place, IntegerRegister, Result>;

  static std::optional<Root> parse_register(std::string_view name);

  /// What stands for the root at a site: a `Place` or an `IntegerRegister` of that function, or a
  /// name that is to be sought further.
  Root resolve(const tape::Program& program, const vm::Site& site) const;
  Root resolve(const Scope& scope) const;
  std::int64_t list_index() const;

  Root root_;
  std::vector<Subscript> subscripts_;
  std::string text_;
};

}  // namespace spool::debugger

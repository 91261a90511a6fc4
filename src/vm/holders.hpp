// The places of a tape that hold a model's values, and how to have a value back from one.
#pragma once

#include "vm/observer.hpp"

namespace spool::vm {

/// A register or a constant, under one name. It refers to the program.
struct Holder {
  std::string_view name;
  std::string_view form;  ///< See core/forms.hpp.
  tape::Place place;
  /// Which axis of the value each of its own is; it need not be listed if there is no form. None if
  /// the value cannot be had back: for a list, and for a form other than a transposition.
  std::optional<Ints> order;

  /// The value, from what the place holds. There must be an `order`.
  Tensor restored(const Tensor& held) const;
};

/// The instructions of a function that write each register, in order.
class Writers {
 public:
  explicit Writers(const tape::Function& function);

  /// None for a place that is no register.
  const std::vector<std::size_t>& of(tape::Place place) const;

 private:
  std::vector<std::vector<std::size_t>> offsets_;
};

/// The function's inputs and named registers, and under the names of its results, the places that
/// never hold anything else.
std::vector<Holder> holders_in(const tape::Program& program, const tape::Function& function);
std::vector<Holder> constant_holders(const tape::Program& program);

/// Those of `holders_in` from which the value of this name can be had. A name with its form, such
/// as "x (channels last)", means just what the register holds.
std::vector<Holder> find_holders(const tape::Program& program, const tape::Function& function,
                                 std::string_view name);

/// Whether a global or a constant gives the value of this name.
bool is_stored(const tape::Program& program, std::string_view name);
/// That value, in the model's layout.
std::optional<Tensor> read_stored(const Moment& now, std::string_view name);

/// The refusal of a name that no place gives. `kind` is what the user took it for.
std::string why_not_held(const tape::Program& program, std::string_view name,
                         std::string_view kind);

}  // namespace spool::vm

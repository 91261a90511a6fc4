#pragma once

#include "vm/machine.hpp"

namespace spool::vm {

/// A tensor that may lie at the start of a longer one, so that it can grow where it is.
struct Roomy {
  struct Use {
    std::size_t axis;
    std::int64_t length;
  };

  DeviceTensor whole;
  std::optional<Use> use{};

  Shape shape() const { return use ? with(whole.shape, use->axis, use->length) : whole.shape; }
  /// Without the room, which takes a copy if there is any.
  DeviceTensor trimmed(Device& device) const;
};

/// The form of a function that grows its caches in place: see tape/in_place.hpp.
class InPlaceForm {
 public:
  /// None, if the tape has no such form. Refuses one whose ports do not fit the function's.
  static std::optional<InPlaceForm> of(const Module& module, std::size_t function);

  bool has_room_in(std::size_t input) const { return inputs_[input].has_value(); }

  /// Gives the function's results. Those may take over the room of an input that nothing else
  /// shares, but whether it fails or not, every input keeps its value.
  std::vector<Roomy> call(Machine& machine, std::span<const Roomy* const> inputs) const;

 private:
  struct Room {
    std::size_t axis;
    std::size_t port;  ///< The one that has the length.
  };
  using Rooms = std::vector<std::optional<Room>>;

  static Rooms find_rooms(std::span<const tape::Port> plain, std::span<const tape::Port> roomy);

  std::size_t function_ = 0;
  Rooms inputs_;
  Rooms outputs_;
};

}  // namespace spool::vm

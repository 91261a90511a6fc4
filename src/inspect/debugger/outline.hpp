#pragma once

#include <map>

#include "vm/names.hpp"

namespace spool::debugger {

/// A tape in the terms of its model.
class Outline {
 public:
  /// The offsets of each node's launches, in order.
  using Launches = std::map<std::string, std::vector<std::size_t>>;

  /// The program must outlive this.
  Outline(const tape::Program& tape, bool keeps_all);

  const Launches& launches(std::size_t function) const { return launches_[function]; }
  /// The nodes that an instruction does work for.
  std::vector<std::string> nodes_at(std::size_t function, std::size_t offset) const;
  /// Those of them for which it is the last to do so.
  std::vector<std::string> nodes_ended_at(std::size_t function, std::size_t offset) const;

  /// "predict:3", which `break` takes.
  std::string address(std::size_t function, std::size_t offset) const;

  const tape::Program& program;
  const bool has_every_value;  ///< None was optimised away.
  const std::vector<std::string> site_names;
  /// Sorted. It has lists too, and other forms of values, such as "w (packed)".
  const std::vector<std::string> tensor_names;

 private:
  std::vector<Launches> launches_;
};

}  // namespace spool::debugger

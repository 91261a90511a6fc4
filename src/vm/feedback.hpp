#pragma once

#include <map>

#include "vm/in_place.hpp"
#include "vm/turns.hpp"

namespace spool::vm {

/// The names of results, or patterns for them, each with the input that takes it.
using Links = std::map<std::string, std::string>;

/// Replaces patterns by the names that they match. Refuses one that matches no output, a match
/// that leads to no input, and two that lead to one.
Links resolve_links(const Links& patterns, std::span<const tape::Port> outputs,
                    std::span<const tape::Port> inputs);

/// Whether a result's size adds to an input's free size, or multiplies it, as a cache's length
/// does.
bool grows(const Size& input, const Size& result);

/// A session's state: the results of each call that are inputs of the next, by the inputs' names.
/// It spans the functions of a tape, so that one may fill a cache for another. A cache is kept with
/// room to grow, if the tape has a form of the function for that.
class Feedback {
 public:
  /// Refuses results that could never fit their inputs. The machine must outlive this.
  Feedback(Machine& machine, const Links& patterns);

  const Links& links() const { return links_; }
  bool takes(const std::string& output) const { return links_.contains(output); }
  bool gives(const std::string& input) const { return loops_.contains(input); }

  /// As `Machine::call`, but fills in the inputs that are left out, which must be state, and gives
  /// only the `wanted` results. Calls run one at a time, and one that fails changes nothing.
  std::vector<Tensor> call(std::size_t function, std::span<const std::optional<Tensor>> inputs,
                           std::span<const std::size_t> wanted, Observer* also = nullptr);

  /// The state, which may share the device's memory and must not be written.
  NamedTensors held();
  /// Replaces all of the state by tensors that own their memory.
  void hold(const NamedTensors& state);

 private:
  struct Loop {
    Type result;
    Type input;
    std::optional<Roomy> held{};
  };

  /// How a function is connected to the state: a loop, or null, for each port.
  struct Wiring {
    std::vector<Loop*> inputs;
    std::vector<Loop*> outputs;
    std::optional<InPlaceForm> in_place;
    /// That form has failed where the function did not, so it is not tried until the next reset.
    bool is_declined = false;
  };

  Wiring wire(std::size_t function);
  std::vector<Roomy> run(std::size_t function, std::span<const Roomy* const> inputs, bool is_seeded,
                         Observer* also);

  Machine& machine_;
  Links links_;
  std::map<std::string, Loop> loops_;      ///< By the input's name.
  std::map<std::size_t, Wiring> wirings_;  ///< Of the exported functions.
  Turns mutex_;
};

}  // namespace spool::vm

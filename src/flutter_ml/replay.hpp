#pragma once

#include <set>

#include "flutter_ml/recording.hpp"
#include "flutter_ml/translate.hpp"

namespace spool::flutter_ml {

/// A name may stand for tensors of several shapes, one after another.
using TensorKey = std::pair<std::string, std::vector<std::int64_t>>;

inline TensorKey key_of(std::string_view name, const Shape& shape) {
  return {std::string(name), {shape.begin(), shape.end()}};
}

/// A tape that a program sent, perhaps many times and with other arguments.
struct DistinctTape {
  std::string name;
  std::vector<std::byte> bytes;  ///< As it was last sent.
  std::vector<Binding> bindings;
  std::size_t sends = 0;
  /// For each argument, a hash of the values that it has had; and whether those differ.
  std::vector<std::uint64_t> histories{};
  std::vector<bool> is_patched{};

  // Of the last time that it was sent.
  std::size_t turn = 0;                    ///< How many tapes came before.
  std::map<std::string, Tensor> before{};  ///< The tensors that it names.
  std::set<std::string> created{};         ///< Loaded since the tape before, for the first time.
  std::set<std::string> replaced{};        ///< Likewise, but not for the first time.
  std::set<std::string> retrieved{};       ///< Before the next tape.
};

/// What a recording comes to.
struct Replay {
  enum Depth : std::uint8_t {
    kShapesOnly,  ///< Runs nothing, so it gives no `Tensor`.
    kValues,
  };

  Replay(std::span<const std::byte> recording, Depth depth);

  std::vector<DistinctTape> tapes;  ///< In order of first use. An empty tape does not count.
  std::map<std::string, std::vector<std::byte>> refused;  ///< The first tape for each message.
  std::map<TensorKey, Tensor> last_values;
};

}  // namespace spool::flutter_ml

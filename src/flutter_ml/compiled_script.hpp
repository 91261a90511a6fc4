#pragma once

#include "flutter_ml/translate.hpp"
#include "vm/machine.hpp"

namespace spool::flutter_ml {

/// What runs every script of one structure.
///
/// A long script is compiled in pieces, so that the compiler's work stays in the processor's caches
/// and its time in proportion. That costs little, since every named tensor is stored anyway.
class CompiledScript {
 public:
  using OpenDevice = std::function<std::unique_ptr<Device>()>;

  CompiledScript(const Script& script, std::span<const Binding> bindings, const OpenDevice& open);

  /// `tensors` go by their places among the script's names. A refusal changes none of them.
  void run(const Script& script, std::span<DeviceTensor* const> tensors);

  const std::map<Fault, std::string>& warnings() const { return warnings_; }
  /// Of its code and its temporaries.
  std::size_t bytes() const;

 private:
  /// Its function takes the tensors that it reads, and then all of the script's arguments in each
  /// type that it needs. It gives the tensors that it writes, and then what its checks have found.
  struct Piece {
    SharedBytes tape{};
    std::unique_ptr<vm::Machine> machine{};
    std::vector<std::size_t> reads{};
    std::vector<DType> argument_types{};
    std::vector<std::size_t> writes{};  ///< In order.
    std::vector<Range> checks{};
  };
  using Arguments = std::map<DType, DeviceTensor>;

  void add_piece(const Script& script, std::span<const Binding> bindings, std::size_t first);
  static void run(const Piece& piece, const Script& script, std::span<DeviceTensor* const> tensors,
                  Arguments& arguments);

  std::vector<Piece> pieces_;
  std::vector<Bound> bounds_;
  std::map<Fault, std::string> warnings_;
};

}  // namespace spool::flutter_ml

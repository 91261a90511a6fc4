// The instruction set. It has no tensor arithmetic: that is what `launch` hands to a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace spool::tape {

/// The numbers are part of the file format.
enum class Opcode : std::uint8_t {
  kLaunch,
  kMove,   ///< Reads all its operands, then writes all its results, so it can swap.
  kSize,   ///< The size of an axis.
  kRead,   ///< One element of an integer or bool tensor.
  kCheck,  ///< Fails with its message unless two integers are equal.
  kAdd,    ///< Overflow is an error.
  kSub,
  kMul,
  kDiv,  ///< Toward minus infinity.
  kMin,
  kMax,
  kBroadcast,  ///< The second where the first is 1, and otherwise the first.
  kLess,
  kEqual,
  kJump,
  kBranch,  ///< Jumps unless its integer is zero.
  kCall,
  kCallImport,
  kReturn,
  // Lists of tensors. A negative position counts from the end, and the message says who failed.
  kList,
  kLength,
  kAt,
  kInsert,
  kErase,
  kJoin,  ///< Concatenates along an axis, which is a new one if the second integer is not zero.
};

/// The position at which `insert` appends, however long the list is.
inline constexpr std::int64_t kListEnd = INT64_MAX;

/// Where a tensor is held.
struct Place {
  enum class Space : std::uint8_t { kRegister, kConstant, kGlobal };

  Space space = Space::kRegister;
  std::uint32_t index = 0;

  auto operator<=>(const Place&) const = default;
};

/// An integer operand: a number, or the index of the register that holds it.
struct Int {
  std::int64_t value = 0;
  bool is_register = false;

  auto operator<=>(const Int&) const = default;
};

/// A `View` whose numbers may be in registers.
struct ViewOperand {
  Int offset;
  std::vector<Int> sizes;
  std::vector<Int> strides;

  bool operator==(const ViewOperand&) const = default;
};

struct TensorOperand {
  Place place;
  std::optional<ViewOperand> view{};  ///< Only in a `launch`.

  bool operator==(const TensorOperand&) const = default;
};

struct Instruction {
  Opcode opcode = Opcode::kReturn;
  std::uint32_t target = 0;
  std::vector<TensorOperand> tensors{};
  std::vector<Int> integers{};
  std::vector<Place> tensor_results{};
  std::vector<std::uint32_t> integer_results{};

  bool operator==(const Instruction&) const = default;
};

/// What `Instruction::target` is an index of.
enum class Target : std::uint8_t { kNone, kKernel, kMessage, kInstruction, kFunction, kImport };

/// An opcode's operands. The encoder, the decoder, the verifier and the text form all read this.
struct Layout {
  /// In the place of a count: any number, which is stored before the operands.
  static constexpr std::size_t kList = SIZE_MAX;

  std::string_view name;
  Target target = Target::kNone;
  std::size_t tensors = 0;
  std::size_t integers = 0;
  std::size_t tensor_results = 0;
  std::size_t integer_results = 0;
  bool falls_through = true;
};

const Layout& layout(Opcode opcode);

/// Calls `visit` on every integer that the instruction reads, those of its views too.
template <class Visit>
void for_each_integer(const Instruction& instruction, Visit visit) {
  for (const Int& integer : instruction.integers) visit(integer);
  for (const TensorOperand& tensor : instruction.tensors) {
    if (!tensor.view) continue;
    visit(tensor.view->offset);
    for (const Int& size : tensor.view->sizes) visit(size);
    for (const Int& stride : tensor.view->strides) visit(stride);
  }
}

/// Refuses an instruction whose operands do not match its layout.
std::vector<std::uint8_t> encode(std::span<const Instruction> code);

/// Accepts any bytes, and refuses malformed ones. The result matches the layouts; whether its
/// indices are in range is for the verifier to say.
std::vector<Instruction> decode(std::span<const std::uint8_t> bytes);

}  // namespace spool::tape

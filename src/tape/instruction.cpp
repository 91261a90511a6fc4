#include "tape/instruction.hpp"

#include <spool/shape.hpp>

#include "core/error.hpp"
#include "core/limits.hpp"

namespace spool::tape {
namespace {

constexpr std::size_t kList = Layout::kList;

constexpr Layout arithmetic(std::string_view name) {
  return {.name = name, .integers = 2, .integer_results = 1};
}

/// Indexed by `Opcode`.
constexpr Layout kLayouts[] = {
    {"launch", Target::kKernel, kList, kList, kList, 0},
    {"move", Target::kNone, kList, kList, kList, kList},
    {.name = "size", .tensors = 1, .integers = 1, .integer_results = 1},
    {.name = "read", .tensors = 1, .integers = 1, .integer_results = 1},
    {.name = "check", .target = Target::kMessage, .integers = 2},
    arithmetic("add"),
    arithmetic("sub"),
    arithmetic("mul"),
    arithmetic("div"),
    arithmetic("min"),
    arithmetic("max"),
    arithmetic("broadcast"),
    arithmetic("less"),
    arithmetic("equal"),
    {.name = "jump", .target = Target::kInstruction, .falls_through = false},
    {.name = "branch", .target = Target::kInstruction, .integers = 1},
    {.name = "call", .target = Target::kFunction, .tensors = kList, .tensor_results = kList},
    {.name = "call_import", .target = Target::kImport, .tensors = kList, .tensor_results = kList},
    {.name = "return", .tensors = kList, .falls_through = false},
    {.name = "list", .tensors = kList, .tensor_results = 1},
    {.name = "length", .tensors = 1, .integer_results = 1},
    {"at", Target::kMessage, 1, 1, 1},
    {"insert", Target::kMessage, 2, 1, 1},
    {"erase", Target::kMessage, 1, 1, 1},
    {"join", Target::kMessage, 1, 2, 1},
};
static_assert(std::size(kLayouts) == static_cast<std::size_t>(Opcode::kJoin) + 1);

// Every number is an unsigned LEB128. `transfer` states the order of the fields once, for a stream
// that either writes them or reads them.

class Writer {
 public:
  template <class T>
  void number(const T& value, std::uint64_t /*most*/) {
    auto bits = static_cast<std::uint64_t>(value);
    for (; bits >= 0x80; bits >>= 7) bytes.push_back(static_cast<std::uint8_t>(bits | 0x80));
    bytes.push_back(static_cast<std::uint8_t>(bits));
  }

  template <class T>
  void resize(const std::vector<T>& list, std::size_t count) {
    if (list.size() != count) fail("an instruction has {} operands, not {}", list.size(), count);
  }

  std::vector<std::uint8_t> bytes;
};

class Reader {
 public:
  explicit Reader(std::span<const std::uint8_t> bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }

  template <class T>
  void number(T& value, std::uint64_t most) {
    std::uint64_t bits = 0;
    for (int shift = 0;; shift += 7) {
      if (done()) fail("the code ends inside it");
      const std::uint8_t byte = rest_.front();
      rest_ = rest_.subspan(1);
      if (shift == 63 && byte > 1) fail("a number has more than 64 bits");
      bits |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) break;
    }
    if (bits > most) fail("it has {} where at most {} is possible", bits, most);
    value = static_cast<T>(bits);
  }

  template <class T>
  void resize(std::vector<T>& list, std::size_t count) {
    if (count > rest_.size()) fail("the code ends inside it");  // Each takes at least a byte.
    list.resize(count);
  }

 private:
  std::span<const std::uint8_t> rest_;
};

template <class Stream>
void transfer(Stream& stream, std::uint32_t& index) {
  stream.number(index, UINT32_MAX);
}

template <class Stream>
void transfer(Stream& stream, Place& place) {
  stream.number(place.space, static_cast<std::uint64_t>(Place::Space::kGlobal));
  transfer(stream, place.index);
}

template <class Stream>
void transfer(Stream& stream, Int& integer) {
  stream.number(integer.is_register, 1);
  stream.number(integer.value, UINT64_MAX);
}

template <class Stream, class T>
void transfer(Stream& stream, std::vector<T>& list, std::size_t count);

template <class Stream>
void transfer(Stream& stream, TensorOperand& tensor) {
  transfer(stream, tensor.place);
  std::size_t rank_plus_one = tensor.view ? tensor.view->sizes.size() + 1 : 0;
  stream.number(rank_plus_one, kMaxRank + 1);
  if (rank_plus_one == 0) return;
  ViewOperand& view = tensor.view ? *tensor.view : tensor.view.emplace(ViewOperand{});
  transfer(stream, view.offset);
  transfer(stream, view.sizes, rank_plus_one - 1);
  transfer(stream, view.strides, rank_plus_one - 1);
}

template <class Stream, class T>
void transfer(Stream& stream, std::vector<T>& list, std::size_t count) {
  if (count == kList) {
    count = list.size();
    stream.number(count, UINT32_MAX);
  }
  stream.resize(list, count);
  for (T& item : list) transfer(stream, item);
}

template <class Stream>
void transfer(Stream& stream, Instruction& instruction) {
  std::size_t opcode = static_cast<std::size_t>(instruction.opcode);
  stream.number(opcode, UINT64_MAX);
  if (opcode >= std::size(kLayouts)) fail("this version of Spool knows no opcode {}", opcode);
  instruction.opcode = static_cast<Opcode>(opcode);

  const Layout& operands = layout(instruction.opcode);
  if (operands.target != Target::kNone) transfer(stream, instruction.target);
  transfer(stream, instruction.tensors, operands.tensors);
  transfer(stream, instruction.integers, operands.integers);
  transfer(stream, instruction.tensor_results, operands.tensor_results);
  transfer(stream, instruction.integer_results, operands.integer_results);
}

}  // namespace

const Layout& layout(Opcode opcode) { return kLayouts[static_cast<std::size_t>(opcode)]; }

std::vector<std::uint8_t> encode(std::span<const Instruction> code) {
  Writer writer;
  for (Instruction instruction : code) transfer(writer, instruction);
  return std::move(writer.bytes);
}

std::vector<Instruction> decode(std::span<const std::uint8_t> bytes) {
  std::vector<Instruction> code;
  const std::uint64_t most = limit_of(Limit::kNodes);
  for (Reader reader(bytes); !reader.done();) {
    if (code.size() == most) refuse_passing(Limit::kNodes, most, "its instructions");
    with_context([&] { return fmt::format("instruction {}", code.size() - 1); },
                 [&] { transfer(reader, code.emplace_back()); });
  }
  return code;
}

}  // namespace spool::tape

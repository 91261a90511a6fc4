#include "flutter_ml/script.hpp"

#include <cstring>
#include <unordered_map>

#include "core/error.hpp"
#include "core/limits.hpp"

namespace spool::flutter_ml {
namespace {

class Reader {
 public:
  Reader(std::span<const std::byte> bytes, Script& script) : bytes_(bytes), script_(script) {}

  void read_instructions() {
    while (at_ < bytes_.size()) {
      Instruction instruction{at_, nullptr};
      with_context([&] { return fmt::format("byte {}", instruction.offset); },
                   [&] { instruction.opcode = &read_opcode(); });
      with_context([&] { return instruction.where(); }, [&] { read_operands(instruction); });
      script_.instructions.push_back(std::move(instruction));
    }
  }

 private:
  const Definition& read_opcode() {
    const auto number = read<std::int32_t>("an opcode");
    const Definition* opcode = find_opcode(number);
    if (opcode == nullptr) fail("there is no opcode {}", number);
    return *opcode;
  }

  void read_operands(Instruction& instruction) {
    count_node();
    instruction.operands.reserve(instruction.opcode->fields.size());
    for (const Field& field : instruction.opcode->fields) {
      std::int32_t count = 1;
      if (field.kind == Field::Kind::kNames) count = read<std::int32_t>(field.label);
      if (count < 0) fail("the count of {} is {}", field.label, count);
      while (count-- > 0) {
        instruction.operands.push_back({&field, field.is_tensor() ? name(field) : number(field)});
        if (field.kind == Field::Kind::kNames) count_node();
      }
    }
  }

  /// An instruction is one, and so is each item of a list.
  void count_node() { check_limit(Limit::kNodes, ++nodes_, "the tape, so far,"); }

  std::uint32_t name(const Field& field) {
    const std::span<const std::byte> text = take(read<std::uint16_t>(field.label), field.label);
    if (text.empty() && !field.is_optional) fail("the name of {} is empty", field.label);
    const auto [entry, is_new] = places_.try_emplace(
        {reinterpret_cast<const char*>(text.data()), text.size()}, script_.names.size());
    if (is_new) {
      script_.names.push_back(entry->first);
      script_.is_written_first.push_back(field.is_written);
    }
    return entry->second;
  }

  std::uint32_t number(const Field& field) {
    if (field.kind == Field::Kind::kBool) {
      const auto truth = read<std::uint8_t>(field.label);
      if (truth > 1) fail("{} must be 0 or 1, not {}", field.label, truth);
      return truth;
    }
    const auto bits = read<std::uint32_t>(field.label);
    if (!field.is_argument) return bits;
    script_.arguments.push_back({bits});
    return static_cast<std::uint32_t>(script_.arguments.size() - 1);
  }

  template <class T>
  T read(std::string_view what) {
    T value;
    std::memcpy(&value, take(sizeof(T), what).data(), sizeof(T));
    return value;
  }

  std::span<const std::byte> take(std::size_t count, std::string_view what) {
    if (count > bytes_.size() - at_)
      fail("the tape ends inside {}, at byte {}", what, bytes_.size());
    at_ += count;
    return bytes_.subspan(at_ - count, count);
  }

  std::span<const std::byte> bytes_;
  std::size_t at_ = 0;
  std::size_t nodes_ = 0;
  Script& script_;
  std::unordered_map<std::string_view, std::uint32_t> places_;
};

}  // namespace

std::string Instruction::where() const {
  return fmt::format("byte {}, {} ({})", offset, opcode->name, opcode->number);
}

void read_script(std::span<const std::byte> bytes, Script& script) {
  Reader(bytes, script).read_instructions();
}

bool looks_like_script(std::span<const std::byte> bytes) {
  std::int32_t number = 0;
  if (bytes.size() < sizeof(number)) return false;
  std::memcpy(&number, bytes.data(), sizeof(number));
  return find_opcode(number) != nullptr;
}

}  // namespace spool::flutter_ml

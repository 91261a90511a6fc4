#include <tape_generated.h>

#include <memory_resource>
#include <unordered_map>

#include "core/memory.hpp"
#include "tape/schema.hpp"

namespace spool::tape {
namespace {

/// Each part is written in a statement of its own: the order in which a call's arguments are
/// evaluated depends on the compiler, and the bytes must not.
class SchemaWriter {
 public:
  std::vector<std::byte> finish(const Program& program) {
    const auto constants = list(program.constants);
    const auto globals = list(program.globals);
    const auto kernels = list(program.kernels);
    const auto messages = list(program.messages);
    const auto imports = list(program.imports);
    const auto functions = list(program.functions);
    const auto metadata = write(program.metadata);
    builder_.Finish(schema::CreateProgram(builder_, constants, globals, kernels, messages, imports,
                                          functions, metadata));
    const auto bytes = std::as_bytes(std::span(builder_.GetBufferPointer(), builder_.GetSize()));
    return {bytes.begin(), bytes.end()};
  }

 private:
  template <class T>
  using Offset = flatbuffers::Offset<T>;

  /// Each short text once. The builder could see to that, but by searching a tree.
  Offset<flatbuffers::String> write(std::string_view text) {
    // A reference takes four bytes, and a reader bounds what each byte may stand for.
    if (text.size() > 4 * kTextPerByte) return builder_.CreateString(text.data(), text.size());
    if (const auto found = texts_.find(text); found != texts_.end()) return found->second;
    auto* kept = static_cast<char*>(memory_.allocate(text.size() + 1, 1));
    return texts_[{kept, text.copy(kept, text.size())}] =
               builder_.CreateString(text.data(), text.size());
  }

  Offset<flatbuffers::String> write(DType dtype) { return write(to_string(dtype)); }

  Offset<schema::Axis> write(const Axis& axis) {
    const bool is_free = !axis.size.is_constant();
    const auto symbol = write(axis.size.symbol_name().value_or(""));
    const auto name = write(axis.name);
    return schema::CreateAxis(builder_, is_free ? -1 : axis.size.value(), symbol, name);
  }

  Offset<schema::Port> write(const Port& port) {
    const auto name = write(port.name);
    const auto dtype = write(port.type.dtype);
    const auto axes = list(port.type.axes);
    return schema::CreatePort(builder_, name, dtype, axes);
  }

  Offset<schema::Signature> write(const Signature& signature) {
    const auto name = write(signature.name);
    const auto inputs = list(signature.inputs);
    const auto outputs = list(signature.outputs);
    return schema::CreateSignature(builder_, name, inputs, outputs);
  }

  Offset<schema::Stored> write(const Stored& stored) {
    const auto name = write(stored.name);
    const auto dtype = write(stored.dtype());
    const auto shape = builder_.CreateVector(stored.shape.data(), stored.shape.size());
    const std::size_t offset = weights_size_;
    weights_size_ += round_up(stored.elements.byte_size(), kAlignment);
    return schema::CreateStored(builder_, name, dtype, shape, offset, stored.is_splat());
  }

  Offset<schema::Step> write(const Step& step) {
    const auto op = write(info(step.op).name);
    const auto dtype = write(step.dtype);
    const auto operands = builder_.CreateVector(step.used().data(), step.used().size());
    const auto source = write(step.source);
    return schema::CreateStep(builder_, op, dtype, operands, step.immediate.integer(), source);
  }

  Offset<schema::Integer> write_data(std::int64_t value) {
    return schema::CreateInteger(builder_, value);
  }
  Offset<schema::Real> write_data(double value) {
    return schema::CreateReal(builder_, std::bit_cast<std::int64_t>(value));
  }
  Offset<schema::Text> write_data(const std::string& value) {
    return schema::CreateText(builder_, write(value));
  }
  Offset<schema::Integers> write_data(const Ints& values) {
    return schema::CreateIntegers(builder_, builder_.CreateVector(values));
  }
  Offset<schema::Expression> write_data(const Expression& expression) {
    const auto steps = list(expression.steps);
    const auto results = builder_.CreateVector(expression.results);
    return schema::CreateExpression(builder_, steps, results);
  }

  template <class Table>
  Offset<schema::Attribute> write_attribute(Offset<flatbuffers::String> name, Offset<Table> data) {
    return schema::CreateAttribute(builder_, name, schema::DataTraits<Table>::enum_value,
                                   data.Union());
  }

  Offset<schema::Attribute> write(const Attribute& attribute) {
    const auto name = write(attribute.name);
    return std::visit([&](const auto& data) { return write_attribute(name, write_data(data)); },
                      attribute.data);
  }

  Offset<schema::Kernel> write(const Kernel& kernel) {
    const auto primitive = write(kernel.primitive->name);
    const auto attributes = list(kernel.attributes.all());
    const auto source = write(kernel.source);
    return schema::CreateKernel(builder_, primitive, attributes, source);
  }

  Offset<schema::Register> write(const Register& declared) {
    const auto dtype = write(declared.dtype);
    const auto name = write(declared.name);
    return schema::CreateRegister(builder_, dtype, static_cast<std::uint8_t>(declared.rank), name,
                                  declared.is_list);
  }

  Offset<schema::Function> write(const Function& function) {
    const auto signature = write(function.signature);
    const auto registers = list(function.registers);
    const auto code = builder_.CreateVector(encode(function.code));
    return schema::CreateFunction(builder_, signature, function.exported, registers,
                                  function.integer_registers, code);
  }

  Offset<flatbuffers::Vector<Offset<schema::Metadata>>> write(
      const std::map<std::string, std::string>& metadata) {
    std::vector<Offset<schema::Metadata>> entries;
    for (const auto& [key, text] : metadata) {
      const auto name = write(key);
      const auto value = write(text);
      entries.push_back(schema::CreateMetadata(builder_, name, value));
    }
    if (entries.empty()) return {};
    return builder_.CreateVector(entries);
  }

  template <class T>
  auto list(const std::vector<T>& items) -> Offset<flatbuffers::Vector<decltype(write(items[0]))>> {
    std::vector<decltype(write(items[0]))> offsets;
    offsets.reserve(items.size());
    for (const T& item : items) offsets.push_back(write(item));
    return builder_.CreateVector(offsets);
  }

  flatbuffers::FlatBufferBuilder builder_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<std::string_view, Offset<flatbuffers::String>> texts_{&memory_};
  std::size_t weights_size_ = 0;
};

}  // namespace

std::vector<std::byte> write_schema(const Program& program) {
  return SchemaWriter().finish(program);
}

}  // namespace spool::tape

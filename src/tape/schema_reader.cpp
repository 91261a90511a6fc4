#include <tape_generated.h>

#include <cstring>

#include "core/text.hpp"
#include "tape/schema.hpp"

namespace spool::tape {
namespace {

std::string read_text(const flatbuffers::String* text) {
  return text != nullptr ? text->str() : "";
}

/// FlatBuffers does not check that the elements of a vector are aligned.
template <class T>
std::vector<T> read_numbers(const flatbuffers::Vector<T>* numbers) {
  if (numbers == nullptr || numbers->size() == 0) return {};
  std::vector<T> values(numbers->size());
  std::memcpy(values.data(), numbers->Data(), values.size() * sizeof(T));
  return values;
}

template <class List, class Read>
auto read_list(const List* list, Read read) {
  std::vector<decltype(read(list->Get(0)))> items;
  for (const auto* item : *list) items.push_back(read(item));
  return items;
}

[[noreturn]] void refuse_unknown(std::string_view what, const flatbuffers::String* name) {
  fail("this version of Spool knows no {} {}", what, quote(read_text(name)));
}

DType read_dtype(const flatbuffers::String* name) {
  if (const std::optional<DType> dtype = find_dtype(name->str())) return *dtype;
  refuse_unknown("element type", name);
}

std::size_t checked_rank(std::size_t rank) {
  if (rank > kMaxRank) fail("a tensor may have at most {} axes, not {}", kMaxRank, rank);
  return rank;
}

Axis read_axis(const schema::Axis* axis) {
  if (axis->size() < -1) fail("the size {} is negative", axis->size());
  return {axis->size() == -1 ? Size::symbol(read_text(axis->symbol())) : axis->size(),
          read_text(axis->name())};
}

Port read_port(const schema::Port* port) {
  checked_rank(port->axes()->size());
  return {port->name()->str(), {read_dtype(port->dtype()), read_list(port->axes(), read_axis)}};
}

Signature read_signature(const schema::Signature* signature) {
  return {signature->name()->str(), read_list(signature->inputs(), read_port),
          read_list(signature->outputs(), read_port)};
}

Stored read_stored(const schema::Stored* stored, const SharedBytes& weights) {
  const std::string name = stored->name()->str();
  return with_context(
      [&] { return "tensor " + quote(name); },
      [&]() -> Stored {
        const DType dtype = read_dtype(stored->dtype());
        const Shape shape(read_numbers(stored->shape()));
        element_count(shape);
        const Shape held = stored->splat() ? Shape() : shape;
        const std::uint64_t offset = stored->offset();
        if (offset % kAlignment != 0) fail("it is not aligned");
        if (offset > weights.bytes.size() ||
            byte_size(dtype, held) > weights.bytes.size() - offset) {
          fail("it lies outside the weights");
        }
        return {name, shape, Tensor(dtype, held, {weights.owner, weights.bytes.data() + offset})};
      });
}

Step read_step(const schema::Step* stored) {
  const std::optional<ScalarOp> op = find_scalar_op(stored->op()->str());
  if (!op) refuse_unknown("scalar operator", stored->op());
  Step step{.op = *op,
            .dtype = read_dtype(stored->dtype()),
            .immediate = Scalar::from_bits(stored->immediate()),
            .source = read_text(stored->source())};
  const std::vector<std::uint16_t> operands = read_numbers(stored->operands());
  if (operands.size() != info(*op).arity) {
    fail("{} takes {} operands, not {}", info(*op).name, info(*op).arity, operands.size());
  }
  std::copy(operands.begin(), operands.end(), step.operands.begin());
  return step;
}

Attribute::Data read_data(const schema::Attribute* attribute) {
  if (const auto* data = attribute->data_as_Integer()) return data->value();
  if (const auto* data = attribute->data_as_Real()) return std::bit_cast<double>(data->bits());
  if (const auto* data = attribute->data_as_Text()) return data->value()->str();
  if (const auto* data = attribute->data_as_Integers()) return read_numbers(data->values());
  if (const auto* data = attribute->data_as_Expression()) {
    return Expression{read_list(data->steps(), read_step), read_numbers(data->results())};
  }
  refuse_unknown("such kind of data as that of attribute", attribute->name());
}

Kernel read_kernel(const schema::Kernel* stored) {
  Kernel kernel{primitives::find(stored->primitive()->str()), {}, read_text(stored->source())};
  if (kernel.primitive == nullptr) refuse_unknown("primitive", stored->primitive());
  for (const schema::Attribute* attribute : *stored->attributes()) {
    kernel.attributes.set(attribute->name()->str(), read_data(attribute));
  }
  return kernel;
}

Register read_register(const schema::Register* stored) {
  return {read_dtype(stored->dtype()), checked_rank(stored->rank()), read_text(stored->name()),
          stored->list()};
}

Function read_function(const schema::Function* stored) {
  return with_context([&] { return "function " + quote(stored->signature()->name()->str()); },
                      [&]() -> Function {
                        return {read_signature(stored->signature()), stored->exported(),
                                read_list(stored->registers(), read_register),
                                stored->integer_registers(),
                                decode({stored->code()->data(), stored->code()->size()})};
                      });
}

std::map<std::string, std::string> read_metadata(const schema::Program* root) {
  std::map<std::string, std::string> metadata;
  if (root->metadata() == nullptr) return metadata;
  for (const schema::Metadata* entry : *root->metadata()) {
    metadata[entry->name()->str()] = entry->value()->str();
  }
  return metadata;
}

}  // namespace

Program read_schema(std::span<const std::byte> bytes, const SharedBytes& weights) {
  constexpr flatbuffers::uoffset_t kMaxDepth = 16;
  constexpr flatbuffers::uoffset_t kMaxTables = 1 << 24;
  if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) fail("the program is too large");
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size(),
                                 kMaxDepth, kMaxTables);
  if (!schema::VerifyProgramBuffer(verifier)) fail("the program is malformed");

  const schema::Program* root = schema::GetProgram(bytes.data());
  const auto read_tensor = [&](const schema::Stored* stored) {
    return read_stored(stored, weights);
  };
  return {read_list(root->constants(), read_tensor),
          read_list(root->globals(), read_tensor),
          read_list(root->kernels(), read_kernel),
          read_list(root->messages(), read_text),
          read_list(root->imports(), read_signature),
          read_list(root->functions(), read_function),
          read_metadata(root)};
}

}  // namespace spool::tape

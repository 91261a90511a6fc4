#include <tape_generated.h>

#include <cstring>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "tape/schema.hpp"

namespace spool::tape {
namespace {

[[noreturn]] void refuse_unknown(std::string_view what, std::string_view name) {
  fail("this version of Spool knows no {} {}", what, quote(name));
}

std::size_t checked_rank(std::size_t rank) {
  check_limit(Limit::kRank, rank, "a tensor");
  return rank;
}

/// A FlatBuffer may refer to one part from many places, so a small one can stand for a huge
/// program. This reader counts all that it copies, and what it uses of the weights.
class SchemaReader {
 public:
  SchemaReader(std::size_t program_bytes, const SharedBytes& weights)
      : weights_(weights),
        vector_room_(program_bytes),
        text_room_(program_bytes * kTextPerByte),
        weight_room_(weights.bytes.size()) {}

  Program read(const schema::Program* root) {
    Program program{list(root->constants()), list(root->globals()), list(root->kernels()),
                    list(root->messages()),  list(root->imports()), list(root->functions())};
    for (auto& [key, value] : list(root->metadata())) program.metadata[key] = std::move(value);
    return program;
  }

 private:
  static void use(std::size_t& room, std::size_t bytes) {
    if (bytes > room) fail("its parts overlap, or are used too many times");
    room -= bytes;
  }

  std::string read(const flatbuffers::String* text) {
    if (text == nullptr) return {};
    use(text_room_, text->size());
    return text->str();
  }

  DType read_dtype(const flatbuffers::String* stored) {
    const std::string name = read(stored);
    if (const std::optional<DType> dtype = find_dtype(name)) return *dtype;
    refuse_unknown("element type", name);
  }

  Axis read(const schema::Axis* axis) {
    if (axis->size() < -1) fail("the size {} is negative", axis->size());
    return {axis->size() == -1 ? Size::symbol(read(axis->symbol())) : axis->size(),
            read(axis->name())};
  }

  Port read(const schema::Port* port) {
    checked_rank(port->axes()->size());
    return {read(port->name()), {read_dtype(port->dtype()), list(port->axes())}};
  }

  Signature read(const schema::Signature* signature) {
    return {read(signature->name()), list(signature->inputs()), list(signature->outputs())};
  }

  Stored read(const schema::Stored* stored) {
    const std::string name = read(stored->name());
    return with_context([&] { return "tensor " + quote(name); },
                        [&] { return read_tensor(name, stored); });
  }

  Stored read_tensor(const std::string& name, const schema::Stored* stored) {
    const DType dtype = read_dtype(stored->dtype());
    checked_rank(stored->shape()->size());
    const Shape shape(numbers(stored->shape()));
    element_count(shape);
    const Shape held = stored->splat() ? Shape() : shape;
    const std::span<const std::byte> all = weights_.bytes;
    const std::uint64_t offset = stored->offset();
    if (offset % kAlignment != 0) fail("it is not aligned");
    if (offset > all.size() || byte_size(dtype, held) > all.size() - offset)
      fail("it lies outside the weights");
    if (byte_size(dtype, held) > weight_room_) fail("it overlaps other tensors");
    weight_room_ -= byte_size(dtype, held);
    return {name, shape, Tensor(dtype, held, {weights_.owner, all.data() + offset})};
  }

  Step read(const schema::Step* stored) {
    const std::string name = read(stored->op());
    const std::optional<ScalarOp> op = find_scalar_op(name);
    if (!op) refuse_unknown("scalar operator", name);
    Step step{.op = *op,
              .dtype = read_dtype(stored->dtype()),
              .immediate = Scalar::from_bits(stored->immediate()),
              .source = read(stored->source())};
    const std::vector<std::uint16_t> operands = numbers(stored->operands());
    if (operands.size() != info(*op).arity)
      fail("{} takes {} operands, not {}", name, info(*op).arity, operands.size());
    std::ranges::copy(operands, step.operands.begin());
    return step;
  }

  Attribute read(const schema::Attribute* stored) {
    const std::string name = read(stored->name());
    if (const auto* data = stored->data_as_Integer()) return {name, data->value()};
    if (const auto* data = stored->data_as_Real())
      return {name, std::bit_cast<double>(data->bits())};
    if (const auto* data = stored->data_as_Text()) return {name, read(data->value())};
    if (const auto* data = stored->data_as_Integers()) return {name, numbers(data->values())};
    if (const auto* data = stored->data_as_Expression())
      return {name, Expression{list(data->steps()), numbers(data->results())}};
    refuse_unknown("such kind of data as that of attribute", name);
  }

  Kernel read(const schema::Kernel* stored) {
    const std::string name = read(stored->primitive());
    Kernel kernel{primitives::find(name), {}, read(stored->source())};
    if (kernel.primitive == nullptr) refuse_unknown("primitive", name);
    std::vector<Attribute> attributes = list(stored->attributes());
    std::ranges::sort(attributes, {}, &Attribute::name);
    if (const auto twice = std::ranges::adjacent_find(attributes, {}, &Attribute::name);
        twice != attributes.end())
      fail("{} has attribute {} twice", describe(name, kernel.source), quote(twice->name));
    for (auto& [key, data] : attributes) kernel.attributes.set(std::move(key), std::move(data));
    return kernel;
  }

  Register read(const schema::Register* stored) {
    return {read_dtype(stored->dtype()), checked_rank(stored->rank()), read(stored->name()),
            stored->list()};
  }

  Function read(const schema::Function* stored) {
    const auto context = [&] { return "function " + quote(stored->signature()->name()->str()); };
    Function function = with_context(context, [&] {
      return Function{read(stored->signature()), stored->exported(), list(stored->registers()),
                      stored->integer_registers(), decode(numbers(stored->code()))};
    });
    check_limit(Limit::kNodes, instructions_ += function.code.size(), "its code");
    return function;
  }

  std::pair<std::string, std::string> read(const schema::Metadata* entry) {
    return {read(entry->name()), read(entry->value())};
  }

  /// FlatBuffers does not check that the elements of a vector are aligned.
  template <class T>
  std::vector<T> numbers(const flatbuffers::Vector<T>* stored) {
    if (stored == nullptr || stored->size() == 0) return {};
    use(vector_room_, stored->size() * sizeof(T));
    std::vector<T> values(stored->size());
    std::memcpy(values.data(), stored->Data(), values.size() * sizeof(T));
    return values;
  }

  template <class T>
  auto list(const flatbuffers::Vector<flatbuffers::Offset<T>>* stored)
      -> std::vector<decltype(read(stored->Get(0)))> {
    if (stored == nullptr) return {};
    use(vector_room_, stored->size() * sizeof(flatbuffers::uoffset_t));
    decltype(list(stored)) items;
    for (const T* item : *stored) items.push_back(read(item));
    return items;
  }

  const SharedBytes& weights_;
  std::size_t vector_room_;
  std::size_t text_room_;
  std::size_t weight_room_;
  std::size_t instructions_ = 0;
};

}  // namespace

Program read_schema(std::span<const std::byte> bytes, const SharedBytes& weights) {
  constexpr flatbuffers::uoffset_t kDeepestTable = 16;
  if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) fail("the program is too large");
  // A table takes at least four bytes, so only one that is shared passes this count.
  const auto most_tables = static_cast<flatbuffers::uoffset_t>(bytes.size() / 4);
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size(),
                                 kDeepestTable, most_tables);
  if (!schema::VerifyProgramBuffer(verifier)) fail("the program is malformed");
  return SchemaReader(bytes.size(), weights).read(schema::GetProgram(bytes.data()));
}

}  // namespace spool::tape

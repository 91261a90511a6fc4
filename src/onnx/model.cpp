// The field numbers are those of onnx.proto.
#include "onnx/model.hpp"

#include <protozero/pbf_reader.hpp>

#include <cstring>

#include "core/error.hpp"
#include "core/text.hpp"

namespace spool::onnx {
namespace {

using protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

/// A message, whose getters refuse a field of another wire type.
class Message {
 public:
  explicit Message(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  /// Calls `visit(field number)` for each field, and skips those that it does not read.
  template <class Visit>
  void for_each(Visit visit) {
    while (reader_.next()) {
      unread_ = true;
      visit(reader_.tag());
      if (unread_) reader_.skip();
    }
  }

  std::int64_t integer() { return take(Wire::varint).get_int64(); }
  float real() { return take(Wire::fixed32).get_float(); }
  std::string text() { return std::string(bytes()); }
  Message message() { return Message(bytes()); }
  std::string_view bytes() {
    const protozero::data_view view = take(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }

  /// A repeated number may come packed or one at a time.
  template <class T>
  void append_to(std::vector<T>& list) {
    const auto append = [&](auto numbers) {
      list.insert(list.end(), numbers.begin(), numbers.end());
    };
    const bool is_packed = reader_.wire_type() == Wire::length_delimited;
    if constexpr (std::is_same_v<T, float>) {
      is_packed ? append(take(Wire::length_delimited).get_packed_float()) : list.push_back(real());
    } else if constexpr (std::is_same_v<T, double>) {
      is_packed ? append(take(Wire::length_delimited).get_packed_double())
                : list.push_back(take(Wire::fixed64).get_double());
    } else {
      is_packed ? append(take(Wire::length_delimited).get_packed_int64())
                : list.push_back(integer());
    }
  }

 private:
  pbf_reader& take(Wire expected) {
    if (reader_.wire_type() != expected) throw protozero::unknown_pbf_wire_type_exception();
    unread_ = false;
    return reader_;
  }

  pbf_reader reader_;
  bool unread_ = false;
};

/// A `TensorProto`.
struct TensorFields {
  explicit TensorFields(Message message) {
    message.for_each([&](std::uint32_t field) {
      if (field == 1) message.append_to(dims);
      if (field == 2) data_type = message.integer();
      if (field == 4) message.append_to(floats);
      if (field == 5 || field == 7 || field == 11) message.append_to(integers);
      if (field == 8) name = message.text();
      if (field == 9) raw = message.bytes();
      if (field == 10) message.append_to(doubles);
      if (field == 14) is_external = message.integer() != 0;
    });
  }

  OrUnsupported<Tensor> tensor(const SharedBytes& file) const {
    const OrUnsupported<DType> known = dtype_from_onnx(data_type);
    if (const auto* refusal = std::get_if<Unsupported>(&known)) return *refusal;
    if (is_external) return Unsupported{"its data is in another file, which is not supported"};
    return with_context([&] { return "tensor " + quote(name); },
                        [&] { return build(supported(known), file); });
  }

  Tensor build(DType dtype, const SharedBytes& file) const {
    const Shape shape(dims);
    const std::size_t element = byte_size(dtype);
    std::span<const std::byte> data = std::as_bytes(std::span(raw));
    if (raw.empty() && dtype == DType::kF32) data = std::as_bytes(std::span(floats));
    if (raw.empty() && dtype == DType::kF64) data = std::as_bytes(std::span(doubles));
    // Any other type is listed as integers: its values, or for a narrow float their bits.
    const std::size_t given = data.empty() ? integers.size() * element : data.size();
    if (given != byte_size(dtype, shape)) {
      fail("it has {} bytes of data, and {}{} takes {}", given, dtype, shape,
           byte_size(dtype, shape));
    }
    if (!raw.empty() && reinterpret_cast<std::uintptr_t>(raw.data()) % element == 0) {
      return {dtype, shape, {file.owner, raw.data()}};
    }
    Tensor copy = Tensor::uninitialized(dtype, shape);
    std::copy(data.begin(), data.end(), copy.mutable_bytes());
    for (std::size_t i = 0; data.empty() && i < integers.size(); ++i) {
      std::memcpy(copy.mutable_bytes() + i * element, &integers[i], element);
    }
    return copy;
  }

  std::string name;
  Ints dims;
  std::int64_t data_type = 0;
  std::string_view raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  Ints integers;
  bool is_external = false;
};

void read_attribute(Message message, const SharedBytes& file, NodeProto& node) {
  std::string name;
  std::int64_t type = 0;
  std::int64_t integer = 0;
  float real = 0;
  std::string text;
  Ints integers;
  std::vector<float> reals;
  OrUnsupported<Tensor> tensor = Unsupported{"it holds no tensor"};
  message.for_each([&](std::uint32_t field) {
    if (field == 1) name = message.text();
    if (field == 2) real = message.real();
    if (field == 3) integer = message.integer();
    if (field == 4) text = message.text();
    if (field == 5) tensor = TensorFields(message.message()).tensor(file);
    if (field == 7) message.append_to(reals);
    if (field == 8) message.append_to(integers);
    if (field == 20) type = message.integer();
  });
  AttributeData& data = node.attributes[name] = Unsupported{"its kind of data is not supported"};
  if (type == 1) data = real;
  if (type == 2) data = integer;
  if (type == 3) data = std::move(text);
  if (type == 4) std::visit([&](const auto& held) { data = held; }, tensor);
  if (type == 6) data = std::move(reals);
  if (type == 7) data = std::move(integers);
}

std::string canonical_domain(std::string domain) {
  return domain == "ai.onnx" ? "" : std::move(domain);
}

NodeProto read_node(Message message, const SharedBytes& file) {
  NodeProto node;
  message.for_each([&](std::uint32_t field) {
    if (field == 1) node.inputs.push_back(message.text());
    if (field == 2) node.outputs.push_back(message.text());
    if (field == 3) node.name = message.text();
    if (field == 4) node.op_type = message.text();
    if (field == 5) read_attribute(message.message(), file, node);
    if (field == 7) node.domain = canonical_domain(message.text());
  });
  return node;
}

/// The last field of this number, if it has one.
std::optional<Message> child(std::optional<Message> parent, std::uint32_t number) {
  std::optional<Message> found;
  if (!parent) return found;
  parent->for_each([&](std::uint32_t field) {
    if (field == number) found = parent->message();
  });
  return found;
}

OrUnsupported<Type> read_type(const std::optional<Message>& type, const std::string& name) {
  std::optional<Message> tensor = child(type, 1);
  if (!tensor) return Unsupported{"it is not a tensor"};
  std::optional<Message> shape = child(tensor, 2);
  if (!shape) return Unsupported{"the model does not say how many axes it has"};
  OrUnsupported<DType> dtype = dtype_from_onnx(0);
  tensor->for_each([&](std::uint32_t field) {
    if (field == 1) dtype = dtype_from_onnx(tensor->integer());
  });
  if (const auto* refusal = std::get_if<Unsupported>(&dtype)) return *refusal;

  Type result{supported(dtype), {}};
  shape->for_each([&](std::uint32_t field) {
    if (field != 1) return;
    std::int64_t size = -1;
    std::string symbol;
    Message dimension = shape->message();
    dimension.for_each([&](std::uint32_t part) {
      if (part == 1) size = dimension.integer();
      if (part == 2) symbol = dimension.text();
    });
    if (symbol.empty() || symbol == "?") symbol = fmt::format("{}_{}", name, result.rank());
    result.axes.push_back({size >= 0 ? Size(size) : Size::symbol(symbol)});
  });
  return result;
}

ValueInfo read_value_info(Message message) {
  std::string name;
  std::optional<Message> type;
  message.for_each([&](std::uint32_t field) {
    if (field == 1) name = message.text();
    if (field == 2) type = message.message();
  });
  return {name, read_type(type, name)};
}

void read_graph(Message graph, const SharedBytes& file, Model& model) {
  graph.for_each([&](std::uint32_t field) {
    if (field == 1) model.nodes.push_back(read_node(graph.message(), file));
    if (field == 5) {
      const TensorFields fields(graph.message());
      model.initializers.push_back({fields.name, fields.tensor(file)});
    }
    if (field == 11) model.inputs.push_back(read_value_info(graph.message()));
    if (field == 12) model.outputs.push_back(read_value_info(graph.message()));
    if (field == 15) fail("sparse initialisers are not supported");
  });
}

void read_opset(Message opset, Model& model) {
  std::string domain;
  std::int64_t version = 0;
  opset.for_each([&](std::uint32_t field) {
    if (field == 1) domain = canonical_domain(opset.text());
    if (field == 2) version = opset.integer();
  });
  if (domain.empty()) model.opset = version;
}

}  // namespace

Model parse_model(const SharedBytes& file) {
  const std::string_view bytes(reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size());
  constexpr char kIrVersionTag = 0x08;  // Every writer puts this field first.
  if (bytes.empty()) fail("it is empty");
  Model model;
  bool has_graph = false;
  bool has_opsets = false;
  try {
    Message message(bytes);
    message.for_each([&](std::uint32_t field) {
      if (field == 2) model.producer = message.text();
      if (field == 7) read_graph(message.message(), file, model);
      if (field == 8) read_opset(message.message(), model);
      has_graph = has_graph || field == 7;
      has_opsets = has_opsets || field == 8;
    });
  } catch (const protozero::exception&) {
    has_graph = false;
  }
  if (has_graph && has_opsets) return model;
  if (bytes[0] != kIrVersionTag) fail("it is not an ONNX model");
  fail("it begins like an ONNX model, but is cut short or damaged");
}

OrUnsupported<DType> dtype_from_onnx(std::int64_t number) {
  using enum DType;
  static const std::map<std::int64_t, DType> kKnown{
      {1, kF32},  {2, kU8},   {3, kI8},   {4, kU16},  {5, kI16},  {6, kI32},  {7, kI64},
      {9, kBool}, {10, kF16}, {11, kF64}, {12, kU32}, {13, kU64}, {16, kBF16}};
  if (kKnown.contains(number)) return kKnown.at(number);
  if (number == 8) return Unsupported{"strings are not supported"};
  return Unsupported{fmt::format("ONNX's element type {} is not supported", number)};
}

}  // namespace spool::onnx

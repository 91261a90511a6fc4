// The messages of a model, as bytes. The field numbers are those of onnx.proto.
#pragma once

#include "onnx/tensor_writer.hpp"
#include "onnx/writer/convert.hpp"

namespace spool::onnx::writer {

/// A message of one field, which is a text or a message. Messages are merged by joining them.
inline std::string field(std::uint32_t number, const std::string& bytes) {
  std::string message;
  protozero::pbf_writer(message).add_bytes(number, bytes);
  return message;
}

inline std::string field(std::uint32_t number, std::int64_t integer) {
  std::string message;
  protozero::pbf_writer(message).add_int64(number, integer);
  return message;
}

/// A `ValueInfoProto`. Runtimes take sizes of one name to be equal throughout a call, which in a
/// body they may not be, so there they go without.
inline std::string value_proto(const std::string& name, const Type& type, bool names_sizes) {
  if (type.is_list) fail("a list of tensors cannot be written as ONNX");
  expect_writable(type.dtype);
  std::string shape;
  for (const Size& size : type.sizes()) {
    const std::string free = names_sizes ? field(2, to_string(size)) : "";
    shape += field(1, size.is_constant() ? field(1, size.value()) : free);
  }
  return field(1, name) + field(2, field(1, field(1, dtype_to_onnx(type.dtype)) + field(2, shape)));
}

/// A node's field for an attribute, given its `AttributeType` and the field that holds it.
inline std::string attribute_field(const std::string& name, std::int64_t type,
                                   const std::string& held) {
  return field(5, field(1, name) + held + field(20, type));
}

inline std::string attribute_field(const Attribute& attribute) {
  const auto& [name, data] = attribute;
  if (const auto* integer = std::get_if<std::int64_t>(&data))
    return attribute_field(name, 2, field(3, *integer));
  if (const auto* text = std::get_if<std::string>(&data))
    return attribute_field(name, 3, field(4, *text));
  std::string held;
  if (const auto* real = std::get_if<double>(&data)) {
    protozero::pbf_writer(held).add_float(2, static_cast<float>(*real));
    return attribute_field(name, 1, held);
  }
  for (const std::int64_t integer : std::get<Ints>(data)) held += field(8, integer);
  return attribute_field(name, 7, held);
}

inline std::string graph_attribute_field(const std::string& name, const std::string& graph) {
  return attribute_field(name, 5, field(6, graph));
}

/// A `NodeProto` that is named after its first output. Its operator is the attribute "op_type".
inline std::string node_proto(const std::vector<std::string>& inputs,
                              const std::vector<std::string>& outputs,
                              const Attributes& attributes) {
  std::string node;
  for (const std::string& input : inputs) node += field(1, input);
  for (const std::string& output : outputs) node += field(2, output);
  node += field(3, outputs[0]) + field(4, attributes.text("op_type"));
  for (const Attribute& attribute : attributes.all()) {
    if (attribute.name != "op_type") node += attribute_field(attribute);
  }
  return node;
}

/// The fields of a `GraphProto`.
enum GraphField : std::uint8_t {
  kNodeField = 1,
  kNameField = 2,
  kInitializerField = 5,
  kInputField = 11,
  kOutputField = 12,
};

inline std::string model_proto(const std::string& graph) {
  constexpr std::int64_t kIrVersion = 9;  // The one that came with the opset.
  return field(1, kIrVersion) + field(2, "Spool") + field(7, graph) + field(8, field(2, kOpset));
}

}  // namespace spool::onnx::writer

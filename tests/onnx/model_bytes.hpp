// ONNX models, written a field at a time. Fields are joined with +. The numbers are onnx.proto's.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace spool::testing::model_bytes {

using Texts = std::vector<std::string>;

inline constexpr int kFloat = 1, kInt64 = 7, kBoolean = 9;

inline std::span<const std::byte> span_of(const std::string& bytes) {
  return std::as_bytes(std::span(bytes));
}

inline std::string varint(std::uint64_t number) {
  std::string bytes;
  for (; number > 127; number >>= 7) bytes += static_cast<char>(number | 128);
  return bytes + static_cast<char>(number);
}

inline std::string field(unsigned tag, const std::string& bytes) {
  return varint(tag << 3 | 2) + varint(bytes.size()) + bytes;
}

inline std::string field(unsigned tag, std::int64_t number) {
  return varint(tag << 3) + varint(static_cast<std::uint64_t>(number));
}

template <class T>
std::string fields(unsigned tag, const std::vector<T>& all) {
  std::string bytes;
  for (const T& each : all) bytes += field(tag, each);
  return bytes;
}

/// A `TensorProto`, given the fields that hold its elements.
inline std::string tensor_of(const std::string& name, int type,
                             const std::vector<std::int64_t>& dims, const std::string& elements) {
  return fields(1, dims) + field(2, type) + field(8, name) + elements;
}

inline std::string integers_of(const std::string& name, const std::vector<std::int64_t>& dims,
                               const std::vector<std::int64_t>& elements) {
  return tensor_of(name, kInt64, dims, fields(7, elements));
}

// The fields of a node.

inline std::string attribute(const std::string& name, int type, const std::string& held) {
  return field(5, field(1, name) + held + field(20, type));
}

inline std::string subgraph(const std::string& name, const std::string& graph) {
  return attribute(name, 5, field(6, graph));
}

// The fields of a graph.

/// With the tag 7, it is a function's.
inline std::string node(const std::string& op_type, const Texts& inputs, const std::string& output,
                        const std::string& attributes = "", unsigned tag = 1) {
  return field(tag, fields(1, inputs) + field(2, output) + field(4, op_type) + attributes);
}

/// Each size is a number or a name.
inline std::string takes(const std::string& name, int type, const Texts& sizes = {}) {
  std::string shape;
  for (const std::string& size : sizes)
    shape += field(1, size[0] <= '9' ? field(1, std::stoll(size)) : field(2, size));
  return field(11, field(1, name) + field(2, field(1, field(1, type) + field(2, shape))));
}

inline std::string gives(const std::string& name) { return field(12, field(1, name)); }

/// Of integers, with one element that is not 0.
inline std::string sparse(const std::string& name, const std::vector<std::int64_t>& dims) {
  const std::vector<std::int64_t> origin(dims.size());
  return field(15, field(1, integers_of(name, {1}, {5})) +
                       field(2, integers_of("", {1, std::ssize(dims)}, origin)) + fields(3, dims));
}

// The fields of a model.

/// From "x" to "y".
inline std::string function_of(const std::string& name, const std::string& nodes) {
  return field(25, field(1, name) + field(4, "x") + field(5, "y") + nodes);
}

/// Its opset comes last, so that no part of it is a model.
inline std::string model_of(const std::string& graph, const std::string& functions = "") {
  return field(1, 9) + field(7, graph) + functions + field(8, field(2, 17));
}

}  // namespace spool::testing::model_bytes

// Tensors as protocol buffers.
#pragma once

#include <protozero/pbf_writer.hpp>

#include "core/error.hpp"
#include "onnx/model.hpp"

namespace spool::onnx {

/// The number of an element type in `TensorProto.DataType`.
inline std::int32_t dtype_to_onnx(DType dtype) {
  constexpr std::int32_t kLastNumber = 26;
  for (std::int32_t number = 1; number <= kLastNumber; ++number) {
    const OrUnsupported<DType> known = dtype_from_onnx(number);
    if (std::holds_alternative<DType>(known) && supported(known) == dtype) return number;
  }
  fail("ONNX has no element type {}", dtype);
}

/// The elements as a file has them: those of under 8 bits share bytes, the first in the low bits.
inline std::string raw_data(const Tensor& tensor) {
  const std::size_t bits = info(tensor.dtype()).bits;
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size());
  if (bits >= 8) return std::string(bytes);
  std::string packed((bytes.size() * bits + 7) / 8, '\0');
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    char& byte = packed[i * bits / 8];
    byte = static_cast<char>(byte | (bytes[i] & ((1 << bits) - 1)) << i * bits % 8);
  }
  return packed;
}

/// A `TensorProto` without elements, for `add_message`: a weight that a skeleton leaves out.
inline std::string tensor_proto(const std::string& name, DType dtype, const Shape& shape) {
  std::string bytes;
  protozero::pbf_writer proto(bytes);
  for (const std::int64_t size : shape) proto.add_int64(1, size);
  proto.add_int32(2, dtype_to_onnx(dtype));
  if (!name.empty()) proto.add_string(8, name);
  return bytes;
}

/// A `TensorProto` with its elements.
inline std::string tensor_proto(const std::string& name, const Tensor& tensor) {
  std::string bytes = tensor_proto(name, tensor.dtype(), tensor.shape());
  protozero::pbf_writer(bytes).add_bytes(9, raw_data(tensor));
  return bytes;
}

}  // namespace spool::onnx

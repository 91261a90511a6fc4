// An ONNX model as plain data: the parts of its protocol buffer that Spool reads.
#pragma once

#include <spool/tensor.hpp>
#include <spool/type.hpp>

#include <map>
#include <optional>
#include <variant>

#include "core/attributes.hpp"
#include "core/file.hpp"

namespace spool::onnx {

/// Something that is well formed, but that Spool cannot use. It is refused only if it is needed.
struct Unsupported {
  std::string why;
};

template <class T>
using OrUnsupported = std::variant<Unsupported, T>;

template <class T>
const T& supported(const OrUnsupported<T>& held) {
  if (const T* value = std::get_if<T>(&held)) return *value;
  throw Error(std::get<Unsupported>(held).why);
}

using AttributeData =
    std::variant<Unsupported, std::int64_t, float, std::string, Ints, std::vector<float>, Tensor>;

struct NodeProto {
  std::string name;
  std::string op_type;
  std::string domain;  ///< Empty for the default one.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, AttributeData, std::less<>> attributes;
};

struct ValueInfo {
  std::string name;
  /// A size that has neither a number nor a name gets a symbol of its own.
  OrUnsupported<Type> type;
};

struct Initializer {
  std::string name;
  OrUnsupported<Tensor> tensor;
};

struct Model {
  std::int64_t opset = 0;  ///< Of the default domain.
  std::string producer;
  std::vector<NodeProto> nodes;
  std::vector<Initializer> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
};

/// Accepts any bytes, and refuses those that are not a model. Tensors share them where alignment
/// allows.
Model parse_model(const SharedBytes& file);

/// The element type that has this number in `TensorProto.DataType`.
OrUnsupported<DType> dtype_from_onnx(std::int64_t number);

}  // namespace spool::onnx

// An ONNX model as plain data: the parts of its protocol buffer that Spool reads.
#pragma once

#include <spool/tensor.hpp>
#include <spool/type.hpp>

#include <map>
#include <optional>
#include <set>
#include <variant>

#include "core/attributes.hpp"
#include "core/file.hpp"

namespace spool::onnx {

inline constexpr std::int64_t kNewestOpset = 27;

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

struct GraphProto;
using Subgraph = std::shared_ptr<const GraphProto>;

/// In a function: whatever the caller's attribute of this name is.
struct Reference {
  std::string name;
};

using AttributeData =
    std::variant<Unsupported, std::int64_t, float, std::string, Ints, std::vector<float>,
                 std::vector<std::string>, Tensor, Subgraph, Reference>;
using AttributeMap = std::map<std::string, AttributeData, std::less<>>;

struct NodeProto {
  std::string name;  ///< That of its first output, if it has none of its own.
  /// With its domain unless that is the default, and with its overload: "com.microsoft.Gelu".
  std::string op_type;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  AttributeMap attributes;
};

using OpTypes = std::set<std::string_view>;

/// `fallback` if the node has no such attribute, or one of another kind.
std::int64_t integer_attribute(const NodeProto& node, std::string_view name, std::int64_t fallback);

/// The symbol of an input's axis that the model gives neither a number nor a name: "image_0".
Size own_size(const std::string& input, std::size_t axis);

struct ValueInfo {
  std::string name;
  OrUnsupported<Type> type = Unsupported{"the model does not give its type"};
  bool has_rank = false;  ///< If not, the type has only its element type.
  bool is_optional = false;
};

struct Initializer {
  std::string name;
  OrUnsupported<Tensor> tensor;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<Initializer> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
};

/// The version of each domain. The default one is "".
using Opsets = std::map<std::string, std::int64_t>;

struct FunctionProto {
  GraphProto body;
  AttributeMap defaults;
  Opsets opsets;
};

struct Model {
  Opsets opsets;
  std::string producer;
  /// Its `metadata_props`, and its own descriptive fields under keys that begin with "onnx.".
  std::map<std::string, std::string> metadata;
  GraphProto graph;
  std::map<std::string, FunctionProto> functions;  ///< By the `op_type` of their callers.
};

/// The element type that has this number in `TensorProto.DataType`.
OrUnsupported<DType> dtype_from_onnx(std::int64_t number);

}  // namespace spool::onnx

#include "onnx/parse.hpp"

#include <utility>

#include "core/cancel.hpp"
#include "core/error.hpp"
#include "core/foreign.hpp"
#include "core/limits.hpp"
#include "onnx/node_order.hpp"
#include "onnx/tensor_reader.hpp"

namespace spool::onnx {
namespace {

std::string canonical_domain(std::string domain) {
  return domain == "ai.onnx" ? "" : std::move(domain);
}

/// The three parts by which a node names an operator or a function.
struct Callee {
  std::string domain;
  std::string name;
  std::string overload;

  std::string text() const {
    return (canonical_domain(domain).empty() ? "" : domain + ".") + name +
           (overload.empty() ? "" : ":" + overload);
  }
};

Axis read_dimension(Message dimension, const std::string& owner, std::size_t axis) {
  std::int64_t size = -1;
  std::string symbol;
  dimension.for_each([&](std::uint32_t field) {
    if (field == 1) size = dimension.integer();
    if (field == 2) symbol = dimension.text();
  });
  if (size >= 0) return {size};
  return {symbol.empty() || symbol == "?" ? own_size(owner, axis) : Size::symbol(symbol)};
}

void read_tensor_type(Message tensor, ValueInfo& info) {
  OrUnsupported<DType> dtype = dtype_from_onnx(0);
  std::vector<Axis> axes;
  std::size_t rank = 0;
  tensor.for_each([&](std::uint32_t field) {
    if (field == 1) dtype = dtype_from_onnx(tensor.integer());
    if (field != 2) return;
    info.has_rank = true;
    Message shape = tensor.message();
    shape.for_each([&](std::uint32_t part) {
      if (part != 1) return;
      if (rank < kMaxRank) axes.push_back(read_dimension(shape.message(), info.name, rank));
      ++rank;
    });
  });
  check_limit(Limit::kRank, rank, quote(info.name));
  try {
    info.type = Type{supported(dtype), std::move(axes)};
  } catch (const Error& error) {
    info.type = Unsupported{error.what()};
  }
}

/// An optional within an optional is not looked into, so this goes two deep at most.
void read_type(Message type, ValueInfo& info) {
  type.for_each([&](std::uint32_t field) {
    if (field == 1) read_tensor_type(type.message(), info);
    if (field == 4) info.type = Unsupported{"sequences are supported only inside a model"};
    if (field == 5) info.type = Unsupported{"maps are not supported"};
    if (field == 8) info.type = Unsupported{"sparse tensors are supported only as constants"};
    if (field != 9 || std::exchange(info.is_optional, true)) return;
    Message optional = type.message();
    optional.for_each([&](std::uint32_t part) {
      if (part == 1) read_type(optional.message(), info);
    });
  });
}

ValueInfo read_value_info(Message message) {
  ValueInfo info;
  std::optional<Message> type;
  message.for_each([&](std::uint32_t field) {
    if (field == 1) info.name = message.text();
    if (field == 2) type = message.message();
  });
  if (type) read_type(*type, info);
  return info;
}

void read_opset(Message opset, Opsets& opsets) {
  std::string domain;
  std::int64_t version = 0;
  opset.for_each([&](std::uint32_t field) {
    if (field == 1) domain = canonical_domain(opset.text());
    if (field == 2) version = opset.integer();
  });
  opsets[domain] = version;
}

class Parser {
 public:
  Parser(const SharedBytes& file, const ExternalData& external) : tensors_(file, external) {}

  /// None if it lacks a part that every model has.
  std::optional<Model> read_model(Message message) {
    Model model;
    bool has_graph = false;
    message.for_each([&](std::uint32_t field) {
      if (field == 2) model.metadata["onnx.producer_name"] = model.producer = message.text();
      if (field == 3) model.metadata["onnx.producer_version"] = message.text();
      if (field == 4) model.metadata["onnx.domain"] = message.text();
      if (field == 5) model.metadata["onnx.version"] = std::to_string(message.integer());
      if (field == 6) model.metadata["onnx.description"] = message.text();
      if (field == 7) model.graph = read_graph(message.message(), model.metadata);
      if (field == 8) read_opset(message.message(), model.opsets);
      if (field == 14) model.metadata.insert(read_entry(message.message()));
      if (field == 25) model.functions.insert(read_function(message.message()));
      has_graph = has_graph || field == 7;
    });
    if (!has_graph || model.opsets.empty()) return std::nullopt;
    return model;
  }

 private:
  /// Initialisers, inputs and outputs count too: two bytes of the file make each.
  void count_node() {
    poll_cancel();
    check_limit(Limit::kNodes, ++nodes_, "it");
  }

  GraphProto read_graph(Message message, std::map<std::string, std::string>& metadata) {
    check_limit(Limit::kNesting, depth_++, "a graph");
    GraphProto graph;
    message.for_each([&](std::uint32_t field) {
      if (field == 5 || field == 11 || field == 12 || field == 15) count_node();
      if (field == 1) graph.nodes.push_back(read_node(message.message()));
      if (field == 2) metadata["onnx.graph_name"] = message.text();
      if (field == 5) graph.initializers.push_back(tensors_.dense(message.message()));
      if (field == 10) metadata["onnx.graph_description"] = message.text();
      if (field == 11) graph.inputs.push_back(read_value_info(message.message()));
      if (field == 12) graph.outputs.push_back(read_value_info(message.message()));
      if (field == 15) graph.initializers.push_back(tensors_.sparse(message.message()));
    });
    --depth_;
    graph.nodes = in_dependency_order(std::move(graph.nodes));
    return graph;
  }

  std::pair<std::string, FunctionProto> read_function(Message message) {
    Callee callee;
    FunctionProto function;
    message.for_each([&](std::uint32_t field) {
      if (field == 4 || field == 5) count_node();
      if (field == 1) callee.name = message.text();
      if (field == 4) function.body.inputs.push_back({message.text()});
      if (field == 5) function.body.outputs.push_back({message.text()});
      if (field == 7) function.body.nodes.push_back(read_node(message.message()));
      if (field == 9) read_opset(message.message(), function.opsets);
      if (field == 10) callee.domain = message.text();
      if (field == 11) function.defaults.insert(read_attribute(message.message()));
      if (field == 13) callee.overload = message.text();
    });
    function.body.nodes = in_dependency_order(std::move(function.body.nodes));
    return {callee.text(), std::move(function)};
  }

  NodeProto read_node(Message message) {
    count_node();
    Callee callee;
    NodeProto node;
    message.for_each([&](std::uint32_t field) {
      if (field == 1) node.inputs.push_back(message.text());
      if (field == 2) node.outputs.push_back(message.text());
      if (field == 3) node.name = message.text();
      if (field == 4) callee.name = message.text();
      if (field == 5) node.attributes.insert(read_attribute(message.message()));
      if (field == 7) callee.domain = message.text();
      if (field == 8) callee.overload = message.text();
    });
    node.op_type = callee.text();
    for (const std::string& output : node.outputs) {
      if (node.name.empty()) node.name = output;
    }
    return node;
  }

  std::pair<std::string, AttributeData> read_attribute(Message message) {
    std::string name;
    std::string reference;
    std::int64_t type = 0;
    std::int64_t integer = 0;
    float real = 0;
    std::string text;
    Ints integers;
    std::vector<float> reals;
    std::vector<std::string> texts;
    OrUnsupported<Tensor> tensor = Unsupported{"it holds no tensor"};
    GraphProto graph;
    std::map<std::string, std::string> unused;
    message.for_each([&](std::uint32_t field) {
      if (field == 1) name = message.text();
      if (field == 2) real = message.real();
      if (field == 3) integer = message.integer();
      if (field == 4) text = message.text();
      if (field == 5) tensor = tensors_.dense(message.message()).tensor;
      if (field == 6) graph = read_graph(message.message(), unused);
      if (field == 7) message.append_to(reals);
      if (field == 8) message.append_to(integers);
      if (field == 9) texts.push_back(message.text());
      if (field == 20) type = message.integer();
      if (field == 21) reference = message.text();
      if (field == 22) tensor = tensors_.sparse(message.message()).tensor;
    });
    AttributeData data = Unsupported{"its kind of data is not supported"};
    if (type == 1) data = real;
    if (type == 2) data = integer;
    if (type == 3) data = std::move(text);
    if (type == 4 || type == 11) std::visit([&](const auto& held) { data = held; }, tensor);
    if (type == 5) data = std::make_shared<const GraphProto>(std::move(graph));
    if (type == 6) data = std::move(reals);
    if (type == 7) data = std::move(integers);
    if (type == 8) data = std::move(texts);
    if (!reference.empty()) data = Reference{reference};
    return {name, data};
  }

  TensorReader tensors_;
  std::size_t depth_ = 0;
  std::size_t nodes_ = 0;
};

}  // namespace

Model parse_model(const SharedBytes& file, const ExternalData& external) {
  const std::string_view bytes(reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size());
  constexpr char kIrVersionTag = 0x08;  // Every writer puts this field first.
  std::optional<Model> model;
  try {
    model = Parser(file, external).read_model(Message(bytes));
  } catch (const protozero::exception&) {
    model = std::nullopt;
  }
  if (model) return *std::move(model);
  if (!bytes.starts_with(kIrVersionTag) || identify_file(file.bytes))
    refuse_foreign(file.bytes, "an ONNX model");
  fail("it begins like an ONNX model, but is cut short or damaged");
}

}  // namespace spool::onnx

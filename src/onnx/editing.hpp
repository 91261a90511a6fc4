// The parts of a `ModelProto` that is being edited.
#pragma once

#include <set>

#include "onnx/model.hpp"
#include "onnx/proto.hpp"

namespace spool::onnx {

using NameSet = std::set<std::string>;

/// The main graph, and then all others, those in functions too.
std::vector<Proto*> graphs_of(Proto& model);
/// Initialisers and attributes, and both halves of the sparse ones.
std::vector<Proto*> tensors_of(Proto& model);

/// Whether the node is this operator of the default domain.
bool is_operator(Proto& node, std::string_view op_type);
Proto make_node(const std::string& op_type, const std::vector<std::string>& inputs,
                const std::string& output);
Proto make_attribute(const std::string& name, std::int64_t number);
/// Erases all but the first `count` inputs or outputs, and gives their names.
std::vector<std::string> truncate(Proto& node, Field field, std::size_t count);
Proto make_entry(const std::string& key, const std::string& value);

/// Takes every form of elements out of a `TensorProto`.
void clear_elements(Proto& tensor);
bool has_elements(Proto& tensor);
/// Shares them.
void set_elements(Proto& tensor, const Tensor& elements);
Proto make_tensor(const std::string& name, const Tensor& elements);
/// Of a `TensorProto` without external data. Shares the elements where it can.
Initializer read_tensor(Proto tensor);

/// To the main graph.
void add_initializer(Proto& model, const std::string& name, const Tensor& tensor);
/// Erases the initialisers of these names, and the inputs and `value_info` that describe them.
void erase_initializers(Proto& graph, const NameSet& names);
/// Erases those of these values that nothing reads any longer, and all that only they needed.
/// Inputs without an initialiser stay.
void prune(Proto& model, std::vector<std::string> names);

/// Makes a `ValueInfoProto` say what is so. A free size keeps the name that it has.
void declare(Proto& value, const Type& type);

/// As `parse_model`, of one without external data. The main graph's weights are not copied.
Model parse_edited(Proto model);

}  // namespace spool::onnx

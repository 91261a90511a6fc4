#include "onnx/model_ports.hpp"

#include <algorithm>

#include "vm/handles.hpp"

namespace spool::onnx {
namespace {

ModelPort port_of(const std::string& name, const Type& type, bool has_rank, bool is_optional) {
  ModelPort port{{name, type.dtype, {}, {}, {}}, has_rank, is_optional};
  for (const Axis& axis : type.axes) {
    const bool is_named = axis.size != own_size(name, port.shape.size());
    port.size_names.push_back(is_named ? axis.size.symbol_name().value_or("") : "");
    port.axis_names.push_back(axis.name);
    port.shape.push_back(axis.size.is_constant() ? axis.size.value() : -1);
  }
  return port;
}

ModelPort port_of(const ValueInfo& declared) {
  const Type* type = std::get_if<Type>(&declared.type);
  return port_of(declared.name, type ? *type : Type(), type && declared.has_rank,
                 declared.is_optional);
}

/// What compiling found out about a result, under the names that the model gives its free sizes.
ModelPort refine(const ModelPort& declared, const Port& found) {
  ModelPort port{found, true, declared.is_optional};
  if (declared.shape.size() != found.shape.size()) return port;
  for (std::size_t axis = 0; axis < port.shape.size(); ++axis) {
    if (port.shape[axis] >= 0 || (declared.shape[axis] < 0 && declared.size_names[axis].empty()))
      continue;
    port.shape[axis] = declared.shape[axis];
    port.size_names[axis] = declared.size_names[axis];
  }
  return port;
}

}  // namespace

ModelPorts ModelPorts::of(const Session& session) {
  const vm::Feedback& feedback = session.handle()->feedback;
  ModelPorts ports;
  for (const Signature& function : session.tape().functions()) {
    if (function.name != "predict") continue;
    for (const Port& port : function.inputs) {
      if (!feedback.gives(port.name)) ports.inputs.push_back({port});
    }
    for (const Port& port : function.outputs) {
      if (!feedback.takes(port.name)) ports.outputs.push_back({port});
    }
  }
  return ports;
}

ModelPorts ModelPorts::of(const Model& model, const Binder& binder, const vm::Links& state,
                          const Session* compiled) {
  ModelPorts ports;
  for (const Binder::Input& input : binder.inputs()) {
    if (input.is_state) continue;
    (input.is_initializer ? ports.initializers : ports.inputs)
        .push_back(port_of(input.name, input.type, input.has_rank, input.is_optional));
  }
  const std::vector<Port> found =
      compiled != nullptr ? compiled->tape().function().outputs : std::vector<Port>();
  for (const ValueInfo& declared : model.graph.outputs) {
    ports.output_names.insert(declared.name);
    if (state.contains(declared.name)) continue;
    const auto port = std::ranges::find(found, declared.name, &Port::name);
    ports.outputs.push_back(port == found.end() ? port_of(declared)
                                                : refine(port_of(declared), *port));
  }
  for (const Port& kept : found) {
    if (ports.output_names.insert(kept.name).second) ports.outputs.push_back({kept});
  }
  return ports;
}

NamedTensors ModelPorts::with_names(NamedTensors given) const {
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (!given[i].name.empty()) continue;
    if (i >= inputs.size())
      fail("there are too many inputs; there must be {}", quote_names(inputs));
    given[i].name = inputs[i].name;
  }
  return given;
}

}  // namespace spool::onnx

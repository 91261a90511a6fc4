#include "vm/handles.hpp"

spool_tape::spool_tape(spool::SharedBytes bytes, std::string what) : label(std::move(what)) {
  module = spool::with_context("cannot load " + label, [&] {
    return std::make_shared<const spool::vm::Module>(std::move(bytes));
  });
  const spool::tape::Program& program = module->program();
  for (const spool::tape::Function& function : program.functions) {
    if (function.exported) functions.push_back(describe(function.signature));
  }
  for (const spool::tape::Signature& import : program.imports) imports.push_back(describe(import));
  for (const spool::tape::Stored& global : program.globals) {
    globals.push_back(describe(global.name, spool::Type::of(global.dtype(), global.shape)));
  }
  for (const auto& [key, value] : program.metadata)
    metadata.push_back({key.c_str(), value.c_str()});
}

spool_port spool_tape::describe(const std::string& name, const spool::Type& type) {
  PortArrays& arrays = arrays_.emplace_back();
  for (std::size_t i = 0; i < type.rank(); ++i) {
    const spool::Axis& axis = type.axes[i];
    arrays.shape.push_back(axis.size.is_constant() ? axis.size.value() : -1);
    arrays.symbols[i] = axis.size.symbol_name().value_or("");
    arrays.size_names[i] = arrays.symbols[i].c_str();
    arrays.axis_names[i] = axis.name.empty() ? "" : axis.name.c_str();
  }
  return {name.c_str(),
          static_cast<spool_dtype>(type.dtype),
          type.rank(),
          arrays.shape.data(),
          arrays.size_names.data(),
          arrays.axis_names.data()};
}

const spool_port* spool_tape::describe(const std::vector<spool::tape::Port>& ports) {
  std::vector<spool_port>& list = port_lists_.emplace_back();
  for (const spool::tape::Port& port : ports) list.push_back(describe(port.name, port.type));
  return list.data();
}

spool_signature spool_tape::describe(const spool::tape::Signature& signature) {
  return {signature.name.c_str(), signature.inputs.size(), describe(signature.inputs),
          signature.outputs.size(), describe(signature.outputs)};
}

spool_session::spool_session(const spool_tape& tape, std::unique_ptr<spool::Device> device,
                             const spool::vm::Limits& limits, const spool::vm::Links& state)
    : machine(tape.module, std::move(device), limits), feedback(machine, state) {
  for (const auto& [from, to] : feedback.links()) links.push_back({from.c_str(), to.c_str()});
}

spool_results::spool_results(std::vector<spool::Tensor> results,
                             const std::function<std::string_view(std::size_t)>& name)
    : tensors(std::move(results)) {
  names.reserve(tensors.size());  // So that the descriptions' pointers stay good.
  descriptions.reserve(tensors.size());
  for (const spool::Tensor& tensor : tensors) {
    names.emplace_back(name(names.size()));
    descriptions.push_back(spool::detail::describe(names.back().c_str(), tensor));
  }
}

// The C API for calls.
#include <algorithm>

#include "vm/c_guards.hpp"
#include "vm/capture.hpp"
#include "vm/handles.hpp"

namespace {

using spool::fail;
using spool::quote;
using spool::Tensor;
using spool::tape::Port;
using spool::vm::borrow_checked;
using spool::vm::guarded;
using spool::vm::required;

/// The port that an input or a buffer is for: the one of its name, or else the one at its position
/// among those that are not state.
template <class IsState>
std::size_t find_port(const std::vector<Port>& ports, const char* name, std::size_t position,
                      std::string_view kind, IsState is_state) {
  for (std::size_t port = 0; port < ports.size(); ++port) {
    if (name != nullptr ? ports[port].name == name
                        : !is_state(ports[port].name) && position-- == 0) {
      return port;
    }
  }
  if (name == nullptr)
    fail("there are too many {}s; there must be {}", kind, spool::quote_names(ports));
  fail("there is no {} {}; the {}s are {}", kind, quote(name), kind, spool::quote_names(ports));
}

/// A function of a session's tape.
struct Callee {
  Callee(spool_session* session, const char* name)
      : machine(required(session, "the session")->machine),
        feedback(session->feedback),
        cancellable(session->canceller),
        index(machine.module().find_function(name != nullptr ? name : "predict")),
        signature(machine.module().program().functions[index].signature) {}

  std::size_t find_result(const char* name, std::size_t position) const {
    const auto is_state = [&](const std::string& output) { return feedback.takes(output); };
    return find_port(signature.outputs, name, position, "result", is_state);
  }

  /// In the order of the signature. Only state may be left out.
  std::vector<std::optional<Tensor>> in_order(std::span<const spool_tensor> inputs) const {
    const std::vector<Port>& ports = signature.inputs;
    const auto is_state = [&](const std::string& input) { return feedback.gives(input); };
    std::vector<std::optional<Tensor>> tensors(ports.size());
    for (std::size_t position = 0; position < inputs.size(); ++position) {
      const std::size_t port = find_port(ports, inputs[position].name, position, "input", is_state);
      if (tensors[port]) fail("input {} is given twice", quote(ports[port].name));
      tensors[port] = spool::with_context([&] { return "input " + quote(ports[port].name); },
                                          [&] { return borrow_checked(inputs[position]); });
    }
    for (std::size_t port = 0; port < ports.size(); ++port) {
      if (tensors[port] || is_state(ports[port].name)) continue;
      fail("input {} ({}) is missing", quote(ports[port].name), ports[port].type);
    }
    return tensors;
  }

  std::vector<Tensor> call(const spool_tensor* inputs, std::size_t count,
                           std::span<const std::size_t> wanted,
                           spool::vm::Observer* also = nullptr) const {
    const auto tensors = in_order(required(inputs, count, "inputs"));
    if (!feedback.links().empty()) return feedback.call(index, tensors, wanted, also);
    std::vector<spool::DeviceTensor> values;
    values.reserve(tensors.size());
    for (const std::optional<Tensor>& tensor : tensors) values.push_back(machine.lend(*tensor));
    machine.call(index, values, also);
    return machine.release(values, wanted);
  }

  /// The values of these names. Those that are not results are captured as the call goes by.
  std::vector<Tensor> call_for(const spool_tensor* inputs, std::size_t count,
                               std::span<const char* const> names) const {
    const std::vector<Port>& ports = signature.outputs;
    spool::vm::Capture capture(machine.module().program(), index);
    std::vector<std::size_t> wanted;
    std::vector<std::size_t> inner;  // Positions among the names.
    for (const char* name : names) {
      const auto port = std::ranges::find(ports, required(name, "a name"), &Port::name);
      if (port != ports.end()) {
        wanted.push_back(static_cast<std::size_t>(port - ports.begin()));
      } else {
        capture.want(name);
        inner.push_back(wanted.size() + inner.size());
      }
    }
    std::vector<Tensor> values = call(inputs, count, wanted, inner.empty() ? nullptr : &capture);
    for (auto position = inner.begin(); Tensor & captured : capture.take())
      values.insert(values.begin() + static_cast<std::ptrdiff_t>(*position++), std::move(captured));
    return values;
  }

  spool::vm::Machine& machine;
  spool::vm::Feedback& feedback;
  mutable spool::Canceller::Scope cancellable;
  std::size_t index;
  const spool::tape::Signature& signature;
};

}  // namespace

spool_status spool_call(spool_session* session, const char* function, const spool_tensor* inputs,
                        size_t input_count, spool_results** results) {
  return spool_call_for(session, function, inputs, input_count, nullptr, 0, results);
}

spool_status spool_call_for(spool_session* session, const char* function,
                            const spool_tensor* inputs, size_t input_count,
                            const char* const* names, size_t name_count, spool_results** results) {
  return guarded([&] {
    *required(results, "the place for the results") = nullptr;
    const Callee callee(session, function);
    if (name_count > 0) {
      *results = new spool_results(
          callee.call_for(inputs, input_count, required(names, name_count, "names")),
          [&](std::size_t i) { return names[i]; });
      return;
    }
    const std::vector<Port>& ports = callee.signature.outputs;
    std::vector<std::size_t> wanted;
    for (std::size_t port = 0; port < ports.size(); ++port) {
      if (!callee.feedback.takes(ports[port].name)) wanted.push_back(port);
    }
    const auto name = [&](std::size_t i) -> std::string_view { return ports[wanted[i]].name; };
    *results = new spool_results(callee.call(inputs, input_count, wanted), name);
  });
}

void spool_session_cancel(spool_session* session) {
  if (session != nullptr) session->canceller.cancel();
}

spool_status spool_call_into(spool_session* session, const char* function,
                             const spool_tensor* inputs, size_t input_count, spool_buffer* buffers,
                             size_t buffer_count) {
  return guarded([&] {
    const Callee callee(session, function);
    const std::vector<Port>& ports = callee.signature.outputs;
    std::vector<std::size_t> wanted;
    for (const spool_buffer& buffer : required(buffers, buffer_count, "buffers")) {
      if (buffer.capacity > 0) required(buffer.data, "a buffer's data");
      wanted.push_back(callee.find_result(buffer.name, wanted.size()));
    }
    const std::vector<Tensor> results = callee.call(inputs, input_count, wanted);
    for (std::size_t i = 0; i < buffer_count; ++i) {
      buffers[i].size = results[i].byte_size();
      buffers[i].dtype = static_cast<spool_dtype>(results[i].dtype());
      buffers[i].rank = results[i].rank();
      std::ranges::copy(results[i].shape(), buffers[i].shape);
    }
    for (std::size_t i = 0; i < buffer_count; ++i) {
      if (buffers[i].size <= buffers[i].capacity) continue;
      fail("result {} ({}) takes {} bytes, and its buffer has {}", quote(ports[wanted[i]].name),
           results[i], buffers[i].size, buffers[i].capacity);
    }
    for (std::size_t i = 0; i < buffer_count; ++i) {
      std::copy_n(results[i].bytes(), buffers[i].size, static_cast<std::byte*>(buffers[i].data));
    }
  });
}

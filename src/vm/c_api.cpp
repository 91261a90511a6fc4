#include <spool/spool.h>

#include <algorithm>
#include <cstring>

#include "devices/registry.hpp"
#include "vm/handles.hpp"
#include "vm/refusals.hpp"

namespace {

using spool::fail;
using spool::quote;
using spool::Tensor;
using spool::tape::Port;

thread_local std::string last_error;

/// Runs `body`, and turns what it throws into a status and a message.
template <class Body>
spool_status guarded(Body body) noexcept {
  try {
    try {
      body();
      return SPOOL_OK;
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      last_error = error.what();
    } catch (...) {
      last_error = "an import threw something that is not a std::exception";
    }
    return SPOOL_ERROR;
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";  // Short enough not to allocate.
    return SPOOL_OUT_OF_MEMORY;
  }
}

template <class T>
T* required(T* pointer, std::string_view what) {
  if (pointer == nullptr) fail("{} is NULL", what);
  return pointer;
}

template <class T>
std::span<T> required(T* pointer, std::size_t count, std::string_view what) {
  return {count > 0 ? required(pointer, what) : pointer, count};
}

template <class T>
const T* element(const std::vector<T>& list, std::size_t index) {
  return index < list.size() ? &list[index] : nullptr;
}

Tensor borrow_checked(const spool_tensor& described) {
  if (described.dtype < 0 || static_cast<std::size_t>(described.dtype) >= spool::kDTypes.size()) {
    fail("{} is not an element type", described.dtype);
  }
  required(described.shape, described.rank, "its shape");
  Tensor tensor = spool::detail::borrow(described);
  if (tensor.count() > 0) required(described.data, "its data");
  if (reinterpret_cast<std::uintptr_t>(described.data) % byte_size(tensor.dtype()) != 0) {
    fail("its data is not aligned for {}", tensor.dtype());
  }
  return tensor;
}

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
                           std::span<const std::size_t> wanted) const {
    const auto tensors = in_order(required(inputs, count, "inputs"));
    if (!feedback.links().empty()) return feedback.call(index, tensors, wanted);
    std::vector<spool::DeviceTensor> values;
    values.reserve(tensors.size());
    for (const std::optional<Tensor>& tensor : tensors) values.push_back(machine.lend(*tensor));
    machine.call(index, values);
    return machine.release(values, wanted);
  }

  spool::vm::Machine& machine;
  spool::vm::Feedback& feedback;
  std::size_t index;
  const spool::tape::Signature& signature;
};

}  // namespace

const char* spool_error() { return last_error.c_str(); }

const char* spool_version() { return SPOOL_VERSION; }

const char* spool_device(size_t index) {
  return index < spool::device_names().size() ? spool::device_names()[index] : nullptr;
}

size_t spool_results_count(const spool_results* results) {
  return results != nullptr ? results->tensors.size() : 0;
}

const spool_tensor* spool_results_get(const spool_results* results, size_t index) {
  return results != nullptr ? element(results->descriptions, index) : nullptr;
}

void spool_results_free(spool_results* results) { delete results; }

spool_status spool_tape_load(const char* path, spool_tape** tape) {
  return guarded([&] {
    *required(tape, "the place for the tape") = nullptr;
    required(path, "the path");
    *tape = new spool_tape(spool::map_file(path), quote(path));
  });
}

spool_status spool_tape_from_memory(const void* bytes, size_t size, spool_tape** tape) {
  return guarded([&] {
    *required(tape, "the place for the tape") = nullptr;
    const auto given = required(static_cast<const std::byte*>(bytes), size, "the tape's memory");
    *tape = new spool_tape(spool::copy_bytes(given), "the tape");
  });
}

spool_status spool_tape_verify(const spool_tape* tape) {
  return guarded([&] {
    spool::with_context(required(tape, "the tape")->label,
                        [&] { tape->module->file().verify_weights(); });
  });
}

spool_status spool_tape_save(const spool_tape* tape, const char* path) {
  return guarded([&] {
    spool::write_file(required(path, "the path"),
                      required(tape, "the tape")->module->file().bytes());
  });
}

void spool_tape_free(spool_tape* tape) { delete tape; }

const spool_signature* spool_tape_function(const spool_tape* tape, size_t index) {
  return tape != nullptr ? element(tape->functions, index) : nullptr;
}

const spool_signature* spool_tape_import(const spool_tape* tape, size_t index) {
  return tape != nullptr ? element(tape->imports, index) : nullptr;
}

const spool_port* spool_tape_global(const spool_tape* tape, size_t index) {
  return tape != nullptr ? element(tape->globals, index) : nullptr;
}

const spool_metadata* spool_tape_metadata(const spool_tape* tape, size_t index) {
  return tape != nullptr ? element(tape->metadata, index) : nullptr;
}

spool_status spool_session_create(const spool_tape* tape, const spool_session_options* options,
                                  spool_session** session) {
  return guarded([&] {
    *required(session, "the place for the session") = nullptr;
    spool_session_options given{};
    if (options != nullptr) {
      if (options->struct_size == 0) fail("the options' struct_size is not set");
      std::memcpy(&given, options, std::min(options->struct_size, sizeof(given)));
    }
    spool::vm::Limits limits;
    if (given.max_memory != 0) limits.memory = given.max_memory;
    if (given.max_call_depth != 0) limits.call_depth = given.max_call_depth;
    if (given.max_steps != 0) limits.steps = given.max_steps;
    spool::vm::Links state;
    for (const spool_feedback& link : required(given.state, given.state_count, "the state")) {
      const char* output = required(link.output, "the state's output");
      if (!state.emplace(output, required(link.input, "the state's input")).second) {
        fail("the state {} is given twice", quote(output));
      }
    }
    const char* name = given.device != nullptr ? given.device : "cpu";
    auto device = spool::open_device(name, given.threads);
    spool::vm::check_runs_on(required(tape, "the tape")->module->program(), name);
    *session = new spool_session(*tape, std::move(device), limits, state);
  });
}

void spool_session_free(spool_session* session) { delete session; }

const spool_feedback* spool_session_feedback(const spool_session* session, size_t index) {
  return session != nullptr ? element(session->links, index) : nullptr;
}

spool_status spool_session_reset(spool_session* session) {
  return guarded([&] { required(session, "the session")->feedback.hold({}); });
}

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
    const std::vector<Port>& ports = callee.signature.outputs;
    std::vector<std::size_t> wanted;
    for (const char* name : required(names, name_count, "names")) {
      wanted.push_back(callee.find_result(required(name, "a name"), 0));
    }
    for (std::size_t port = 0; port < ports.size() && name_count == 0; ++port) {
      if (!callee.feedback.takes(ports[port].name)) wanted.push_back(port);
    }
    const auto name = [&](std::size_t i) -> std::string_view { return ports[wanted[i]].name; };
    *results = new spool_results(callee.call(inputs, input_count, wanted), name);
  });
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
    for (std::size_t i = 0; i < buffer_count; ++i) buffers[i].size = results[i].byte_size();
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

spool_status spool_import_return(spool_import_call* call, const spool_tensor* result) {
  return guarded([&] {
    const Tensor tensor = borrow_checked(*required(result, "the result"));
    required(call, "the call")->results.push_back(tensor.clone());
  });
}

spool_status spool_session_bind(spool_session* session, const char* import,
                                spool_import_fn function, void* context) {
  return guarded([&] {
    required(function, "the function");
    const auto call_host = [function, context](std::span<const Tensor> inputs) {
      std::vector<spool_tensor> described;
      for (const Tensor& input : inputs)
        described.push_back(spool::detail::describe(nullptr, input));
      spool_import_call call;
      if (const char* message = function(context, described.data(), described.size(), &call)) {
        throw spool::Error(message);
      }
      return std::move(call.results);
    };
    required(session, "the session")->machine.bind(required(import, "the name"), call_host);
  });
}

spool_status spool_session_get_global(spool_session* session, const char* name,
                                      spool_results** results) {
  return guarded([&] {
    *required(results, "the place for the results") = nullptr;
    Tensor value = required(session, "the session")->machine.global(required(name, "the name"));
    *results = new spool_results({std::move(value)}, [&](std::size_t) { return name; });
  });
}

spool_status spool_session_set_global(spool_session* session, const spool_tensor* value) {
  return guarded([&] {
    const char* name = required(required(value, "the value")->name, "the value's name");
    required(session, "the session")->machine.set_global(name, borrow_checked(*value));
  });
}

spool_status spool_session_set_metadata(spool_session* session, const char* key,
                                        const char* value) {
  return guarded([&] {
    required(session, "the session")
        ->machine.set_metadata(required(key, "the key"), required(value, "the value"));
  });
}

spool_status spool_session_save(spool_session* session, const char* path) {
  return guarded(
      [&] { required(session, "the session")->machine.save(required(path, "the path")); });
}

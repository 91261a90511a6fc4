// The C API for tapes, sessions and their state. Calls and breakpoints have files of their own.
#include <spool/spool.h>

#include <algorithm>
#include <cstring>

#include "devices/registry.hpp"
#include "vm/c_guards.hpp"
#include "vm/handles.hpp"
#include "vm/nan_trap.hpp"
#include "vm/refusals.hpp"

namespace {

using spool::fail;
using spool::quote;
using spool::Tensor;
using spool::vm::borrow_checked;
using spool::vm::guarded;
using spool::vm::required;

template <class T>
const T* element(const std::vector<T>& list, std::size_t index) {
  return index < list.size() ? &list[index] : nullptr;
}

/// The caller may have been compiled against an older header, or a newer one.
spool_session_options read_options(const spool_session_options* options) {
  spool_session_options known{};
  if (options == nullptr) return known;
  if (options->struct_size == 0) fail("the options' struct_size is not set");
  const std::span bytes(reinterpret_cast<const char*>(options), options->struct_size);
  const std::size_t common = std::min(bytes.size(), sizeof(known));
  if (std::ranges::any_of(bytes.subspan(common), std::identity()))
    fail("the options set a field that Spool {} does not have", spool_version());
  std::memcpy(&known, options, common);
  return known;
}

}  // namespace

const char* spool_error() { return spool::vm::last_error().c_str(); }

const char* spool_version() { return SPOOL_VERSION; }

const char* spool_device(size_t index) {
  const char* name = nullptr;
  guarded([&] {
    if (index < spool::device_names().size()) name = spool::device_names()[index];
  });
  return name;
}

const char* spool_limit_name(size_t index) {
  return index < spool::limit_names().size() ? spool::limit_names()[index] : nullptr;
}

spool_status spool_get_limit(const char* name, uint64_t* value) {
  return guarded([&] {
    *required(value, "the place for the value") =
        limit_of(spool::find_limit(required(name, "the name")));
  });
}

spool_status spool_set_limit(const char* name, uint64_t value) {
  return guarded([&] { set_limit(spool::find_limit(required(name, "the name")), value); });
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

spool_status spool_tape_from_bytes(const void* bytes, size_t size, spool_tape** tape) {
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
    const spool_session_options given = read_options(options);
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
    auto made = std::make_unique<spool_session>(*tape, std::move(device), limits, state);
    if (given.trap_nan != 0) made->machine.observe(spool::vm::make_nan_trap());
    *session = made.release();
  });
}

void spool_session_free(spool_session* session) { delete session; }

const spool_feedback* spool_session_feedback(const spool_session* session, size_t index) {
  return session != nullptr ? element(session->links, index) : nullptr;
}

spool_status spool_session_reset(spool_session* session) {
  return guarded([&] { required(session, "the session")->feedback.hold({}); });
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

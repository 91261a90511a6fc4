// The C API as C++. Header-only: a program that includes it links only spool::runtime.
#pragma once

#include <spool/spool.h>
#include <spool/tensor.hpp>

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace spool {
namespace detail {

inline void check(spool_status status) {
  switch (status) {
    case SPOOL_OK: return;
    case SPOOL_OUT_OF_MEMORY: throw std::bad_alloc();
    case SPOOL_CANCELLED: throw Cancelled();
    case SPOOL_LIMIT_EXCEEDED: throw LimitExceeded(spool_error());
    default: throw Error(spool_error());
  }
}

inline NamedTensors adopt(spool_results* results) {
  const std::shared_ptr<spool_results> owner(results, spool_results_free);
  NamedTensors tensors;
  tensors.reserve(spool_results_count(results));
  while (const spool_tensor* result = spool_results_get(results, tensors.size())) {
    const Tensor seen = borrow(*result);
    tensors.push_back({result->name, Tensor(seen.dtype(), seen.shape(), {owner, result->data})});
  }
  return tensors;
}

}  // namespace detail

/// What a function takes or returns, or what a global holds.
struct Port {
  std::string name;
  DType dtype = DType::kF32;
  Shape shape;                          ///< -1 where a size is free.
  std::vector<std::string> size_names;  ///< Such as "batch" where a size is free; "" elsewhere.
  std::vector<std::string> axis_names;  ///< "" where an axis has no name.
};

/// The port's type: "f32[batch, pixel=784]".
inline std::string to_string(const Port& port) {
  std::string text = std::string(to_string(port.dtype)) + "[";
  for (std::size_t axis = 0; axis < port.shape.size(); ++axis) {
    const auto among = [&](const std::vector<std::string>& names) {
      return axis < names.size() ? names[axis] : "";
    };
    std::string size = among(port.size_names).empty() ? "?" : among(port.size_names);
    if (port.shape[axis] >= 0) size = std::to_string(port.shape[axis]);
    const std::string name = among(port.axis_names);
    if (axis > 0) text += ", ";
    if (!name.empty() && name != size) text += name + "=";
    text += size;
  }
  return text + "]";
}

struct Signature {
  std::string name;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

/// A verified program with its weights. Immutable, and cheap to copy.
class Tape {
 public:
  /// Takes ownership of `handle`.
  explicit Tape(spool_tape* handle) : handle_(handle, spool_tape_free) {}

  /// Maps the file. It may be replaced or removed while in use, but not rewritten in place.
  static Tape load(const std::filesystem::path& path) {
    spool_tape* handle = nullptr;
    detail::check(spool_tape_load(path.c_str(), &handle));
    return Tape(handle);
  }

  /// Copies the bytes.
  static Tape from_bytes(std::span<const std::byte> bytes) {
    spool_tape* handle = nullptr;
    detail::check(spool_tape_from_bytes(bytes.data(), bytes.size(), &handle));
    return Tape(handle);
  }

  /// The file appears whole or not at all.
  void save(const std::filesystem::path& path) const {
    detail::check(spool_tape_save(handle(), path.c_str()));
  }

  /// Loading checks everything but the weights, which it does not read. This checks them too.
  void verify() const { detail::check(spool_tape_verify(handle())); }

  std::vector<Signature> functions() const { return signatures(spool_tape_function); }
  std::vector<Signature> imports() const { return signatures(spool_tape_import); }

  /// Refuses an unknown name, and lists those there are.
  Signature function(std::string_view name = "predict") const {
    std::string names;
    for (Signature& signature : functions()) {
      if (signature.name == name) return std::move(signature);
      names += (names.empty() ? "'" : ", '") + signature.name + "'";
    }
    throw Error("the tape has no function '" + std::string(name) + "'; it has " + names);
  }

  std::vector<Port> globals() const {
    std::vector<Port> all;
    while (const spool_port* next = spool_tape_global(handle(), all.size())) {
      all.push_back(port(*next));
    }
    return all;
  }

  /// Free text, such as the metadata of the ONNX model that the tape came from.
  std::map<std::string, std::string> metadata() const {
    std::map<std::string, std::string> all;
    for (std::size_t i = 0; const spool_metadata* next = spool_tape_metadata(handle(), i); ++i) {
      all[next->key] = next->value;
    }
    return all;
  }

  const spool_tape* handle() const { return handle_.get(); }

 private:
  static Port port(const spool_port& from) {
    return {from.name,
            static_cast<DType>(from.dtype),
            Shape({from.shape, from.rank}),
            {from.size_names, from.size_names + from.rank},
            {from.axis_names, from.axis_names + from.rank}};
  }

  std::vector<Signature> signatures(decltype(&spool_tape_function) get) const {
    std::vector<Signature> all;
    while (const spool_signature* next = get(handle(), all.size())) {
      Signature& signature = all.emplace_back();
      signature.name = next->name;
      for (const spool_port& input : std::span(next->inputs, next->input_count)) {
        signature.inputs.push_back(port(input));
      }
      for (const spool_port& output : std::span(next->outputs, next->output_count)) {
        signature.outputs.push_back(port(output));
      }
    }
    return all;
  }

  std::shared_ptr<spool_tape> handle_;
};

/// Zero means the default that `spool_session_options` gives.
struct SessionOptions {
  std::string device = "cpu";
  std::size_t threads = 0;
  std::size_t max_memory = 0;
  std::size_t max_call_depth = 0;
  std::uint64_t max_steps = 0;
  /// The results to feed back, and the inputs that take them: {"present.*", "past_key_values.*"}.
  /// See `spool_feedback`.
  std::map<std::string, std::string> state{};
  /// Fails a call at the first operation that makes a NaN, and names its node. It is slow.
  bool trap_nan = false;
};

struct Location {
  std::string function;
  std::size_t offset = 0;  ///< Of the instruction, as `spool dis` numbers them.
  std::string operation;   ///< The primitive of a launch, or else the instruction's name.
  std::string node;        ///< The node of the model that it came from; may be empty.
};

/// A call that waits at a breakpoint. It is valid until the callback returns, and gives copies.
class Stop {
 public:
  explicit Stop(const spool_stop* handle) : handle_(handle) {}

  /// Where it has stopped, and then each caller.
  std::vector<Location> backtrace() const {
    std::vector<Location> all;
    while (const spool_location* next = spool_stop_location(handle_, all.size()))
      all.push_back({next->function, next->offset, next->operation, next->node});
    return all;
  }
  Location location() const { return backtrace().front(); }

  NamedTensors inputs() const { return get(spool_stop_inputs); }
  /// None if the instruction has yet to run.
  NamedTensors results() const { return get(spool_stop_results); }
  /// An input, a constant, a global or a value that has been computed.
  Tensor value(const std::string& name) const {
    return get(spool_stop_value, name.c_str()).front().tensor;
  }

 private:
  template <class Function, class... Arguments>
  NamedTensors get(Function function, Arguments... arguments) const {
    spool_results* results = nullptr;
    detail::check(function(handle_, arguments..., &results));
    return detail::adopt(results);
  }

  const spool_stop* handle_;
};

/// A tape on a device, with its own globals. Many threads may call one session.
class Session {
 public:
  /// The host's side of an import. Its inputs are valid only while it runs.
  using Import = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;
  /// What it throws fails the call.
  using Breakpoint = std::function<void(const Stop&)>;

  explicit Session(Tape tape, const SessionOptions& options = {}) : tape_(std::move(tape)) {
    std::vector<spool_feedback> state;
    state.reserve(options.state.size());
    for (const auto& [from, to] : options.state) state.push_back({from.c_str(), to.c_str()});
    const spool_session_options c_options{
        sizeof(c_options),  options.device.c_str(), options.threads,
        options.max_memory, options.max_call_depth, options.max_steps,
        state.data(),       state.size(),           options.trap_nan ? 1U : 0U};
    spool_session* handle = nullptr;
    detail::check(spool_session_create(tape_.handle(), &c_options, &handle));
    handle_.reset(handle);
  }

  /// Calls "predict".
  NamedTensors run(const NamedTensors& inputs, const std::vector<std::string>& outputs = {}) {
    return call("predict", inputs, outputs);
  }

  /// Inputs go by name, or by position where the name is empty. The caller owns the results, which
  /// are those in `outputs` or, if it is empty, all that are not fed back.
  NamedTensors call(const std::string& function, const NamedTensors& inputs = {},
                    const std::vector<std::string>& outputs = {}) {
    std::vector<spool_tensor> described;
    described.reserve(inputs.size());
    for (const auto& [name, tensor] : inputs) {
      described.push_back(detail::describe(name.empty() ? nullptr : name.c_str(), tensor));
    }
    std::vector<const char*> names;
    names.reserve(outputs.size());
    for (const std::string& name : outputs) names.push_back(name.c_str());
    spool_results* results = nullptr;
    detail::check(spool_call_for(handle(), function.c_str(), described.data(), described.size(),
                                 names.data(), names.size(), &results));
    return detail::adopt(results);
  }

  /// The calls that are under way throw `Cancelled`. See `spool_session_cancel`.
  void cancel() noexcept { spool_session_cancel(handle()); }

  /// Forgets the results that were to be fed back.
  void reset() { detail::check(spool_session_reset(handle())); }

  /// A function can be called once all the imports that it may call are bound.
  void bind(const std::string& name, Import import) {
    detail::check(spool_session_bind(handle(), name.c_str(), call_import, keep(std::move(import))));
  }

  /// See `spool_session_break`. The session keeps the callback for as long as it lives.
  void break_at(const std::string& where, Breakpoint breakpoint) {
    detail::check(
        spool_session_break(handle(), where.c_str(), call_breakpoint, keep(std::move(breakpoint))));
  }

  /// Removes those that were set with this text; by default, all.
  void unbreak(const std::string& where = {}) {
    detail::check(spool_session_unbreak(handle(), where.empty() ? nullptr : where.c_str()));
  }

  /// A copy of the global.
  Tensor get_global(const std::string& name) const {
    spool_results* results = nullptr;
    detail::check(spool_session_get_global(handle(), name.c_str(), &results));
    return detail::adopt(results).front().tensor;
  }

  void set_global(const std::string& name, const Tensor& value) {
    const spool_tensor described = detail::describe(name.c_str(), value);
    detail::check(spool_session_set_global(handle(), &described));
  }

  /// Sets text for `save` to write.
  void set_metadata(const std::string& key, const std::string& value) {
    detail::check(spool_session_set_metadata(handle(), key.c_str(), value.c_str()));
  }

  /// Writes the tape with this session's present globals, whole or not at all.
  void save(const std::filesystem::path& path) const {
    detail::check(spool_session_save(handle(), path.c_str()));
  }

  const Tape& tape() const { return tape_; }
  spool_session* handle() const { return handle_.get(); }

 private:
  template <class Callback>
  void* keep(Callback callback) {
    static std::mutex mutex;  // A member would keep the session from being moved.
    const std::lock_guard lock(mutex);
    return callbacks_.emplace_back(std::make_shared<Callback>(std::move(callback))).get();
  }

  /// Null, or the message of what `body` throws.
  template <class Body>
  static const char* failure_of(const Body& body) {
    thread_local std::string message;
    try {
      body();
      return nullptr;
    } catch (const std::exception& error) {
      message = error.what();
      return message.c_str();
    }
  }

  static const char* call_breakpoint(void* context, const spool_stop* stop) {
    return failure_of([&] { (*static_cast<Breakpoint*>(context))(Stop(stop)); });
  }

  static const char* call_import(void* context, const spool_tensor* inputs, std::size_t count,
                                 spool_import_call* call) {
    return failure_of([&] {
      std::vector<Tensor> arguments;
      for (const spool_tensor& input : std::span(inputs, count)) {
        arguments.push_back(detail::borrow(input));
      }
      for (const Tensor& result : (*static_cast<Import*>(context))(arguments)) {
        const spool_tensor described = detail::describe(nullptr, result);
        detail::check(spool_import_return(call, &described));
      }
    });
  }

  Tape tape_;
  std::vector<std::shared_ptr<void>> callbacks_;
  std::unique_ptr<spool_session, void (*)(spool_session*)> handle_{nullptr, spool_session_free};
};

/// The devices that work on this machine.
inline std::vector<std::string> devices() {
  std::vector<std::string> names;
  while (const char* name = spool_device(names.size())) names.emplace_back(name);
  return names;
}

/// The process's limits, by name: "max_nodes" and the rest.
inline std::map<std::string, std::uint64_t> limits() {
  std::map<std::string, std::uint64_t> all;
  while (const char* name = spool_limit_name(all.size()))
    detail::check(spool_get_limit(name, &all[name]));
  return all;
}

/// 0 restores the default. Tapes that are loaded and sessions that exist are not affected.
inline void set_limit(const std::string& name, std::uint64_t value) {
  detail::check(spool_set_limit(name.c_str(), value));
}

}  // namespace spool

#include "vm/machine.hpp"

#include <algorithm>
#include <numeric>

#include "core/checked.hpp"
#include "core/waiting.hpp"
#include "vm/signature.hpp"

namespace spool::vm {
namespace {

using Space = tape::Place::Space;

void evict(const tape::Stored& stored) {
  const Tensor& elements = stored.elements;
  spool::evict(elements.storage(), {elements.bytes(), elements.byte_size()});
}

template <class Named>
std::size_t index_of(const std::vector<Named>& list, std::string_view name, std::string_view kind) {
  const auto found = std::ranges::find(list, name, &Named::name);
  if (found == list.end()) {
    fail("the tape has no {} {}; it has {}", kind, quote(name), quote_names(list));
  }
  return static_cast<std::size_t>(found - list.begin());
}

/// Holds a machine's lock, unless this thread is inside one of its imports and has it already.
class Access {
 public:
  enum Kind : std::uint8_t { kReads, kWrites };

  Access(std::shared_timed_mutex& mutex, Kind kind) : mutex_(&mutex), kind_(kind) {
    const Access* held = outer_;
    while (held != nullptr && held->mutex_ != mutex_) held = held->outer_;
    if (held == nullptr) {
      if (kind == kWrites) alone_ = await_lock<std::unique_lock>(mutex);
      if (kind == kReads) together_ = await_lock<std::shared_lock>(mutex);
    } else if (kind == kWrites || held->kind_ == kWrites) {
      fail(
          "an import cannot use the session that called it, where either changes its state; nor "
          "can a breakpoint");
    }
    innermost = this;
  }
  Access(const Access&) = delete;
  Access& operator=(const Access&) = delete;
  ~Access() { innermost = outer_; }

 private:
  static inline thread_local const Access* innermost = nullptr;

  const Access* outer_ = innermost;
  const std::shared_timed_mutex* mutex_;
  Kind kind_;
  std::unique_lock<std::shared_timed_mutex> alone_;
  std::shared_lock<std::shared_timed_mutex> together_;
};

}  // namespace

Machine::Machine(std::shared_ptr<const Module> module, std::unique_ptr<Device> device,
                 const Limits& limits)
    : state_{std::move(module), std::move(device), limits} {
  std::size_t splat_bytes = 0;
  const tape::Program& program = state_.module->program();
  for (const auto* list : {&program.constants, &program.globals}) {
    for (const tape::Stored& stored : *list) {
      if (stored.is_splat())
        splat_bytes = saturating_add(splat_bytes, byte_size(stored.dtype(), stored.shape));
    }
  }
  limits.check_memory(splat_bytes, "the tape's tensors");
  for (const tape::Stored& stored : program.globals) state_.globals.push_back(upload(stored));
  state_.constants.resize(program.constants.size());
  state_.imports.resize(program.imports.size());
  is_prepared_.resize(program.functions.size());
}

DeviceTensor Machine::upload(const tape::Stored& stored) const {
  DeviceTensor uploaded = device().upload(stored.tensor());
  if (uploaded.buffer != stored.elements.storage()) evict(stored);
  return uploaded;
}

void Machine::prepare(std::size_t function) {
  if (is_prepared_[function]) return;
  const tape::Program& program = module().program();
  for (const std::size_t import : module().imports_of(function)) {
    if (!state_.imports[import])
      fail("import {} is not bound", quote(program.imports[import].name));
  }
  for (const tape::Instruction* instruction : module().reachable_code(function)) {
    for (const auto& [place, view] : instruction->tensors) {
      if (place.space == Space::kConstant && !state_.constants[place.index].buffer)
        state_.constants[place.index] = upload(program.constants[place.index]);
    }
    // One by one and now: the call itself would hold both copies of them all at its peak.
    for (const auto& [space, index] : instruction->tensor_results) {
      if (space != Space::kGlobal ||
          state_.globals[index].buffer != program.globals[index].elements.storage())
        continue;
      state_.globals[index] = device().clone(state_.globals[index]);
      evict(program.globals[index]);
    }
  }
  is_prepared_[function] = true;
}

void Machine::bind(std::string_view import, Import function) {
  const Access access(state_mutex_, Access::kWrites);
  state_.imports[index_of(module().program().imports, import, "import")] = std::move(function);
}

void Machine::observe(std::shared_ptr<Observer> observer) {
  const Access access(state_mutex_, Access::kWrites);
  observers_.push_back(std::move(observer));
  has_observers_ = true;
}

std::size_t Machine::forget_observers(const std::function<bool(const Observer&)>& is_unwanted) {
  const Access access(state_mutex_, Access::kWrites);
  const std::size_t count =
      std::erase_if(observers_, [&](const auto& each) { return is_unwanted(*each); });
  has_observers_ = !observers_.empty();
  return count;
}

std::vector<Tensor> Machine::call(std::size_t function, std::span<const Tensor> inputs) {
  std::vector<DeviceTensor> values;
  values.reserve(inputs.size());
  for (const Tensor& input : inputs) values.push_back(lend(input));
  call(function, values);
  std::vector<std::size_t> all(values.size());
  std::iota(all.begin(), all.end(), 0);
  return release(values, all);
}

DeviceTensor Machine::lend(const Tensor& tensor) const {
  return device().upload(Tensor::borrow(tensor.dtype(), tensor.shape(), tensor.bytes()));
}

void Machine::call(std::size_t function, std::vector<DeviceTensor>& values, Observer* also) {
  const tape::Program& program = module().program();
  check_ports(program.functions[function].signature.inputs, values, "input");

  const bool is_observed = also != nullptr || has_observers_;
  const bool runs_alone = is_observed || module().assigns_globals(function);
  const Access access(state_mutex_, runs_alone ? Access::kWrites : Access::kReads);

  std::list<Interpreter> mine;
  {
    const std::lock_guard lock(idle_mutex_);
    prepare(function);
    if (!idle_.empty()) mine.splice(mine.begin(), idle_, idle_.begin());
  }
  if (mine.empty()) mine.emplace_back(state_);
  // After a failure the interpreter is dropped; the next call makes another.
  if (is_observed) {
    call_observed(mine.front(), function, values, also);
  } else {
    mine.front().call(function, values);
    check_ports(program.functions[function].signature.outputs, values, "result");
  }
  const std::lock_guard lock(idle_mutex_);
  idle_.splice(idle_.begin(), mine);
}

void Machine::call_observed(Interpreter& interpreter, std::size_t function,
                            std::vector<DeviceTensor>& values, Observer* also) {
  std::vector<Observer*> all;
  for (const std::shared_ptr<Observer>& observer : observers_) all.push_back(observer.get());
  if (also != nullptr) all.push_back(also);
  std::vector<DeviceTensor> globals = state_.globals;  // Nothing overwrites their buffers.
  try {
    interpreter.call(function, values, all);
    check_ports(module().program().functions[function].signature.outputs, values, "result");
  } catch (...) {
    state_.globals = std::move(globals);
    throw;
  }
}

std::vector<Tensor> Machine::release(std::vector<DeviceTensor>& values,
                                     std::span<const std::size_t> wanted) const {
  std::size_t bytes = 0;
  for (const std::size_t index : wanted)
    bytes = saturating_add(bytes, byte_size(values[index].dtype, values[index].shape));
  state_.limits.check_memory(bytes, "the results");

  std::vector<Tensor> results;
  results.reserve(wanted.size());
  for (const std::size_t index : wanted) results.push_back(device().download(values[index]));
  values.clear();
  for (Tensor& result : results) {
    if (result.storage().use_count() != 1) result = result.clone();
  }
  return results;
}

DeviceTensor& Machine::find_global(std::string_view name) {
  return state_.globals[index_of(module().program().globals, name, "global")];
}

Tensor Machine::global(std::string_view name) {
  const Access access(state_mutex_, Access::kReads);
  return state_.device->download(find_global(name)).clone();
}

void Machine::set_global(std::string_view name, const Tensor& value) {
  const Access access(state_mutex_, Access::kWrites);
  DeviceTensor& global = find_global(name);
  const tape::Port port{std::string(name), Type::of(global.dtype, global.shape)};
  check_ports({&port, 1}, {&value, 1}, "global");
  global = state_.device->upload(value.clone());
}

void Machine::set_metadata(const std::string& key, std::string value) {
  const Access access(state_mutex_, Access::kWrites);
  metadata_[key] = std::move(value);
}

void Machine::save(const std::filesystem::path& path,
                   const std::function<void(tape::Program&)>& amend) {
  // Otherwise damage would be given a fresh checksum.
  with_context("cannot save the tape", [&] { module().file().verify_weights(); });
  const Access access(state_mutex_, Access::kReads);
  tape::Program program = module().program();
  for (std::size_t i = 0; i < program.globals.size(); ++i) {
    program.globals[i] =
        tape::Stored::of(program.globals[i].name, state_.device->download(state_.globals[i]));
  }
  for (const auto& [key, value] : metadata_) program.metadata[key] = value;
  if (amend) amend(program);
  tape::save(program, path);
  module().file().evict();
}

std::size_t Machine::workspace_bytes() {
  const std::lock_guard lock(idle_mutex_);
  std::size_t bytes = 0;
  for (const Interpreter& interpreter : idle_) bytes += interpreter.workspace_bytes();
  return bytes;
}

}  // namespace spool::vm

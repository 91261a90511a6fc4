#include "vm/machine.hpp"

#include <algorithm>
#include <numeric>

#include "vm/signature.hpp"

namespace spool::vm {
namespace {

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

  Access(std::shared_mutex& mutex, Kind kind) : mutex_(&mutex), kind_(kind) {
    const Access* held = outer_;
    while (held != nullptr && held->mutex_ != mutex_) held = held->outer_;
    if (held == nullptr) {
      if (kind == kWrites) alone_ = std::unique_lock(mutex);
      if (kind == kReads) together_ = std::shared_lock(mutex);
    } else if (kind == kWrites || held->kind_ == kWrites) {
      fail("an import cannot use the session that called it, where either changes its state");
    }
    innermost = this;
  }
  Access(const Access&) = delete;
  Access& operator=(const Access&) = delete;
  ~Access() { innermost = outer_; }

 private:
  static inline thread_local const Access* innermost = nullptr;

  const Access* outer_ = innermost;
  const std::shared_mutex* mutex_;
  Kind kind_;
  std::unique_lock<std::shared_mutex> alone_;
  std::shared_lock<std::shared_mutex> together_;
};

}  // namespace

Machine::Machine(std::shared_ptr<const Module> module, std::unique_ptr<Device> device,
                 const Limits& limits)
    : state_{std::move(module), std::move(device), limits} {
  std::size_t splat_bytes = 0;
  const auto upload = [&](const tape::Stored& stored) {
    if (stored.is_splat()) splat_bytes += byte_size(stored.dtype(), stored.shape);
    limits.check_memory(splat_bytes, "the tape's tensors");
    return state_.device->upload(stored.tensor());
  };
  const tape::Program& program = state_.module->program();
  std::ranges::transform(program.constants, std::back_inserter(state_.constants), upload);
  std::ranges::transform(program.globals, std::back_inserter(state_.globals), upload);
  state_.imports.resize(program.imports.size());
}

void Machine::bind(std::string_view import, Import function) {
  const Access access(state_mutex_, Access::kWrites);
  state_.imports[index_of(module().program().imports, import, "import")] = std::move(function);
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

void Machine::call(std::size_t function, std::vector<DeviceTensor>& values) {
  const tape::Program& program = module().program();
  check_ports(program.functions[function].signature.inputs, values, "input");

  const Access access(state_mutex_,
                      module().assigns_globals(function) ? Access::kWrites : Access::kReads);
  for (std::size_t import = 0; import < state_.imports.size(); ++import) {
    if (!state_.imports[import])
      fail("import {} is not bound", quote(program.imports[import].name));
  }

  std::list<Interpreter> mine;
  if (const std::lock_guard lock(idle_mutex_); !idle_.empty()) {
    mine.splice(mine.begin(), idle_, idle_.begin());
  }
  if (mine.empty()) mine.emplace_back(state_);
  // After a failure the interpreter is dropped; the next call makes another.
  mine.front().call(function, values);
  check_ports(program.functions[function].signature.outputs, values, "result");
  const std::lock_guard lock(idle_mutex_);
  idle_.splice(idle_.begin(), mine);
}

std::vector<Tensor> Machine::release(std::vector<DeviceTensor>& values,
                                     std::span<const std::size_t> wanted) const {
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

void Machine::save(const std::filesystem::path& path) {
  // Otherwise damage would be given a fresh checksum.
  with_context("cannot save the tape", [&] { module().file().verify_weights(); });
  const Access access(state_mutex_, Access::kReads);
  tape::Program program = module().program();
  for (std::size_t i = 0; i < program.globals.size(); ++i) {
    program.globals[i] =
        tape::Stored::of(program.globals[i].name, state_.device->download(state_.globals[i]));
  }
  tape::save(program, path);
}

std::size_t Machine::workspace_bytes() {
  const std::lock_guard lock(idle_mutex_);
  std::size_t bytes = 0;
  for (const Interpreter& interpreter : idle_) bytes += interpreter.workspace_bytes();
  return bytes;
}

}  // namespace spool::vm

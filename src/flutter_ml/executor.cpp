#include "flutter_ml/executor.hpp"

#include <spool/compile.hpp>

#include <algorithm>
#include <chrono>

#include "devices/registry.hpp"
#include "ops/elementwise.hpp"
#include "ops/views.hpp"
#include "vm/handles.hpp"

namespace spool::flutter_ml {
namespace {

constexpr std::size_t kMostTapes = 256;
constexpr std::size_t kMostBytes = std::size_t{1} << 30;  ///< Of their code and their temporaries.

/// The VM overwrites a buffer only if it is its sole owner. A loan looks so, while the executor
/// still has the buffer if the call fails before it starts, as for want of memory.
struct Loan {
  static Buffer of(const Buffer& buffer) { return {buffer.get(), Loan{buffer}}; }
  static Buffer settled(const Buffer& buffer) {
    const Loan* loan = std::get_deleter<Loan>(buffer);
    return loan != nullptr ? loan->lent : buffer;
  }
  void operator()(const void*) const {}

  Buffer lent;
};

Tensor arguments_as(DType dtype, std::span<const Word> words) {
  Tensor all = Tensor::uninitialized(dtype, {std::ssize(words)});
  if (dtype == DType::kF32) {
    std::ranges::transform(words, all.mutable_values<float>().begin(), &Word::real);
  } else {
    std::ranges::transform(words, all.mutable_values<std::int64_t>().begin(), &Word::integer);
  }
  return all;
}

/// Upstream's hash of an element's position, from -1 to 1.
double uniform(std::uint32_t position, std::uint32_t seed) {
  std::uint32_t bits = position ^ seed;
  bits = (bits ^ (bits >> 16)) * 0x7FEB352DU;
  bits = (bits ^ (bits >> 15)) * 0x846CA68BU;
  return 2.0 * (bits ^ (bits >> 16)) / UINT32_MAX - 1;
}

}  // namespace

Executor::Executor(Options options)
    : options_(std::move(options)),
      device_(open_device(options_.device, options_.threads)),
      compiled_(kMostTapes, kMostBytes) {}

void Executor::load(std::string_view name, const Tensor& tensor) {
  if (name.empty()) fail("a tensor's name cannot be empty");
  vm::Limits().check_memory(tensor.byte_size(), quote(name));
  DeviceTensor own = device_->upload(tensor);
  if (own.buffer.get() == tensor.bytes()) own = device_->clone(own);
  tensors_.insert_or_assign(std::string(name), std::move(own));
}

const DeviceTensor& Executor::find(std::string_view name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) fail("there is no tensor {}", quote(name));
  return found->second;
}

Tensor Executor::retrieve(std::string_view name) const { return device_->download(find(name)); }

void Executor::fill_uniform(std::string_view name, float scale, std::int32_t seed) {
  Tensor tensor = Tensor::uninitialized(DType::kF32, find(name).shape);
  std::uint32_t position = 0;
  for (float& element : tensor.mutable_values<float>())
    element = static_cast<float>(uniform(position++, static_cast<std::uint32_t>(seed)) * scale);
  tensors_.find(name)->second = device_->upload(tensor);
}

void Executor::free(std::string_view name) {
  if (const auto found = tensors_.find(name); found != tensors_.end()) tensors_.erase(found);
}

const Shape* Executor::shape(std::string_view name) const {
  const auto found = tensors_.find(name);
  return found != tensors_.end() ? &found->second.shape : nullptr;
}

std::vector<std::string_view> Executor::names() const {
  std::vector<std::string_view> all;
  for (const auto& [name, tensor] : tensors_) all.push_back(name);
  std::ranges::sort(all);
  return all;
}

void Executor::run(const Script& script) {
  if (script.instructions.empty()) return;
  const std::vector<Binding> bindings =
      flutter_ml::bind(script, [&](std::string_view name) { return shape(name); });
  std::string structure = structure_of(script, bindings);
  std::optional<Compiled> compiled = compiled_.take(structure);
  if (!compiled) compiled = compile(script, bindings);

  const auto keep = [&] {
    std::size_t bytes = structure.size();
    if (const auto& machine = compiled->machine)
      bytes += machine->workspace_bytes() + machine->module().file().bytes().size();
    compiled_.keep(std::move(structure), std::move(*compiled), bytes);
  };
  try {
    execute(script, *compiled);
  } catch (const Error&) {
    keep();  // Other arguments or data may do.
    throw;
  }
  keep();
}

Executor::Compiled Executor::compile(const Script& script, std::span<const Binding> bindings) {
  const auto start = std::chrono::steady_clock::now();
  Compiled compiled;
  Graph graph;
  std::map<DType, Value> arguments;
  const auto tensor = [&](std::size_t place) {
    compiled.reads.push_back(place);
    return graph.inputs.emplace_back(
        input(fmt::format("tensor {}", place), Type::of(DType::kF32, *bindings[place].shape)));
  };
  const auto argument = [&](std::size_t place, DType dtype) {
    Value& all = arguments[dtype];
    if (!all)
      all = input(fmt::format("{} arguments", dtype),
                  Type::of(dtype, {std::ssize(script.arguments)}));
    return squeeze(ops::narrow(all, 0, static_cast<std::int64_t>(place), 1));
  };
  Translation translation = translate(script, bindings, {tensor, argument});

  for (const auto& [dtype, all] : arguments) {
    compiled.argument_types.push_back(dtype);
    graph.inputs.push_back(all);
  }
  compiled.may_overwrite.resize(bindings.size());
  for (const auto& [place, value] : translation.writes) {
    compiled.writes.push_back(place);
    // A check is seen only afterwards, so a tape that has one must leave the old values whole.
    compiled.may_overwrite[place] = translation.checks.empty();
    graph.outputs.push_back({fmt::format("tensor {}", place), value});
  }
  Values offenders;
  for (const Check& check : translation.checks) {
    compiled.checks.push_back(check);
    offenders.push_back(check.offender);
  }
  if (!offenders.empty()) graph.outputs.push_back({"checks", stack(offenders)});
  compiled.bounds = std::move(translation.bounds);
  if (!graph.outputs.empty()) {
    compiled.machine = std::make_unique<vm::Machine>(
        spool::compile(graph).handle()->module, open_device(options_.device, options_.threads));
  }

  ++compilations_;
  for (const auto& [fault, message] : translation.warnings) {
    if (warned_.insert(fault).second && options_.warn) options_.warn(message);
  }
  if (options_.note) {
    const std::chrono::duration<double, std::milli> taken =
        std::chrono::steady_clock::now() - start;
    options_.note(fmt::format("compiled a tape of {} instructions on {} tensors in {:.1f} ms",
                              script.instructions.size(), script.names.size(), taken.count()));
  }
  return compiled;
}

void Executor::execute(const Script& script, const Compiled& compiled) {
  enforce(compiled.bounds, script);
  if (!compiled.machine) return;

  std::vector<DeviceTensor> values;
  values.reserve(compiled.reads.size() + compiled.argument_types.size());
  for (const std::size_t place : compiled.reads) {
    // Tensors share a buffer after a COPY, until one of them is written.
    const auto& [dtype, shape, buffer] = find(script.names[place]);
    const bool is_lent = compiled.may_overwrite[place] && buffer.use_count() == 1;
    values.push_back({dtype, shape, is_lent ? Loan::of(buffer) : buffer});
  }
  for (const DType dtype : compiled.argument_types)
    values.push_back(device_->upload(arguments_as(dtype, script.arguments)));

  compiled.machine->call(0, values);

  if (!compiled.checks.empty()) {
    const Tensor offenders = device_->download(values.back());
    for (std::size_t i = 0; i < compiled.checks.size(); ++i) {
      const float offender = offenders.values<float>()[i];
      if (offender != -ops::kInfinite) compiled.checks[i].enforce(script, offender);
    }
  }
  for (std::size_t i = 0; i < compiled.writes.size(); ++i)
    tensors_.find(script.names[compiled.writes[i]])->second.buffer =
        Loan::settled(values[i].buffer);
}

}  // namespace spool::flutter_ml

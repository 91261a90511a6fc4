#include "flutter_ml/executor.hpp"

#include <algorithm>
#include <chrono>

#include "core/heap.hpp"
#include "core/limits.hpp"
#include "devices/registry.hpp"

namespace spool::flutter_ml {
namespace {

constexpr std::size_t kMostTapes = 256;
constexpr std::size_t kMostBytes = std::size_t{1} << 30;  ///< Of their code and their temporaries.
constexpr std::size_t kLoadedBetweenTrims = std::size_t{64} << 20;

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
  const std::string what = quote(name);
  check_limit(Limit::kRank, tensor.rank(), what);
  check_limit(Limit::kMemory, tensor.byte_size(), what);
  DeviceTensor own = device_->upload(tensor);
  if (own.buffer.get() == tensor.bytes()) own = device_->clone(own);
  tensors_.insert_or_assign(std::string(name), std::move(own));
  loaded_bytes_ += tensor.byte_size();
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
  std::optional<CompiledScript> compiled = compiled_.take(structure);
  if (!compiled) compiled = compile(script, bindings);

  std::vector<DeviceTensor*> tensors;
  tensors.reserve(script.names.size());
  for (const std::string_view name : script.names) {
    const auto found = tensors_.find(name);
    tensors.push_back(found != tensors_.end() ? &found->second : nullptr);
  }
  const auto keep = [&] {
    const std::size_t bytes = structure.size() + compiled->bytes();
    compiled_.keep(std::move(structure), std::move(*compiled), bytes);
  };
  try {
    compiled->run(script, tensors);
  } catch (const Error&) {
    keep();  // Other arguments or data may do.
    throw;
  }
  keep();
}

CompiledScript Executor::compile(const Script& script, std::span<const Binding> bindings) {
  const auto start = std::chrono::steady_clock::now();
  CompiledScript compiled(script, bindings,
                          [&] { return open_device(options_.device, options_.threads); });
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;

  ++compilations_;
  // New shapes fit badly into the holes that large tensors of the old ones have left.
  if (loaded_bytes_ > kLoadedBetweenTrims) {
    trim_heap();
    loaded_bytes_ = 0;
  }
  for (const auto& [fault, message] : compiled.warnings()) {
    if (warned_.insert(fault).second && options_.warn) options_.warn(message);
  }
  if (options_.note) {
    options_.note(fmt::format("compiled a tape of {} instructions on {} tensors in {:.1f} ms",
                              script.instructions.size(), script.names.size(), taken.count()));
  }
  return compiled;
}

}  // namespace spool::flutter_ml

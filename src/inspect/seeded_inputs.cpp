#include "inspect/seeded_inputs.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>

#include "core/checked.hpp"
#include "core/limits.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"

namespace spool {
namespace {

bool is_past_length(const std::string& size) {
  return size.starts_with("past") && size.find('+') == std::string::npos;
}

bool is_total_length(const std::string& size) {
  return size.starts_with("total") || (size.starts_with("past") && !is_past_length(size));
}

bool is_cache(const Port& port) { return std::ranges::any_of(port.size_names, is_past_length); }

bool is_mask(const Port& port) { return std::ranges::any_of(port.size_names, is_total_length); }

/// None unless the function is a decoder's.
std::optional<std::int64_t> past_length(const Signature& function, const Seeding& seeding) {
  // These come first, since a size that was fixed in compiling has lost its name.
  for (const auto& [name, size] : seeding.dims) {
    if (is_past_length(name)) return size;
  }
  const auto cache = std::ranges::find_if(function.inputs, is_cache);
  if (cache == function.inputs.end()) return std::nullopt;
  return seeding.state.contains(cache->name) ? 0 : seeding.default_size;
}

/// The input whose axis 1 counts a decoder's new tokens; or null.
const Port* tokens_of(const Signature& function) {
  const auto found = std::ranges::find_if(function.inputs, [](const Port& port) {
    return port.shape.size() > 1 && !is_cache(port) && !is_mask(port);
  });
  return found != function.inputs.end() ? &*found : nullptr;
}

Shape seeded_shape(const Port& port, const Seeding& seeding, std::optional<std::int64_t> total) {
  Shape shape = port.shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] >= 0) continue;
    const std::string& name = port.size_names[axis];
    shape[axis] = total && is_total_length(name) ? *total : seeding.default_size;
    if (seeding.dims.contains(name)) shape[axis] = seeding.dims.at(name);
  }
  return shape;
}

Tensor seeded_tensor(DType dtype, const Shape& shape, std::mt19937& random) {
  Tensor tensor = Tensor::uninitialized(dtype, shape);
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    const double from_0_to_2 = static_cast<double>(random()) * 0x1p-31;
    store(dtype, tensor.mutable_bytes(), i,
          Scalar::of(dtype, is_float(dtype) ? from_0_to_2 - 1 : std::floor(from_0_to_2)));
  }
  return tensor;
}

}  // namespace

void check_dims(std::span<const Signature> functions, const Seeding& seeding) {
  std::set<std::string> free;
  for (const Signature& function : functions) {
    for (const Port& input : function.inputs) {
      if (!seeding.state.contains(input.name))
        free.insert(input.size_names.begin(), input.size_names.end());
    }
  }
  free.erase("");
  for (const auto& [name, size] : seeding.dims) {
    if (free.contains(name)) continue;
    fail("no input{} has a free size {}; they have {}",
         seeding.state.empty() ? "" : " but the state", quote(name),
         free.empty() ? "none" : join(free, quote));
  }
}

NamedTensors seeded_inputs(const Signature& function, const Seeding& seeding) {
  const std::optional<std::int64_t> past = past_length(function, seeding);
  std::optional<std::int64_t> total;
  if (const Port* tokens = tokens_of(function); past && tokens != nullptr)
    total = checked_add(*past, seeded_shape(*tokens, seeding, {})[1]);

  std::vector<Port> ports = function.inputs;
  std::erase_if(ports, [&](const Port& port) { return seeding.state.contains(port.name); });
  std::uint64_t bytes = 0;
  for (Port& port : ports) {
    port.shape = seeded_shape(port, seeding, total);
    with_context("input " + quote(port.name), [&] {
      bytes = saturating_add(bytes, byte_size(port.dtype, port.shape));
      check_limit(Limit::kMemory, bytes, "the seeded inputs");
    });
  }

  std::mt19937 random;
  NamedTensors inputs;
  for (const Port& port : ports) {
    std::optional<double> all;
    if (total && is_mask(port)) all = 1;
    if (past && port.name == "use_cache_branch") all = *past > 0 ? 1 : 0;  // Optimum's.
    inputs.push_back({port.name, all ? filled(port.dtype, port.shape, Scalar::of(port.dtype, *all))
                                     : seeded_tensor(port.dtype, port.shape, random)});
  }
  return inputs;
}

void extend_masks(const Signature& function, NamedTensors& inputs) {
  const Port* tokens = tokens_of(function);
  const Tensor* given = tokens != nullptr ? inputs.find(tokens->name) : nullptr;
  if (given == nullptr || given->rank() < 2 || !past_length(function, {})) return;
  const std::int64_t added = given->shape()[1];
  for (NamedTensor& input : inputs) {
    const auto port = std::ranges::find(function.inputs, input.name, &Port::name);
    if (port == function.inputs.end() || !is_mask(*port)) continue;
    Shape shape = input.tensor.shape();
    for (std::size_t axis = 0; axis < port->shape.size(); ++axis) {
      if (is_total_length(port->size_names[axis])) shape[axis] = checked_add(shape[axis], added);
    }
    check_limit(Limit::kMemory, byte_size(port->dtype, shape), "input " + quote(port->name));
    input.tensor = filled(port->dtype, shape, Scalar::of(port->dtype, 1));
  }
}

}  // namespace spool

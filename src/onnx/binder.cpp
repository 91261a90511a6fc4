#include "onnx/binder.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"
#include "vm/signature.hpp"

namespace spool::onnx {
namespace {

Type with_own_sizes(const std::string& name, DType dtype, std::size_t rank) {
  Type type{dtype, {}};
  for (std::size_t axis = 0; axis < rank; ++axis) type.axes.push_back({own_size(name, axis)});
  return type;
}

/// Gives a symbol of its own to each axis whose size is not the one that its symbol has so far.
void separate(const std::string& name, Type& type, const Shape& shape,
              std::map<std::string, std::int64_t>& sizes) {
  for (std::size_t axis = 0; axis < type.rank(); ++axis) {
    Size& size = type.axes[axis].size;
    if (size.is_constant()) continue;
    std::string symbol = *size.symbol_name();
    for (bool first = true; sizes.emplace(symbol, shape[axis]).first->second != shape[axis];
         first = false) {
      symbol = first ? *own_size(name, axis).symbol_name() : symbol + "'";
      size = Size::symbol(symbol);
    }
  }
}

}  // namespace

std::string Binder::Binding::key() const {
  std::string text;
  for (const auto& [name, size] : dims) text += fmt::format("{}={} ", quote(name), size);
  for (const auto& [name, type] : inputs) text += fmt::format("{}:{} ", quote(name), type);
  for (const auto& [name, tensor] : constants) {
    text += fmt::format("{}={} ", quote(name), tensor);
    text.append(reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size());
  }
  return text;
}

Binder::Binder(const Model& model, CompileOptions options) : options_(std::move(options)) {
  for (NamedTensor& constant : options_.constants) constant.tensor = constant.tensor.clone();
  std::set<std::string_view> initializers;
  for (const Initializer& initializer : model.graph.initializers)
    initializers.insert(initializer.name);
  for (const ValueInfo& declared : model.graph.inputs) {
    const std::string& name = declared.name;
    if (options_.constants.find(name) != nullptr) continue;
    if (options_.inputs.contains(name)) {
      inputs_.push_back({name, options_.inputs.at(name)});
    } else if (const Type* type = std::get_if<Type>(&declared.type)) {
      inputs_.push_back(
          {name, *type, declared.has_rank, declared.is_optional, initializers.contains(name)});
    }
  }
  // Fixed sizes go into the types, since a binding may leave no input that has their names.
  const std::map<std::string, std::int64_t> dims = options_.dims;
  for (Input& input : inputs_) {
    for (Axis& axis : input.type.axes) {
      const auto fixed = dims.find(axis.size.symbol_name().value_or(""));
      if (fixed == dims.end() || fixed->second < 0) continue;
      axis.size = fixed->second;
      options_.dims.erase(fixed->first);
      if (input.is_required()) options_.inputs[input.name] = input.type;
    }
  }
}

bool Binder::may_vary() const {
  std::set<std::string> symbols;
  const auto is_shared = [&](const Axis& axis) {
    return !axis.size.is_constant() && !symbols.insert(*axis.size.symbol_name()).second;
  };
  return std::ranges::any_of(inputs_, [&](const Input& input) {
    return input.is_optional || input.is_initializer || !input.has_rank ||
           std::ranges::any_of(input.type.axes, is_shared);
  });
}

void Binder::mark_as_state(const std::string& name) {
  Input& input = *std::ranges::find(inputs_, name, &Input::name);
  if (!input.has_rank) fail("the state {} must have a declared rank", quote(name));
  if (!input.is_required()) options_.inputs[name] = input.type;
  input = {.name = name, .type = input.type, .is_state = true};
}

bool Binder::is_tied(const Size& size) const {
  return !size.is_constant() && std::ranges::any_of(inputs_, [&](const Input& input) {
    return !input.is_state && std::ranges::count(input.type.axes, size, &Axis::size) > 0;
  });
}

void Binder::untie(const std::string& name, std::size_t axis) {
  Type& type = std::ranges::find(inputs_, name, &Input::name)->type;
  type.axes[axis].size = own_size(name, axis);
  options_.inputs[name] = type;
}

bool Binder::untie_lengths(const tape::Signature& signature, const vm::Links& links) {
  bool any = false;
  for (const auto& [from, to] : links) {
    const auto result = std::ranges::find(signature.outputs, from, &tape::Port::name);
    const auto input = std::ranges::find(signature.inputs, to, &tape::Port::name);
    if (result == signature.outputs.end() || input == signature.inputs.end()) continue;
    bool has_batch = false;
    for (std::size_t axis = 0; axis < std::min(input->type.rank(), result->type.rank()); ++axis) {
      const Size& size = input->type.axes[axis].size;
      const Size& returned = result->type.axes[axis].size;
      if (!is_tied(size)) continue;
      // What comes out of a branch may hide how it grew.
      if (vm::grows(size, returned) || (has_batch && returned != size)) {
        untie(to, axis);
        any = true;
      } else {
        has_batch = true;
      }
    }
  }
  return any;
}

bool Binder::learn(const NeedsBinding& needs) {
  const std::size_t before = needed_.constants.size() + needed_.dims.size();
  needed_.constants.insert(needs.constants.begin(), needs.constants.end());
  needed_.dims.insert(needs.dims.begin(), needs.dims.end());
  return needed_.constants.size() + needed_.dims.size() > before;  // Ranks are always given.
}

void Binder::check(const NamedTensors& call) const {
  for (const auto& [name, tensor] : call) {
    if (std::ranges::find(inputs_, name, &Input::name) == inputs_.end()) {
      std::vector<Input> listed = inputs_;
      std::erase_if(listed, [](const Input& input) { return input.is_initializer; });
      fail("there is no input {}; the inputs are {}", quote(name), quote_names(listed));
    }
    if (call.find(name) != &tensor) fail("input {} is given twice", quote(name));
  }
  for (const Input& input : inputs_) {
    if (!input.is_required() || call.find(input.name) != nullptr) continue;
    fail("input {} ({}) is missing", quote(input.name),
         input.has_rank ? to_string(input.type) : std::string(to_string(input.type.dtype)));
  }
}

Binder::Binding Binder::bind(const NamedTensors& call) const {
  check(call);
  Binding binding;
  std::map<std::string, std::int64_t> sizes;
  for (const Input& input : inputs_) {
    const std::string& name = input.name;
    const Tensor* tensor = call.find(name);
    if (tensor == nullptr) continue;
    tape::Port port{
        name, input.has_rank ? input.type : with_own_sizes(name, input.type.dtype, tensor->rank())};
    if (port.type.rank() == tensor->rank()) separate(name, port.type, tensor->shape(), sizes);
    vm::check_ports({&port, 1}, {tensor, 1}, "input");
    if (needed_.constants.contains(name) && !input.is_state) {
      binding.constants.push_back({name, *tensor});
      continue;
    }
    if (!input.has_rank || input.is_optional || input.is_initializer || port.type != input.type) {
      binding.inputs[name] = port.type;
    }
    for (const Axis& axis : port.type.axes) {
      const std::optional<std::string> symbol = axis.size.symbol_name();
      if (symbol && needed_.dims.contains(*symbol)) binding.dims[*symbol] = sizes.at(*symbol);
    }
  }
  return binding;
}

CompileOptions Binder::options(const Binding& binding) const {
  CompileOptions options = options_;
  options.dims.insert(binding.dims.begin(), binding.dims.end());
  for (const auto& [name, type] : binding.inputs) options.inputs[name] = type;
  for (const auto& [name, tensor] : binding.constants) {
    options.constants.push_back({name, tensor.clone()});
    options.inputs.erase(name);
  }
  return options;
}

}  // namespace spool::onnx

#include "vm/feedback.hpp"

#include <algorithm>
#include <cctype>
#include <deque>

namespace spool::vm {
namespace {

using tape::Port;
using Inputs = std::span<const std::optional<Tensor>>;

/// If `name` matches `from`, then `to` with what each `*` matched. Each matches as little as it
/// can.
std::optional<std::string> translate(std::string_view name, std::string_view from,
                                     std::string_view to) {
  const auto take_literal = [](std::string_view& pattern) {
    const std::string_view literal = pattern.substr(0, pattern.find('*'));
    pattern.remove_prefix(literal.size());
    return literal;
  };
  const std::string_view prefix = take_literal(from);
  if (!name.starts_with(prefix)) return std::nullopt;
  name.remove_prefix(prefix.size());
  std::string result(take_literal(to));
  while (!from.empty()) {
    from.remove_prefix(1);
    to.remove_prefix(1);
    const std::string_view literal = take_literal(from);
    const std::size_t at = from.empty() ? name.rfind(literal) : name.find(literal);
    if (at == std::string_view::npos) return std::nullopt;
    result.append(name.substr(0, at)).append(take_literal(to));
    name.remove_prefix(at + literal.size());
  }
  return name.empty() ? std::optional(result) : std::nullopt;
}

/// A signature holds an expression as a symbol that reads like it, so this goes by the text.
bool mentions(const Size& expression, const Size& symbol) {
  const std::string name = to_string(symbol);
  if (symbol.is_constant() || name.empty()) return false;
  const std::string text = " " + to_string(expression) + " ";
  const auto in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; };
  for (std::size_t at = 0; (at = text.find(name, at + 1)) < text.size() - name.size();) {
    if (!in_name(text[at - 1]) && !in_name(text[at + name.size()])) return true;
  }
  return false;
}

bool is_free(const Axis& axis) { return !axis.size.is_constant(); }

bool could_fit(const Type& result, const Type& input) {
  return result.dtype == input.dtype &&
         std::ranges::equal(result.sizes(), input.sizes(), [](const Size& a, const Size& b) {
           return a == b || !a.is_constant() || !b.is_constant();
         });
}

/// The value of a size that is fixed, or that the given inputs have.
std::optional<std::int64_t> value_of(const Size& size, std::span<const Port> ports, Inputs given) {
  if (size.is_constant()) return size.value();
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (!given[i] || given[i]->rank() != ports[i].type.rank()) continue;
    for (std::size_t axis = 0; axis < given[i]->rank(); ++axis) {
      if (ports[i].type.axes[axis].size == size) return given[i]->shape()[axis];
    }
  }
  return std::nullopt;
}

/// The size of the first free axis of the given inputs.
std::optional<std::int64_t> batch_of(std::span<const Port> ports, Inputs given) {
  for (const Port& port : ports) {
    const auto first = std::ranges::find_if(port.type.axes, is_free);
    if (first == port.type.axes.end()) continue;
    if (const std::optional<std::int64_t> size = value_of(first->size, ports, given)) return size;
  }
  return std::nullopt;
}

/// The shape that a call implies for some state, with -1 where it implies nothing.
Shape implied_shape(const Type& input, const Type& result, std::span<const Port> ports,
                    Inputs given) {
  Shape shape;
  for (const Axis& axis : input.axes)
    shape.push_back(value_of(axis.size, ports, given).value_or(-1));
  const auto free = std::ranges::count_if(input.axes, is_free);
  if (free == 0 || std::ranges::count(shape, -1) < free) return shape;

  // The batch goes by another name, or none. It is the first free axis, unless that grows, or is
  // the only one and comes back as a size of unknown origin: then that is more likely a length.
  const auto first = static_cast<std::size_t>(std::ranges::find(shape, -1) - shape.begin());
  const Size& size = input.axes[first].size;
  const Size& returned = result.axes[first].size;
  if (grows(size, returned)) return shape;
  std::optional<std::int64_t> batch;
  if (!returned.is_constant()) batch = value_of(returned, ports, given);
  if (!batch && (free > 1 || mentions(returned, size))) batch = batch_of(ports, given);
  shape[first] = batch.value_or(-1);
  return shape;
}

/// A decoder that is merged from two graphs gives an empty batch for the part of its cache that
/// has not changed. That is not a cache which has run empty, since it could not be fed back.
bool is_placeholder(const Shape& result, const Shape& implied) {
  const auto agrees = [](std::int64_t size, std::int64_t other) {
    return other < 0 || size == other;
  };
  return element_count(result) == 0 && !std::ranges::equal(result, implied, agrees);
}

}  // namespace

Links resolve_links(const Links& patterns, std::span<const Port> outputs,
                    std::span<const Port> inputs) {
  Links links;
  Links sources;
  for (const auto& [from, to] : patterns) {
    const std::string rule = fmt::format("the state {} -> {}", quote(from), quote(to));
    if (std::ranges::count(from, '*') != std::ranges::count(to, '*')) {
      fail("{} must have as many * on one side as on the other", rule);
    }
    bool matched = false;
    for (const Port& output : outputs) {
      const std::optional<std::string> input = translate(output.name, from, to);
      if (!input) continue;
      matched = true;
      if (std::ranges::find(inputs, *input, &Port::name) == inputs.end()) {
        fail("{} leads from {} to {}, which is not an input; the inputs are {}", rule,
             quote(output.name), quote(*input), quote_names(inputs));
      }
      if (links.emplace(output.name, *input).first->second != *input ||
          sources.emplace(*input, output.name).first->second != output.name) {
        fail("{} leads from {} to {}, and one of them is linked already", rule, quote(output.name),
             quote(*input));
      }
    }
    if (!matched) fail("{} matches no output; the outputs are {}", rule, quote_names(outputs));
  }
  return links;
}

bool grows(const Size& input, const Size& result) {
  return input != result && mentions(result, input) &&
         to_string(result).find_first_of("+*") != std::string::npos;
}

Feedback::Feedback(Machine& machine, const Links& patterns) : machine_(machine) {
  if (patterns.empty()) return;
  std::vector<Port> outputs;
  std::vector<Port> inputs;
  for (const tape::Function& function : machine.module().program().functions) {
    if (!function.exported) continue;
    std::ranges::copy(function.signature.outputs, std::back_inserter(outputs));
    std::ranges::copy(function.signature.inputs, std::back_inserter(inputs));
  }
  links_ = resolve_links(patterns, outputs, inputs);
  for (const Port& output : outputs) {
    if (!takes(output.name)) continue;
    for (const Port& input : inputs) {
      if (input.name != links_.at(output.name)) continue;
      if (!could_fit(output.type, input.type)) {
        fail("output {} ({}) cannot be fed back to input {} ({})", quote(output.name), output.type,
             quote(input.name), input.type);
      }
      loops_.try_emplace(input.name, Loop{output.type, input.type});
    }
  }
  for (const auto& [name, loop] : loops_) {
    for (std::size_t axis = 0; axis < loop.input.rank(); ++axis) {
      const Size& length = loop.input.axes[axis].size;
      if (!grows(length, loop.result.axes[axis].size)) continue;
      for (const Port& other : inputs) {
        if (gives(other.name) || std::ranges::count(other.type.axes, length, &Axis::size) == 0)
          continue;
        fail(
            "axis {} of the state {} grows, but the tape ties it to input {} by the name {}; "
            "compile it with a name of its own",
            axis, quote(name), quote(other.name), length);
      }
    }
  }
  const std::vector<tape::Function>& functions = machine.module().program().functions;
  for (std::size_t function = 0; function < functions.size(); ++function) {
    if (functions[function].exported) wirings_.emplace(function, wire(function));
  }
}

Feedback::Wiring Feedback::wire(std::size_t function) {
  const tape::Signature& signature = machine_.module().program().functions[function].signature;
  Wiring wiring{{}, {}, InPlaceForm::of(machine_.module(), function)};
  bool holds_cache = false;
  for (const Port& port : signature.inputs) {
    holds_cache |=
        gives(port.name) && wiring.in_place && wiring.in_place->has_room_in(wiring.inputs.size());
    wiring.inputs.push_back(gives(port.name) ? &loops_.at(port.name) : nullptr);
  }
  for (const Port& port : signature.outputs)
    wiring.outputs.push_back(takes(port.name) ? &loops_.at(links_.at(port.name)) : nullptr);
  if (!holds_cache) wiring.in_place.reset();
  return wiring;
}

std::vector<Tensor> Feedback::call(std::size_t function, Inputs inputs,
                                   std::span<const std::size_t> wanted, Observer* also) {
  const std::vector<Port>& ports = machine_.module().program().functions[function].signature.inputs;
  const auto implied = [&](const Loop& loop) {
    return implied_shape(loop.input, loop.result, ports, inputs);
  };
  Device& device = machine_.device();
  const std::lock_guard lock(mutex_);
  const Wiring& wiring = wirings_.at(function);

  std::deque<Roomy> made;
  std::vector<const Roomy*> arguments;
  std::vector<std::pair<Loop*, Roomy>> next;
  for (Loop* loop : wiring.inputs) {
    const Port& port = ports[arguments.size()];
    if (const std::optional<Tensor>& given = inputs[arguments.size()]) {
      arguments.push_back(&made.emplace_back(Roomy{machine_.lend(*given)}));
      if (loop != nullptr) next.emplace_back(loop, made.back());
    } else if (loop->held) {
      arguments.push_back(&*loop->held);
    } else {
      Shape shape = implied(*loop);
      std::ranges::replace(shape, -1, 0);
      machine_.limits().check_memory(byte_size(port.type.dtype, shape),
                                     "input " + quote(port.name));
      arguments.push_back(
          &made.emplace_back(Roomy{device.upload(Tensor::zeros(port.type.dtype, shape))}));
    }
  }

  std::vector<Roomy> results = run(function, arguments, !next.empty(), also);

  std::vector<DeviceTensor> values(results.size());
  for (const std::size_t output : wanted) values[output] = results[output].trimmed(device);
  for (std::size_t i = 0; i < results.size(); ++i) {
    Loop* loop = wiring.outputs[i];
    const Shape shape = results[i].shape();
    if (loop == nullptr || (element_count(shape) == 0 && is_placeholder(shape, implied(*loop))))
      continue;
    std::erase_if(next, [&](const auto& seed) { return seed.first == loop; });
    next.emplace_back(loop, std::move(results[i]));
  }
  results.clear();
  for (auto& [loop, value] : next) {
    if (value.whole.buffer.use_count() == 0)  // It is the caller's memory.
      value.whole = device.clone(value.whole);
  }
  std::vector<Tensor> released = machine_.release(values, wanted);
  for (auto& [loop, value] : next) loop->held = std::move(value);
  return released;
}

std::vector<Roomy> Feedback::run(std::size_t function, std::span<const Roomy* const> inputs,
                                 bool is_seeded, Observer* also) {
  Wiring& wiring = wirings_.at(function);
  // An observer should see the function that the user knows.
  const bool is_tried =
      wiring.in_place && !wiring.is_declined && also == nullptr && !machine_.has_observers();
  try {
    if (is_tried) return wiring.in_place->call(machine_, inputs);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the function itself has the last word.
  }

  // The state keeps its own references, so the call cannot overwrite it.
  std::vector<DeviceTensor> values;
  values.reserve(inputs.size());
  for (const Roomy* input : inputs) values.push_back(input->trimmed(machine_.device()));
  machine_.call(function, values, also);
  if (is_tried && !is_seeded) wiring.is_declined = true;
  std::vector<Roomy> results;
  results.reserve(values.size());
  for (DeviceTensor& value : values) results.push_back({std::move(value)});
  return results;
}

NamedTensors Feedback::held() {
  Device& device = machine_.device();
  const std::lock_guard lock(mutex_);
  NamedTensors state;
  for (const auto& [name, loop] : loops_) {
    if (loop.held) state.push_back({name, device.download(loop.held->trimmed(device))});
  }
  return state;
}

void Feedback::hold(const NamedTensors& state) {
  std::map<std::string, Roomy> next;
  for (const auto& [name, tensor] : state) next[name] = {machine_.device().upload(tensor)};
  const std::lock_guard lock(mutex_);
  for (auto& [name, loop] : loops_)
    loop.held = next.contains(name) ? std::optional(next.at(name)) : std::nullopt;
  for (auto& [function, wiring] : wirings_) wiring.is_declined = false;
}

}  // namespace spool::vm

#include "vm/in_place.hpp"

#include <algorithm>

#include "devices/copy_view.hpp"
#include "tape/in_place.hpp"

namespace spool::vm {
namespace {

/// A buffer that is lent with a count of its own looks to a run as if it had no other owner.
struct Loan {
  Buffer lent;

  void operator()(const void* /*buffer*/) const {}
};

}  // namespace

DeviceTensor Roomy::trimmed(Device& device) const {
  const Shape used = shape();
  if (used == whole.shape) return whole;
  return copy_view(device, whole, {0, used, View::dense(whole.shape).strides});
}

std::optional<InPlaceForm> InPlaceForm::of(const Module& module, std::size_t function) {
  const std::vector<tape::Function>& functions = module.program().functions;
  const tape::Signature& plain = functions[function].signature;
  const std::string name = tape::in_place_name(plain.name);
  const auto found = std::ranges::find_if(functions, [&](const tape::Function& each) {
    return !each.exported && each.signature.name == name;
  });
  if (found == functions.end()) return std::nullopt;

  InPlaceForm form;
  form.function_ = static_cast<std::size_t>(found - functions.begin());
  with_context("function " + quote(name), [&] {
    if (module.assigns_globals(form.function_) || module.calls_imports(form.function_))
      fail("it may neither assign a global nor call an import");
    form.inputs_ = find_rooms(plain.inputs, found->signature.inputs);
    form.outputs_ = find_rooms(plain.outputs, found->signature.outputs);
  });
  return form;
}

InPlaceForm::Rooms InPlaceForm::find_rooms(std::span<const tape::Port> plain,
                                           std::span<const tape::Port> roomy) {
  if (roomy.size() < plain.size()) fail("it lacks {}", quote(plain[roomy.size()].name));
  std::map<std::string, std::size_t> lengths;
  for (std::size_t port = plain.size(); port < roomy.size(); ++port) {
    const auto& [name, type] = roomy[port];
    if (type.dtype != DType::kBool || type.rank() != 2 || type.size(1) != 0)
      fail("{} must be bool[length, 0], not {}", quote(name), type);
    if (!name.empty()) lengths[name] = port;
  }
  Rooms rooms(plain.size());
  for (std::size_t port = 0; port < plain.size(); ++port) {
    const auto& [name, type] = roomy[port];
    if (type.dtype != plain[port].type.dtype || type.rank() != plain[port].type.rank())
      fail("{} is {}, which cannot stand for {}", quote(name), type, plain[port].type);
    for (std::size_t axis = 0; axis < type.rank(); ++axis) {
      const auto length = lengths.find(type.axes[axis].size.symbol_name().value_or(""));
      if (length != lengths.end()) rooms[port] = Room{axis, length->second};
    }
  }
  return rooms;
}

std::vector<Roomy> InPlaceForm::call(Machine& machine, std::span<const Roomy* const> inputs) const {
  Device& device = machine.device();
  const tape::Signature& signature = machine.module().program().functions[function_].signature;
  std::vector<DeviceTensor> values(signature.inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Roomy& input = *inputs[i];
    const std::optional<Room>& room = inputs_[i];
    if (!room || room->axis >= input.whole.shape.size()) {
      values[i] = input.trimmed(device);
      continue;
    }
    const bool is_sole = input.whole.buffer.use_count() == 1;
    values[i] = input.use && input.use->axis != room->axis ? input.trimmed(device) : input.whole;
    if (is_sole) values[i].buffer = Buffer(values[i].buffer.get(), Loan{values[i].buffer});

    const Shape length{input.shape()[room->axis], 0};
    DeviceTensor& told = values[room->port];
    if (told.shape.empty()) told = {DType::kBool, length, device.allocate(0)};
    if (told.shape != length) fail("the caches differ in length");
  }

  machine.call(function_, values);

  std::vector<Roomy> results;
  results.reserve(outputs_.size());
  for (const std::optional<Room>& room : outputs_) {
    Roomy& result = results.emplace_back(Roomy{std::move(values[results.size()])});
    if (const Loan* loan = std::get_deleter<Loan>(result.whole.buffer))
      result.whole.buffer = Buffer(loan->lent);
    if (!room) continue;
    result.use = {room->axis, values[room->port].shape[0]};
    if (result.use->length > result.whole.shape[room->axis]) fail("a cache outgrows its room");
  }
  return results;
}

}  // namespace spool::vm

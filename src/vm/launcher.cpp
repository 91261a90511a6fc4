#include "vm/launcher.hpp"

#include <algorithm>
#include <map>

#include "core/cancel.hpp"
#include "core/checked.hpp"
#include "core/forms.hpp"

namespace spool::vm {
namespace {

using tape::Place;
using Role = Slot::Role;

constexpr std::size_t kPlansPerRun = 16;

/// Only a sole owner is overwritten. A caller's input has no owner here, and a global starts out
/// shared with the tape.
bool may_overwrite(const LaunchRun::Input& input, const DeviceTensor& tensor) {
  return input.is_last_use && tensor.buffer.use_count() == 1;
}

/// Settles the shapes of a run: bounds every view, and runs every shape rule on numbers.
class Settler {
 public:
  Settler(State& state, Frame& frame, const LaunchRun& source)
      : state_(state), frame_(frame), source_(source) {}

  Run settle() && {
    for (const LaunchRun::Input& input : source_.inputs) {
      const DeviceTensor& tensor = tensor_at(state_, frame_, input.place);
      add(input.place, {may_overwrite(input, tensor) ? Role::kLastInput : Role::kInput,
                        tensor.dtype, tensor.shape, nullptr, run_.slots.size()});
    }
    run_.launches.reserve(source_.launches.size());
    for (const tape::Instruction& launch : source_.launches) settle(launch);
    return std::move(run_);
  }

 private:
  std::size_t add(Place place, const Slot& slot) {
    run_.slots.push_back(slot);
    return slots_[place] = run_.slots.size() - 1;
  }

  SlotView read(const tape::TensorOperand& operand) {
    if (!slots_.contains(operand.place)) {
      const DeviceTensor& tensor = state_.constants[operand.place.index];
      add(operand.place, {Role::kConstant, tensor.dtype, tensor.shape, tensor.buffer.get()});
    }
    const std::size_t slot = slots_[operand.place];
    const Shape& shape = run_.slots[slot].shape;
    if (!operand.view) return {slot, View::dense(shape)};
    return {slot, bounded(frame_[*operand.view], element_count(shape))};
  }

  void settle(const tape::Instruction& instruction) {
    const tape::Program& program = state_.module->program();
    const Kernel& kernel = program.kernels[instruction.target];
    const auto context = [&] { return describe(kernel.primitive->name, kernel.source); };
    RunLaunch launch{&kernel, {}, {}, {}};

    Types inputs;
    for (const tape::TensorOperand& operand : instruction.tensors) {
      launch.inputs.push_back(with_context(context, [&] { return read(operand); }));
      const auto& [slot, view] = launch.inputs.back();
      inputs.push_back(Type::of(run_.slots[slot].dtype, view.sizes));
    }
    for (const tape::Int& integer : instruction.integers)
      launch.arguments.push_back(frame_[integer]);
    const Sizes arguments(launch.arguments.begin(), launch.arguments.end());
    const Infer op{kernel.attributes, inputs, arguments, [&](std::size_t input) {
                     const Place place = instruction.tensors[input].place;
                     const std::string held = program.declared(*source_.function, place).name;
                     // Only packed weights have sizes that the model's reader would not know.
                     const HeldName parsed = HeldName::parse(held);
                     return parsed.form == form::kPacked ? held : std::string(parsed.name);
                   }};

    for (const Type& type :
         op.run(kernel.primitive->infer, kernel.primitive->name, kernel.source)) {
      Slot slot{Role::kTemporary, type.dtype, type.shape()};
      with_context(context, [&] { state_.limits.check_memory(slot.bytes(), "its result"); });
      if (outputs_ < source_.outputs.size() && source_.outputs[outputs_].result == results_) {
        slot.role = Role::kOutput;
        slot.port = source_.inputs.size() + outputs_++;
      }
      ++results_;
      launch.results.push_back(add(instruction.tensor_results[launch.results.size()], slot));
    }
    run_.launches.push_back(std::move(launch));
  }

  State& state_;
  Frame& frame_;
  const LaunchRun& source_;
  Run run_;
  std::map<Place, std::size_t> slots_;  ///< The slot that each place holds by now.
  std::size_t results_ = 0;
  std::size_t outputs_ = 0;
};

}  // namespace

Launcher::Planned& Launcher::find_plan(const LaunchRun& run, Frame& frame) {
  key_.clear();
  for (const LaunchRun::Input& input : run.inputs) {
    const DeviceTensor& tensor = tensor_at(state_, frame, input.place);
    key_.insert(key_.end(), tensor.shape.begin(), tensor.shape.end());
    key_.push_back(may_overwrite(input, tensor) ? 1 : 0);
  }
  for (const std::uint32_t index : run.integer_registers) key_.push_back(frame.integers[index]);

  std::list<Planned>& plans = plans_[run.id];
  const auto found = std::ranges::find(plans, key_, &Planned::key);
  if (found != plans.end()) {
    // A loop's first iteration often has a plan of its own, with the same shapes.
    if (found != plans.begin() &&
        !std::ranges::equal(found->outputs, plans.front().outputs, {}, &Slot::shape, &Slot::shape))
      spares_.forget();
    plans.splice(plans.begin(), plans, found);
    budget_.spend(found->steps);
    return plans.front();
  }
  spares_.forget();

  Run settled = Settler(state_, frame, run).settle();
  Planned planned{key_, budget_.steps_of(settled)};
  budget_.spend(planned.steps);
  std::ranges::copy_if(settled.slots, std::back_inserter(planned.outputs),
                       [](const Slot& slot) { return slot.role == Role::kOutput; });
  planned.plan = state_.device->plan(std::move(settled));
  for (const Slot& output : planned.outputs) {
    if (!planned.overwritten.emplace_back(planned.plan->overwritten_by(output.port)))
      planned.new_bytes = saturating_add(planned.new_bytes, output.bytes());
  }
  if (plans.size() == kPlansPerRun) plans.pop_back();
  return plans.emplace_front(std::move(planned));
}

void Launcher::reserve_workspace(std::size_t bytes) {
  if (bytes <= workspace_bytes_) return;
  workspace_ = nullptr;
  workspace_bytes_ = 0;
  workspace_ = state_.device->allocate(bytes);
  workspace_bytes_ = bytes;
}

DeviceTensor Launcher::join(std::span<const DeviceTensor> parts, std::size_t axis,
                            bool is_new_axis) {
  if (parts.empty()) fail("the list is empty");
  const Kernel kernel{&primitives::kConcat, {{"axis", static_cast<std::int64_t>(axis)}}};
  Run run{{}, {{&kernel, {}, {}, {}}}};
  Types types;
  ports_.clear();
  for (const DeviceTensor& part : parts) {
    Shape shape = part.shape;
    if (is_new_axis)
      shape = append(append(spool::part(shape, 0, axis), Shape{1}),
                     spool::part(shape, axis, shape.size()));
    if (shape[axis] == 0 && (&part != &parts.back() || !types.empty())) continue;
    run.launches[0].inputs.push_back({types.size(), View::dense(shape)});
    run.slots.push_back({Role::kInput, part.dtype, shape, nullptr, types.size()});
    types.push_back(Type::of(part.dtype, shape));
    ports_.push_back(part.buffer.get());
  }
  const Infer op{kernel.attributes, types, {}, [](std::size_t) { return ""; }};
  const Slot result{Role::kOutput, parts[0].dtype, kernel.primitive->infer(op)[0].shape(), nullptr,
                    types.size()};
  state_.limits.check_memory(result.bytes(), "its result");
  run.launches[0].results = {run.slots.size()};
  run.slots.push_back(result);

  budget_.spend(budget_.steps_of(run) - 1);  // The instruction itself is paid for.
  const std::unique_ptr<Plan> plan = state_.device->plan(std::move(run));
  budget_.take(result.bytes(), plan->workspace_bytes());
  reserve_workspace(plan->workspace_bytes());
  DeviceTensor joined{result.dtype, result.shape, spares_.allocate(*state_.device, result.bytes())};
  ports_.push_back(joined.buffer.get());
  plan->execute(ports_, workspace_.get());
  return joined;
}

const LaunchStep& Launcher::step_at(const Frame& frame) {
  const LaunchRun& run = state_.module->run_at(frame.function, frame.at);
  const auto [entry, is_new] = steps_.try_emplace(run.id);
  if (is_new) {
    entry->second = split(run, plans_.size());
    plans_.resize(plans_.size() + entry->second.size());
  }
  const auto first = static_cast<std::size_t>(run.launches.data() - run.function->code.data());
  return entry->second[frame.at - first];
}

void Launcher::execute(const LaunchRun& run, Frame& frame) {
  poll_cancel();
  const Planned& planned = find_plan(run, frame);
  budget_.take(planned.new_bytes, planned.plan->workspace_bytes());
  reserve_workspace(planned.plan->workspace_bytes());

  outputs_.clear();
  for (std::size_t i = 0; i < planned.outputs.size(); ++i) {
    if (const std::optional<std::size_t> input = planned.overwritten[i]) {
      outputs_.push_back(tensor_at(state_, frame, run.inputs[*input].place).buffer);
    } else if (!state_.module->calls_imports(frame.function) &&
               !state_.module->has_lists(frame.function)) {
      outputs_.push_back(state_.device->allocate(planned.outputs[i].bytes()));
    } else {
      outputs_.push_back(spares_.allocate(*state_.device, planned.outputs[i].bytes()));
    }
  }
  ports_.clear();
  for (const LaunchRun::Input& input : run.inputs) {
    ports_.push_back(tensor_at(state_, frame, input.place).buffer.get());
  }
  for (const Buffer& output : outputs_) ports_.push_back(output.get());

  planned.plan->execute(ports_, workspace_.get());

  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const Slot& slot = planned.outputs[i];
    tensor_at(state_, frame, run.outputs[i].place) = {slot.dtype, slot.shape,
                                                      std::move(outputs_[i])};
  }
}

}  // namespace spool::vm

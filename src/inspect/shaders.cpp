#include "inspect/shaders.hpp"

#include <algorithm>
#include <set>

#include "core/memory.hpp"
#include "devices/gpu/codegen/planning.hpp"
#include "devices/registry.hpp"
#include "inspect/stand_ins.hpp"
#include "vm/handles.hpp"
#include "vm/refusals.hpp"

namespace spool {
namespace {

using Emit = std::function<void(const std::string&)>;

/// Fills in the memories as a plan would that overwrites no input.
void number_memories(gpu::Shader& shader, const gpu::Step& step, const std::vector<Slot>& slots) {
  std::vector<std::size_t> seen;
  for (gpu::Access& access : shader.accesses) {
    const std::size_t memory = access.memory;
    access.memory = std::ranges::find(seen, memory) - seen.begin();
    if (access.memory < seen.size()) continue;
    seen.push_back(memory);
    std::size_t bytes = 0;
    if (memory < slots.size()) {
      bytes = slots[memory].bytes();
    } else if (memory != gpu::kFaultMemory) {
      bytes = step.scratch[memory - slots.size()].bytes;
    }
    shader.memories.push_back(round_up(std::max<std::size_t>(bytes, 1), gpu::kMemoryAlignment));
  }
}

class PrintingDevice final : public Device {
 public:
  PrintingDevice(const gpu::Abilities& abilities, Emit emit)
      : abilities_(abilities), emit_(std::move(emit)) {}

  std::unique_ptr<Plan> plan(Run run) override {
    for (const RunLaunch& launch : run.launches) {
      const Kernel& kernel = *launch.kernel;
      if (!printed_.insert(&kernel).second) continue;
      gpu::Step step = gpu::generate(abilities_, run.slots, launch);
      for (gpu::Shader& shader : step.shaders) {
        number_memories(shader, step, run.slots);
        emit_(fmt::format("// {}: {} groups of {} threads\n{}\n",
                          describe(kernel.primitive->name, kernel.source), shader.groups,
                          shader.threads, gpu::print(shader, abilities_)));
      }
    }
    return cpu_->plan(std::move(run));
  }

  Buffer allocate(std::size_t bytes) override { return cpu_->allocate(bytes); }
  DeviceTensor upload(const Tensor& tensor) override { return cpu_->upload(tensor); }
  Tensor download(const DeviceTensor& tensor) override { return cpu_->download(tensor); }
  DeviceTensor clone(const DeviceTensor& tensor) override { return cpu_->clone(tensor); }

 private:
  gpu::Abilities abilities_;
  Emit emit_;
  std::unique_ptr<Device> cpu_ = open_device("cpu");
  std::set<const Kernel*> printed_;
};

}  // namespace

void generate_shaders(const Tape& tape, const std::string& function, const NamedTensors& inputs,
                      std::string_view device, const Emit& emit) {
  const gpu::Abilities* abilities = abilities_of(device);
  if (abilities == nullptr) fail("{} is not a GPU, and has no generated source", quote(device));
  const std::shared_ptr<const vm::Module>& module = tape.handle()->module;
  vm::check_runs_on(module->program(), device);

  vm::Machine machine(module, std::make_unique<PrintingDevice>(*abilities, emit),
                      {.steps = trial_steps()});
  bind_zeros(machine);
  std::vector<Tensor> tensors;
  for (const NamedTensor& input : inputs) tensors.push_back(input.tensor);
  machine.call(module->find_function(function), tensors);
}

}  // namespace spool

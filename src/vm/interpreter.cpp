#include "vm/interpreter.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/checked.hpp"
#include "devices/copy_view.hpp"
#include "vm/signature.hpp"

namespace spool::vm {

using tape::Instruction;
using tape::Opcode;

namespace {

/// What the integer that the frame is computing is for: the first later instruction that depends on
/// it and has a name.
std::string describe_use(const tape::Program& program, const Frame& frame) {
  const tape::Function& function = program.functions[frame.function];
  std::set<std::int64_t> dependent{function.code[frame.at].integer_results[0]};
  for (const Instruction& later : std::span(function.code).subspan(frame.at + 1)) {
    bool depends = false;
    for_each_integer(later, [&](const tape::Int& integer) {
      depends = depends || (integer.is_register && dependent.contains(integer.value));
    });
    if (!depends) continue;
    if (layout(later.opcode).target == tape::Target::kMessage)
      return printable(program.messages[later.target]);
    if (later.opcode == Opcode::kLaunch) {
      const Kernel& kernel = program.kernels[later.target];
      return describe(kernel.primitive->name, kernel.source);
    }
    dependent.insert(later.integer_results.begin(), later.integer_results.end());
  }
  return "function " + quote(function.signature.name);
}

}  // namespace

void Interpreter::call(std::size_t function, std::vector<DeviceTensor>& values) {
  // From here on, `values` carries tensors from one place or frame to another.
  budget_.begin_call(function);
  push(function, values);
  const bool assigns = state_.module->assigns_globals(function);
  while (depth_ > 0) {
    release(state_.module->released_at(top().function, top().at));
    if (assigns && !shield_ && is_about_to_assign()) {
      poll_cancel();
      shield_.emplace();
    }
    advance(values);
  }
  shield_.reset();
  launcher_.end_call();
}

void Interpreter::call(std::size_t function, std::vector<DeviceTensor>& values,
                       std::span<Observer* const> observers) {
  const bool keeps_values = std::ranges::any_of(observers, &Observer::keeps_values);
  frames_.clear();  // Or an empty tensor that some earlier call left would seem to be there.
  budget_.begin_call(function);
  push(function, values);
  while (depth_ > 0) {
    if (!keeps_values) release(state_.module->released_at(top().function, top().at));
    Moment moment(state_, frames_, depth_);
    for (Observer* observer : observers) observer->before(moment);
    try {
      const LaunchStep* step = moment.kernel() != nullptr ? &launcher_.step_at(top()) : nullptr;
      if (step != nullptr) {
        launcher_.execute(step->run, top());
        ++top().at;
      } else {
        advance(values);
      }
      if (depth_ < moment.depth()) frames_[depth_].tensors.clear();  // Likewise.
      if (depth_ != moment.depth()) continue;
      moment.mark_as_run();
      for (Observer* observer : observers) observer->after(moment);
      if (step != nullptr && !keeps_values) release(step->released);
    } catch (const Error& error) {
      if (depth_ != moment.depth()) throw;
      for (Observer* observer : observers) observer->failed(moment, error);
      throw;
    }
  }
  launcher_.end_call();
}

bool Interpreter::is_about_to_assign() {
  const auto is_global = [](tape::Place place) {
    return place.space == tape::Place::Space::kGlobal;
  };
  if (current().opcode != Opcode::kLaunch)
    return std::ranges::any_of(current().tensor_results, is_global);
  return std::ranges::any_of(state_.module->run_at(top().function, top().at).outputs, is_global,
                             &LaunchRun::Output::place);
}

void Interpreter::jump(std::size_t target) {
  if (target <= top().at) poll();
  top().at = target;
}

void Interpreter::release(std::span<const std::uint32_t> registers) {
  for (const std::uint32_t dead : registers) {
    top().tensors[dead].buffer = nullptr;
    if (!top().lists.empty()) top().lists[dead] = {};
  }
}

void Interpreter::advance(std::vector<DeviceTensor>& values) {
  Frame& frame = top();
  const Instruction& instruction = current();
  if (instruction.opcode != Opcode::kLaunch) budget_.spend(1);
  switch (instruction.opcode) {
    case Opcode::kLaunch: {
      const LaunchRun& run = state_.module->run_at(frame.function, frame.at);
      launcher_.execute(run, frame);
      frame.at += run.launches.size();
      return;
    }
    case Opcode::kJump: return jump(instruction.target);
    case Opcode::kBranch:
      return jump(frame[instruction.integers[0]] != 0 ? instruction.target : frame.at + 1);
    case Opcode::kCall:
      poll();
      read_tensors(instruction, values);
      return push(instruction.target, values);
    case Opcode::kReturn:
      read_tensors(instruction, values);
      pop();
      if (depth_ == 0) return;
      write_tensors(current(), values);
      break;
    case Opcode::kCallImport:
      read_tensors(instruction, values);
      call_import(instruction.target, values);
      write_tensors(instruction, values);
      break;
    case Opcode::kMove: move(instruction, values); break;
    case Opcode::kList:
      read_tensors(instruction, values);
      budget_.take(values.size() * sizeof(DeviceTensor));
      frame.lists[instruction.tensor_results[0].index] = List(std::exchange(values, {}));
      break;
    case Opcode::kAt:
    case Opcode::kInsert:
    case Opcode::kErase:
    case Opcode::kJoin:
      with_context([&] { return printable(state_.module->program().messages[instruction.target]); },
                   [&] { run_list_instruction(instruction); });
      break;
    case Opcode::kCheck:
      if (frame[instruction.integers[0]] != frame[instruction.integers[1]]) {
        fail("{} ({} is not {})", printable(state_.module->program().messages[instruction.target]),
             frame[instruction.integers[0]], frame[instruction.integers[1]]);
      }
      break;
    default:
      frame.integers[instruction.integer_results[0]] =
          with_context([&] { return describe_use(state_.module->program(), frame); },
                       [&] { return compute_integer(instruction); });
  }
  ++top().at;
}

const Instruction& Interpreter::current() {
  return state_.module->program().functions[top().function].code[top().at];
}

void Interpreter::push(std::size_t function, std::vector<DeviceTensor>& arguments) {
  if (depth_ >= state_.limits.call_depth) {
    refuse_passing(Limit::kCallDepth, state_.limits.call_depth, "the calls");
  }
  if (depth_ == frames_.size()) frames_.emplace_back();
  Frame& frame = frames_[depth_++];
  const tape::Function& callee = state_.module->program().functions[function];
  frame.function = function;
  frame.at = 0;
  const std::size_t before = frame.bytes();
  frame.tensors.resize(callee.registers.size());
  if (state_.module->has_lists(function)) frame.lists.resize(callee.registers.size());
  frame.integers.resize(callee.integer_registers);
  if (depth_ > 1) {
    budget_.spend_on(frame.tensors.size() * sizeof(DeviceTensor));
    budget_.take(frame.bytes() - before);
  }
  std::ranges::move(arguments, frame.tensors.begin());
}

void Interpreter::pop() {
  for (DeviceTensor& tensor : top().tensors) tensor.buffer = nullptr;
  top().lists.clear();
  --depth_;
}

void Interpreter::read_tensors(const Instruction& instruction, std::vector<DeviceTensor>& values) {
  values.clear();
  for (const tape::TensorOperand& operand : instruction.tensors) {
    values.push_back(tensor_at(state_, top(), operand.place));
  }
}

void Interpreter::write_tensors(const Instruction& instruction, std::vector<DeviceTensor>& values) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    const tape::Place place = instruction.tensor_results[i];
    // A global outlives the call, and the caller's inputs, which have no owner here, do not.
    if (place.space == tape::Place::Space::kGlobal && values[i].buffer.use_count() == 0) {
      budget_.take(byte_size(values[i].dtype, values[i].shape));
      values[i] = state_.device->clone(values[i]);
    }
    tensor_at(state_, top(), place) = std::move(values[i]);
  }
}

void Interpreter::move(const Instruction& instruction, std::vector<DeviceTensor>& values) {
  // A register has a place among the tensors and one among the lists, and uses only one.
  read_tensors(instruction, values);
  write_tensors(instruction, values);
  if (std::vector<List>& lists = top().lists; !lists.empty()) {
    const auto is_register = [](tape::Place place) {
      return place.space == tape::Place::Space::kRegister;
    };
    for (const auto& [place, view] : instruction.tensors)
      moving_lists_.push_back(is_register(place) ? lists[place.index] : List());
    for (std::size_t i = 0; i < moving_lists_.size(); ++i) {
      const tape::Place place = instruction.tensor_results[i];
      if (is_register(place)) lists[place.index] = std::move(moving_lists_[i]);
    }
    moving_lists_.clear();
  }
  moving_.clear();
  for (const tape::Int& integer : instruction.integers) moving_.push_back(top()[integer]);
  for (std::size_t i = 0; i < moving_.size(); ++i) {
    top().integers[instruction.integer_results[i]] = moving_[i];
  }
}

void Interpreter::run_list_instruction(const Instruction& instruction) {
  Frame& frame = top();
  const List& list = frame.lists[instruction.tensors[0].place.index];
  const std::int64_t position = frame[instruction.integers[0]];
  const tape::Place result = instruction.tensor_results[0];
  if (instruction.opcode == Opcode::kErase || instruction.opcode == Opcode::kInsert) {
    const bool appends = instruction.opcode == Opcode::kInsert && list.appends_in_place(position);
    const std::size_t copied = appends ? 0 : list.items().size_bytes();
    budget_.spend_on(copied);
    budget_.take(copied + sizeof(DeviceTensor));
    frame.lists[result.index] =
        instruction.opcode == Opcode::kErase
            ? list.without(position)
            : list.with(tensor_at(state_, frame, instruction.tensors[1].place), position);
  } else {
    std::vector<DeviceTensor> taken{instruction.opcode == Opcode::kAt
                                        ? list.at(position)
                                        : launcher_.join(list.items(),
                                                         static_cast<std::size_t>(position),
                                                         instruction.integers[1].value != 0)};
    write_tensors(instruction, taken);
  }
}

std::int64_t Interpreter::read_integer(const DeviceTensor& tensor, std::int64_t index) {
  constexpr std::int64_t kLongestDownload = 16384;
  if (index < 0 || index >= element_count(tensor.shape))
    fail("{}{} has no element {} to read", tensor.dtype, tensor.shape, index);
  Device& device = *state_.device;
  const Tensor host = device.download(index < kLongestDownload
                                          ? DeviceTensor{tensor.dtype, {index + 1}, tensor.buffer}
                                          : copy_view(device, tensor, {index, {1}, {1}}));
  const std::int64_t value = load(host.dtype(), host.bytes(), host.count() - 1).integer();
  if (host.dtype() == DType::kU64 && value < 0) fail("an integer that is read overflows 64 bits");
  return value;
}

std::int64_t Interpreter::compute_integer(const Instruction& instruction) {
  Frame& frame = top();
  if (instruction.opcode == Opcode::kLength)
    return std::ssize(frame.lists[instruction.tensors[0].place.index].items());
  if (!instruction.tensors.empty()) {
    const DeviceTensor& tensor = tensor_at(state_, frame, instruction.tensors[0].place);
    if (instruction.opcode == Opcode::kSize) {
      return tensor.shape[static_cast<std::size_t>(instruction.integers[0].value)];
    }
    return read_integer(tensor, frame[instruction.integers[0]]);
  }
  const std::int64_t a = frame[instruction.integers[0]];
  const std::int64_t b = frame[instruction.integers[1]];
  switch (instruction.opcode) {
    case Opcode::kAdd: return checked_add(a, b);
    case Opcode::kSub: return checked_sub(a, b);
    case Opcode::kMul: return checked_mul(a, b);
    case Opcode::kDiv: return checked_div(a, b);
    case Opcode::kMin: return std::min(a, b);
    case Opcode::kMax: return std::max(a, b);
    case Opcode::kBroadcast: return a == 1 ? b : a;
    case Opcode::kLess: return a < b ? 1 : 0;
    case Opcode::kEqual: return a == b ? 1 : 0;
    default: std::abort();
  }
}

void Interpreter::call_import(std::size_t import, std::vector<DeviceTensor>& values) {
  const tape::Signature& signature = state_.module->program().imports[import];
  std::vector<Tensor> tensors;
  for (const DeviceTensor& value : values) tensors.push_back(state_.device->download(value));
  with_context([&] { return "import " + quote(signature.name); },
               [&] {
                 check_ports(signature.inputs, tensors, "input");
                 tensors = state_.imports[import](tensors);
                 check_ports(signature.outputs, tensors, "result");
               });
  values.clear();
  for (const Tensor& tensor : tensors) {
    budget_.take(tensor.byte_size());
    values.push_back(state_.device->upload(tensor));
  }
}

}  // namespace spool::vm

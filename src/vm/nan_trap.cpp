#include "vm/nan_trap.hpp"

#include <algorithm>
#include <map>

#include "primitives/reach.hpp"
#include "vm/nan_trail.hpp"

namespace spool::vm {
namespace {

using tape::Opcode;
using tape::Place;

/// A loop that carries an infinity would otherwise keep the tensors of all its iterations.
constexpr std::size_t kLongestHistory = 64;

/// Whether a NaN in that input gets to a result, whatever any `select` or comparison does.
bool surely_passes(const Expression& expression, std::size_t input) {
  std::vector<bool> has_it;
  const auto step_has_it = [&](std::uint16_t step) -> bool { return has_it[step]; };
  for (const Step& step : expression.steps) {
    const Typing typing = info(step.op).typing;
    const bool may_drop = typing == Typing::kSelect || typing == Typing::kCompare;
    has_it.push_back(step.op == ScalarOp::kInput
                         ? step.which() == input
                         : !may_drop && std::ranges::any_of(step.used(), step_has_it));
  }
  return std::ranges::any_of(expression.results, step_has_it);
}

/// For each register, whether a NaN in it is final. It is not if only maps and moves lie between it
/// and a `select` or a comparison. Those might as well have been fused, and then nobody would have
/// seen it.
std::vector<bool> find_exposed(const tape::Program& program, const tape::Function& function) {
  std::vector<bool> exposed(function.registers.size());
  const auto is_exposed = [&](Place place) -> bool {
    return place.space != Place::Space::kRegister || exposed[place.index];
  };
  const auto exposes = [&](const tape::Instruction& instruction, std::size_t input) {
    if (instruction.opcode != Opcode::kLaunch) return instruction.opcode != Opcode::kSize;
    const Kernel& kernel = program.kernels[instruction.target];
    if (kernel.attributes.has("epilogue")) {
      const std::size_t factors = primitives::factor_count(kernel);
      if (input < factors) return true;
      if (!surely_passes(kernel.attributes.expression("epilogue"), input - factors + 1))
        return false;
    } else if (kernel.attributes.has("body")) {
      if (!surely_passes(kernel.attributes.expression("body"), input)) return false;
      if (kernel.primitive == &primitives::kReduce) return true;
    } else if (!primitives::only_moves(kernel)) {
      return true;
    }
    return std::ranges::any_of(instruction.tensor_results, is_exposed);
  };
  for (auto each = function.code.rbegin(); each != function.code.rend(); ++each) {
    for (std::size_t input = 0; input < each->tensors.size(); ++input) {
      const Place place = each->tensors[input].place;
      if (!is_exposed(place)) exposed[place.index] = exposes(*each, input);
    }
  }
  return exposed;
}

class NanTrap final : public Observer {
 public:
  void before(const Moment& moment) override {
    if (moment.depth() > 1) return;
    if (moment.instruction().opcode == Opcode::kReturn) return forget_call();
    if (moment.offset() > 0) return;
    forget_call();  // Another observer may have ended the last one.
    for (const tape::Port& port : moment.function().signature.inputs)
      arguments_.emplace_back(moment.frame().tensors[arguments_.size()].buffer, &port);
  }

  void failed(const Moment& /*moment*/, const Error& /*error*/) override { forget_call(); }

  void after(const Moment& moment) override {
    if (moment.kernel() == nullptr) return;
    std::shared_ptr<const Launched> launch;
    const std::vector<Place>& results = moment.instruction().tensor_results;
    for (std::size_t i = 0; i < results.size(); ++i) {
      const DeviceTensor held = moment.held(results[i]);
      if (!is_float(held.dtype) || element_count(held.shape) == 0) continue;
      makers_.erase(held.buffer);
      const Tensor tensor = moment.device().download(held);
      const Oddities oddities(tensor);
      if (!oddities.any()) continue;

      if (!launch)
        launch = std::make_shared<Launched>(moment, [&](const Buffer& of) { return maker(of); });
      const Maker made{launch, i};
      if (oddities.nan && is_exposed(moment, results[i])) check(made, tensor);
      makers_[held.buffer] =
          launch->history < kLongestHistory ? made : made.without_history(tensor);
    }
    // To forget a launch lets go of its inputs, whose makers may then be forgotten too.
    while (std::erase_if(makers_, [](const auto& each) { return each.first.expired(); }) > 0) {
    }
  }

 private:
  /// What is kept of it may refer to its caller's memory.
  void forget_call() {
    makers_.clear();
    arguments_.clear();
  }

  Maker maker(const Buffer& buffer) const {
    for (const auto& [given, port] : arguments_) {
      if (given == buffer) return {.argument = port};
    }
    const auto found = makers_.find(buffer);
    return found != makers_.end() ? found->second : Maker();
  }

  bool is_exposed(const Moment& moment, Place place) {
    if (place.space != Place::Space::kRegister) return true;
    const auto [entry, is_new] = exposed_.try_emplace(moment.frame().function);
    if (is_new) entry->second = find_exposed(moment.program(), moment.function());
    return entry->second[place.index];
  }

  /// Fails, unless each NaN of the result is a filler that has only been moved.
  static void check(const Maker& made, const Tensor& result) {
    for (std::int64_t i = 0; i < result.count(); ++i) {
      if (!is(Oddity::kNan, load(result.dtype(), result.bytes(), i), result.dtype())) continue;
      const Origin origin = trace(made, i, Oddity::kNan);
      if (!origin.is_filler() || origin.computed_with_by)
        throw Error(nan_message(origin, *made.launch));
    }
  }

  /// Of each live tensor that has a NaN or an infinity. It goes by the buffer, and so needs to know
  /// nothing of moves, calls and lists.
  std::map<std::weak_ptr<const void>, Maker, std::owner_less<>> makers_;
  std::vector<std::pair<Buffer, const tape::Port*>> arguments_;
  std::map<std::size_t, std::vector<bool>> exposed_;  ///< By function.
};

}  // namespace

std::shared_ptr<Observer> make_nan_trap() { return std::make_shared<NanTrap>(); }

}  // namespace spool::vm

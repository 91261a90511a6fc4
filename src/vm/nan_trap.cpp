#include "vm/nan_trap.hpp"

#include <algorithm>
#include <map>

#include "tape/place_name.hpp"
#include "vm/nan_exposure.hpp"
#include "vm/nan_trail.hpp"

namespace spool::vm {
namespace {

using tape::Opcode;
using tape::Place;

/// A loop that carries an infinity would otherwise keep the tensors of all its iterations.
constexpr std::size_t kLongestHistory = 64;

/// The NaNs that one node made in one launch have the same key, and so have those of a tensor that
/// no launch made, whoever reads them.
using Key = std::pair<std::size_t, std::string>;

Key key_of(const Origin& origin) {
  const Launched& launch = *origin.launch;
  if (origin.kind != Origin::Kind::kRead) return {launch.number, origin.node};
  const Place place = launch.inputs[origin.input].place;
  const bool is_local = place.space == Place::Space::kRegister;
  return {0, tape::place_name(place) + (is_local ? ":" + launch.function.signature.name : "")};
}

class NanTrap final : public Observer {
 public:
  explicit NanTrap(std::vector<std::string> outputs) : outputs_(std::move(outputs)) {}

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
    const Exposure& exposure =
        exposures_
            .try_emplace(moment.frame().function, moment.program(), moment.function(), outputs_)
            .first->second;
    std::shared_ptr<const Launched> launch;
    const auto remember = [&] {
      if (launch) return;
      launch = std::make_shared<Launched>(moment, ++launches_,
                                          [&](const Buffer& of) { return maker(of); });
    };
    std::optional<Origin> alarm;
    for (const Exposure::Hidden& hidden : exposure.hidden(moment.offset())) {
      remember();
      if (alarm || element_count(launch->domain) == 0) break;
      const Tensor tensor = launch->step(hidden.step);
      if (!Oddities(tensor).nan) continue;
      alarm = find_new(tensor, [&](std::int64_t i) {
        return trace_step(launch, hidden.step, hidden.reader, i);
      });
    }

    const std::vector<Place>& results = moment.instruction().tensor_results;
    for (std::size_t i = 0; i < results.size(); ++i) {
      const DeviceTensor held = moment.held(results[i]);
      if (!is_float(held.dtype) || element_count(held.shape) == 0) continue;
      makers_.erase(held.buffer);
      const Tensor tensor = moment.device().download(held);
      const Oddities oddities(tensor);
      if (!oddities.any()) continue;

      remember();
      const Maker made{launch, i};
      const bool is_checked = !alarm && oddities.nan && exposure.has(results[i]);
      if (is_checked)
        alarm = find_new(tensor, [&](std::int64_t at) { return trace(made, at, Oddity::kNan); });
      // NaNs that were told of spread, and each would be followed all the way back again.
      const bool is_old = is_checked && !alarm && !told_.empty();
      makers_[held.buffer] =
          launch->history < kLongestHistory && !is_old ? made : made.without_history(tensor);
    }
    // To forget a launch lets go of its inputs, whose makers may then be forgotten too.
    while (std::erase_if(makers_, [](const auto& each) { return each.first.expired(); }) > 0) {
    }
    if (!alarm) return;
    told_.insert(key_of(*alarm));
    throw Error(nan_message(*alarm, *launch));
  }

 private:
  /// What is kept of it may refer to its caller's memory.
  void forget_call() {
    makers_.clear();
    arguments_.clear();
    told_.clear();
  }

  Maker maker(const Buffer& buffer) const {
    for (const auto& [given, port] : arguments_) {
      if (given == buffer) return {.argument = port};
    }
    const auto found = makers_.find(buffer);
    return found != makers_.end() ? found->second : Maker();
  }

  /// The origin of the first NaN that is neither told of already nor a filler that was only moved.
  template <class OriginOf>
  std::optional<Origin> find_new(const Tensor& tensor, const OriginOf& origin_of) const {
    for (std::int64_t i = 0; i < tensor.count(); ++i) {
      if (!is(Oddity::kNan, load(tensor.dtype(), tensor.bytes(), i), tensor.dtype())) continue;
      Origin origin = origin_of(i);
      if ((!origin.is_filler() || origin.computed_with_by) && !told_.contains(key_of(origin)))
        return origin;
    }
    return std::nullopt;
  }

  std::vector<std::string> outputs_;
  /// Of each live tensor that has a NaN or an infinity. It goes by the buffer, and so needs to know
  /// nothing of moves, calls and lists.
  std::map<std::weak_ptr<const void>, Maker, std::owner_less<>> makers_;
  std::vector<std::pair<Buffer, const tape::Port*>> arguments_;
  std::map<std::size_t, Exposure> exposures_;  ///< By function.
  std::size_t launches_ = 0;
  std::set<Key> told_;  ///< In this call.
};

}  // namespace

std::shared_ptr<Observer> make_nan_trap(std::vector<std::string> outputs) {
  return std::make_shared<NanTrap>(std::move(outputs));
}

}  // namespace spool::vm

#include "flutter_ml/replay.hpp"

#include <utility>

#include "core/hash.hpp"
#include "core/limits.hpp"
#include "flutter_ml/executor.hpp"

namespace spool::flutter_ml {
namespace {

class Player {
 public:
  Player(Replay& replay, Replay::Depth depth) : replay_(replay), depth_(depth), executor_({}) {}

  void play(const Recorded& call) {
    switch (call.kind) {
      case Recorded::Kind::kLoad:
        (executor_.shape(call.name) != nullptr ? replaced_ : created_).emplace(call.name);
        note_last_value(call.name);
        return executor_.load(call.name, call.tensor);
      case Recorded::Kind::kRandom: return executor_.fill_uniform(call.name, call.scale, call.seed);
      case Recorded::Kind::kRun:
        if (call.refusal.empty()) return run(call.tape);
        replay_.refused.try_emplace(std::string(call.refusal), call.tape.begin(), call.tape.end());
        return;
      case Recorded::Kind::kRetrieve:
        if (turns_ > 0) replay_.tapes[latest_].retrieved.emplace(call.name);
        return;
      case Recorded::Kind::kFree: note_last_value(call.name); return executor_.free(call.name);
    }
  }

  void finish() {
    for (const std::string_view name : executor_.names()) note_last_value(name);
  }

 private:
  void note_last_value(std::string_view name) {
    if (const Shape* shape = executor_.shape(name); shape != nullptr && depth_ == Replay::kValues)
      replay_.last_values[key_of(name, *shape)] = executor_.retrieve(name);
  }

  void run(std::span<const std::byte> bytes) {
    const Script script = read_script(bytes);
    if (script.instructions.empty()) return;
    DistinctTape& tape = find(script, bytes);
    const std::vector<Word> last = read_script(tape.bytes).arguments;
    for (std::size_t i = 0; i < last.size(); ++i) {
      tape.histories[i] = mix(tape.histories[i], script.arguments[i].bits);
      if (last[i] != script.arguments[i]) tape.is_patched[i] = true;
    }
    tape.bytes.assign(bytes.begin(), bytes.end());
    ++tape.sends;
    tape.turn = turns_++;
    tape.created = std::exchange(created_, {});
    tape.replaced = std::exchange(replaced_, {});
    tape.retrieved.clear();
    if (depth_ != Replay::kValues) return;
    for (const std::string_view name : script.names) {
      const Shape* shape = executor_.shape(name);
      if (shape == nullptr) continue;
      if (tape.sends == 1) kept_bytes_ += byte_size(DType::kF32, *shape);
      check_limit(Limit::kMemory, kept_bytes_, "the tensors of its distinct tapes");
      tape.before[std::string(name)] = executor_.retrieve(name);
    }
    executor_.run(script);
  }

  DistinctTape& find(const Script& script, std::span<const std::byte> bytes) {
    std::vector<Binding> bindings =
        flutter_ml::bind(script, [&](std::string_view name) { return executor_.shape(name); });
    std::vector<std::string> key(script.names.begin(), script.names.end());
    key.push_back(structure_of(script, bindings));
    const auto [entry, is_new] = places_.try_emplace(std::move(key), replay_.tapes.size());
    latest_ = entry->second;
    if (is_new) {
      replay_.tapes.push_back({.name = fmt::format("tape_{}", latest_),
                               .bytes = {bytes.begin(), bytes.end()},
                               .bindings = std::move(bindings),
                               .histories = std::vector<std::uint64_t>(script.arguments.size()),
                               .is_patched = std::vector<bool>(script.arguments.size())});
    }
    return replay_.tapes[latest_];
  }

  Replay& replay_;
  Replay::Depth depth_;
  Executor executor_;
  std::map<std::vector<std::string>, std::size_t> places_;
  std::size_t turns_ = 0;
  std::size_t latest_ = 0;
  std::size_t kept_bytes_ = 0;
  std::set<std::string> created_;
  std::set<std::string> replaced_;
};

}  // namespace

Replay::Replay(std::span<const std::byte> recording, Depth depth) {
  Player player(*this, depth);
  read_recording(recording, [&](const Recorded& call) { player.play(call); });
  player.finish();
}

}  // namespace spool::flutter_ml

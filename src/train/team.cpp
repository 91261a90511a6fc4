#include "train/team.hpp"

#include "core/hash.hpp"
#include "core/memory.hpp"
#include "ops/control.hpp"
#include "tape/file.hpp"
#include "train/all_reduce.hpp"
#include "train/buckets.hpp"
#include "train/digest.hpp"
#include "vm/handles.hpp"

namespace spool::train {
namespace {

/// Of all but the metadata and the values of the globals.
std::uint64_t fingerprint(tape::Program program) {
  std::uint64_t all = 0;
  for (const tape::Stored& global : std::exchange(program.globals, {}))
    all = mix(mix(all, global.name), to_string(Type::of(global.dtype(), global.shape)));
  for (const tape::Stored& constant : std::exchange(program.constants, {})) {
    const Tensor tensor = constant.tensor();
    all = mix(all, digest({tensor.bytes(), tensor.byte_size()}));
  }
  program.metadata.clear();
  return mix(all, digest(tape::serialize(program).bytes));
}

/// The imports of one session.
class Exchange {
 public:
  explicit Exchange(Ring* ring) : ring_(ring) {}

  std::vector<Tensor> start(std::span<const Tensor> inputs) {
    if (inputs.size() != 2) fail("it takes a bucket's number and its values");
    const auto number = inputs[0].item<std::int64_t>();
    const Tensor own = inputs[1].storage().use_count() > 0 ? inputs[1] : inputs[1].clone();
    auto& [total, sum] = buckets_[number];
    if (ring_ == nullptr) {
      total = own;
      return {};
    }
    if (total.storage().use_count() != 1 || total.dtype() != own.dtype() ||
        total.shape() != own.shape())
      total = {own.dtype(), own.shape(), allocate(own.byte_size())};
    sum = ring_->start(own, total, fmt::format("bucket {} of a step", number));
    return {};
  }

  std::vector<Tensor> wait(std::span<const Tensor> inputs) {
    if (inputs.size() != 1) fail("it takes a bucket's number");
    auto& [total, sum] = buckets_[inputs[0].item<std::int64_t>()];
    return {sum != nullptr ? ring_->wait(*std::exchange(sum, nullptr)) : total};
  }

 private:
  struct Travelling {
    Tensor total;  ///< Its memory serves every step.
    std::shared_ptr<Ring::Sum> sum;
  };

  Ring* ring_;
  std::map<std::int64_t, Travelling> buckets_;
};

class RingTeam final : public Team {
 public:
  /// Without a ring, it is a team of one.
  explicit RingTeam(Ring* ring) : ring_(ring) {}

  int rank() const override { return ring_ != nullptr ? ring_->rank() : 0; }
  int size() const override { return ring_ != nullptr ? ring_->size() : 1; }

  void sum(std::span<double> numbers) override {
    const Tensor total = summed(view(numbers, {std::ssize(numbers)}).clone(), "a sum");
    std::ranges::copy(total.values<double>(), numbers.begin());
  }

  void broadcast(std::string& text) override {
    const auto length = from_first(Tensor::scalar(std::int64_t{std::ssize(text)}), "a broadcast");
    text.resize(static_cast<std::size_t>(length.item<std::int64_t>()));
    const Tensor own = Tensor::borrow(DType::kU8, {std::ssize(text)}, text.data()).clone();
    std::ranges::copy(from_first(own, "a broadcast").values<std::uint8_t>(), text.begin());
  }

  void enlist(Session& session) override {
    vm::Machine& machine = session.handle()->machine;
    const tape::Program& program = machine.module().program();
    if (ring_ != nullptr) {
      check_all_have(fingerprint(program));
      for (const tape::Stored& global : program.globals) take_global(session, global.name);
    }
    bind_imports(machine);
  }

 private:
  Tensor summed(const Tensor& own, std::string_view purpose) {
    if (ring_ == nullptr) return own;
    return ring_->wait(
        *ring_->start(own, Tensor::uninitialized(own.dtype(), own.shape()), purpose));
  }

  /// Rank 0's tensor: the sum of its bytes and the zeros of the others.
  Tensor from_first(const Tensor& own, std::string_view purpose) {
    const Shape bytes{static_cast<std::int64_t>(own.byte_size())};
    const Tensor term =
        rank() == 0 ? Tensor(DType::kU8, bytes, own.storage()) : Tensor::zeros(DType::kU8, bytes);
    return {own.dtype(), own.shape(), summed(term, purpose).storage()};
  }

  void check_all_have(std::uint64_t tape) {
    std::vector<double> differs(static_cast<std::size_t>(size()));
    differs[static_cast<std::size_t>(rank())] =
        from_first(Tensor::scalar(tape), "a new trainer").item<std::uint64_t>() != tape ? 1 : 0;
    sum(differs);
    if (const auto found = std::ranges::find(differs, 1.0); found != differs.end()) {
      fail(
          "rank {} has another tape than rank 0; all need the same model, frozen weights and "
          "options",
          found - differs.begin());
    }
  }

  void take_global(Session& session, const std::string& name) {
    Tensor value = from_first(session.get_global(name), "a new trainer");
    if (rank() == 0) return;
    if (name == ops::kRandomCalls) {  // Far from the count of any other rank or seed.
      const auto calls = static_cast<std::uint64_t>(value.item<std::int64_t>());
      value = Tensor::scalar(
          static_cast<std::int64_t>(calls + mix(0, static_cast<std::uint64_t>(rank()))));
    }
    session.set_global(name, value);
  }

  /// Through the machine, whose imports share their tensors where those of the C API copy them.
  void bind_imports(vm::Machine& machine) const {
    const auto exchange = std::make_shared<Exchange>(ring_);
    const auto start = std::bind_front(&Exchange::start, exchange);
    const auto wait = std::bind_front(&Exchange::wait, exchange);
    for (const tape::Signature& import : machine.module().program().imports) {
      for (const DType dtype : {DType::kF32, DType::kF64}) {
        if (import.name == import_name(kStart, dtype)) machine.bind(import.name, start);
        if (import.name == import_name(kWait, dtype)) machine.bind(import.name, wait);
      }
    }
  }

  Ring* ring_;
};

}  // namespace

std::shared_ptr<Team> Team::join() {
  static Ring* const ring = join_ring();
  return std::make_shared<RingTeam>(ring);
}

}  // namespace spool::train

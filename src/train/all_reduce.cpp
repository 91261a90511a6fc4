#include "train/all_reduce.hpp"

#include <algorithm>
#include <thread>

#include "core/error.hpp"
#include "core/memory.hpp"

namespace spool::train {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kLongestMessage = std::size_t{4} << 20;
/// So many sums travel at once, each with a tag of its own, so that one fills another's pauses.
constexpr std::size_t kTravelling = 4;
constexpr std::uint8_t kNoteTag = kTravelling;

template <class T>
void add(std::span<std::byte> to, std::span<const std::byte> from) {
  T* __restrict sums = reinterpret_cast<T*>(to.data());
  const T* __restrict terms = reinterpret_cast<const T*>(from.data());
  for (std::size_t i = 0; i < to.size() / sizeof(T); ++i) sums[i] += terms[i];
}

}  // namespace

struct Ring::Sum {
  /// The bytes of one of so many pieces.
  std::span<std::byte> piece(Tensor& of, std::size_t index) const {
    const std::size_t length = round_up(ceil_div(of.byte_size(), pieces), kAlignment);
    const std::size_t begin = std::min(index * length, of.byte_size());
    return {of.mutable_bytes() + begin, std::min(length, of.byte_size() - begin)};
  }

  std::uint8_t tag() const { return static_cast<std::uint8_t>(number % kTravelling); }

  std::string description;
  Tensor own;
  Tensor total;
  std::size_t pieces;  ///< A multiple of the ranks. That many at a time go round.
  std::uint64_t number;
  bool is_agreed = false;
  bool is_done = false;
  std::size_t exchanges = 0;  ///< Those begun.
  std::optional<Link::Request> sending{};
  std::optional<Link::Request> receiving{};
  std::optional<std::size_t> lacks_own{};  ///< The piece that is arriving, if ours must be added.
};

Ring::Ring(Link& link) : link_(link) {
  listen();
  if (link_.allows_threads()) std::thread([this] { poll_in_background(); }).detach();
}

std::shared_ptr<Ring::Sum> Ring::start(const Tensor& own, const Tensor& total,
                                       std::string_view purpose) {
  const Lock lock(mutex_);
  if (started_ >= first_refused_) throw Error(refusal_);
  const auto ranks = static_cast<std::size_t>(size_);
  const auto sum = std::make_shared<Sum>(
      Sum{fmt::format("{} ({})", purpose, own), own, total,
          ranks * std::max<std::size_t>(ceil_div(own.byte_size(), ranks * kLongestMessage), 1),
          started_++});
  unfinished_.push_back(sum);
  tell(Note::kSum, sum->description);
  poll();
  wake_.notify_one();
  return sum;
}

Tensor Ring::wait(Sum& sum) {
  Lock lock(mutex_);
  poll_until(lock, [&] { return sum.is_done || sum.number >= first_refused_; });
  if (!sum.is_done) throw Error(refusal_);
  return std::move(sum.total);
}

void Ring::leave() {
  Lock lock(mutex_);
  const std::string why = fmt::format("rank {} has left the job before the others", rank_);
  if (!unfinished_.empty()) give_up(unfinished_.front()->number, why);
  if (!std::exchange(has_left_, true)) tell(Note::kLeaving, why);
  give_up(started_, "MPI has been finalized");
  poll_until(lock, [&] { return told_.empty() && !listening_; });
}

void Ring::tell(Note::Kind kind, std::string_view text) {
  auto& [note, request] = told_.emplace_back();
  note.kind = kind;
  note.first_refused = first_refused_;
  text.copy(note.text.data(), note.text.size() - 1);
  request = link_.send_to_next(std::as_bytes(std::span(&note, 1)), kNoteTag);
  last_event_ = Clock::now();
}

void Ring::listen() {
  listening_ =
      link_.receive_from_previous(std::as_writable_bytes(std::span(&incoming_, 1)), kNoteTag);
}

void Ring::give_up(std::uint64_t number, const std::string& why) {
  if (number >= first_refused_) return;
  first_refused_ = number;
  refusal_ = why;
  if (!has_left_) tell(Note::kFailure, why);
}

bool Ring::has_work() const {
  return !is_awaited_ && !unfinished_.empty() && unfinished_.front()->number < first_refused_;
}

void Ring::advance(Sum& sum) {
  const auto ranks = static_cast<std::size_t>(size_);
  const std::size_t per_round = 2 * (ranks - 1);
  while (!sum.is_done) {
    for (std::optional<Link::Request>* request : {&sum.receiving, &sum.sending}) {
      if (*request && link_.is_done(**request)) request->reset();
    }
    if (sum.receiving) return;
    if (const std::optional<std::size_t> index = std::exchange(sum.lacks_own, std::nullopt)) {
      const DType dtype = sum.own.dtype();
      (dtype == DType::kF32 ? add<float>
       : dtype == DType::kF64
           ? add<double>
           : add<std::uint8_t>)(sum.piece(sum.total, *index), sum.piece(sum.own, *index));
    }
    if (sum.sending) return;

    last_event_ = Clock::now();
    const std::size_t first = sum.exchanges / per_round * ranks;
    const std::size_t step = sum.exchanges++ % per_round;
    if (first == sum.pieces) {
      sum.own = {};
      sum.is_done = true;
      return;
    }
    // A rank begins with the piece of its own number, and then passes on the one that it last got.
    const std::size_t place = static_cast<std::size_t>(rank_) + 2 * ranks - step;
    const std::size_t arriving = first + (place - 1) % ranks;
    sum.receiving = link_.receive_from_previous(sum.piece(sum.total, arriving), sum.tag());
    sum.sending = link_.send_to_next(
        sum.piece(step == 0 ? sum.own : sum.total, first + place % ranks), sum.tag());
    if (step < ranks - 1) sum.lacks_own = arriving;
  }
}

void Ring::poll() {
  while (!told_.empty() && link_.is_done(told_.front().request)) told_.pop_front();
  while (listening_ && link_.is_done(*listening_)) {
    listening_.reset();
    if (incoming_.kind == Note::kFailure) {
      give_up(incoming_.first_refused, incoming_.text.data());
    } else {
      heard_.push_back(incoming_);
    }
    if (incoming_.kind != Note::kLeaving) listen();
  }

  std::size_t travelling = 0;
  for (const std::shared_ptr<Sum>& sum : unfinished_) {
    if (sum->number >= first_refused_ || travelling++ == kTravelling) break;
    if (!sum->is_agreed) {
      if (heard_.empty()) break;
      const std::string theirs = heard_.front().text.data();
      if (heard_.front().kind != Note::kSum) return give_up(sum->number, theirs);
      if (theirs != sum->description) {
        return give_up(
            sum->number,
            fmt::format(
                "the ranks must make the same calls, but rank {} is at {} and rank {} at {}",
                (rank_ + size_ - 1) % size_, theirs, rank_, sum->description));
      }
      heard_.pop_front();
      sum->is_agreed = true;
    }
    advance(*sum);
  }
  while (!unfinished_.empty() && unfinished_.front()->is_done) unfinished_.pop_front();
}

/// The caller has nothing else to do, so it spins, unless another rank is long in coming.
template <class Condition>
void Ring::poll_until(Lock& lock, Condition condition) {
  is_awaited_ = true;
  last_event_ = Clock::now();
  for (poll(); !condition(); poll()) {
    const bool is_late = Clock::now() - last_event_ > 10ms;
    lock.unlock();
    is_late ? std::this_thread::sleep_for(200us) : std::this_thread::yield();
    lock.lock();
  }
  is_awaited_ = false;
  if (!unfinished_.empty()) wake_.notify_one();
}

/// This thread takes its time from those that compute, so it never spins, and the longer nothing
/// has happened, the less often it looks.
void Ring::poll_in_background() {
  for (Lock lock(mutex_);;) {
    wake_.wait(lock, [&] { return has_work(); });
    const Clock::duration idle = Clock::now() - last_event_;
    const Clock::duration pause =
        unfinished_.front()->is_agreed ? std::clamp<Clock::duration>(idle / 2, 200us, 1ms) : 1ms;
    lock.unlock();
    std::this_thread::sleep_for(pause);
    lock.lock();
    if (has_work()) poll();
  }
}

}  // namespace spool::train

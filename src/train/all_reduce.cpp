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

  std::string description;
  Tensor own;
  Tensor total;
  std::size_t pieces;  ///< A multiple of the ranks. That many at a time go round.
  std::uint8_t tag;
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
  if (!refusal_.empty()) throw Error(refusal_);
  const auto ranks = static_cast<std::size_t>(size_);
  const auto sum = std::make_shared<Sum>(
      Sum{fmt::format("{} ({})", purpose, own), own, total,
          ranks * std::max<std::size_t>(ceil_div(own.byte_size(), ranks * kLongestMessage), 1),
          static_cast<std::uint8_t>(started_++ % kTravelling)});
  unfinished_.push_back(sum);
  tell(Note::kSum, sum->description);
  poll();
  has_work_.notify_one();
  return sum;
}

Tensor Ring::wait(Sum& sum) {
  Lock lock(mutex_);
  poll_until(lock, [&] { return sum.is_done || !refusal_.empty(); });
  if (!sum.is_done) throw Error(refusal_);
  return std::move(sum.total);
}

void Ring::leave() {
  Lock lock(mutex_);
  if (refusal_.empty()) {
    tell(unfinished_.empty() ? Note::kLeaving : Note::kFailure,
         fmt::format("rank {} has left the job before the others", rank_));
    refusal_ = "MPI has been finalized";
  }
  poll_until(lock, [&] { return told_.empty() && !listening_; });
}

void Ring::tell(Note::Kind kind, std::string_view text) {
  auto& [note, request] = told_.emplace_back();
  note.kind = kind;
  text.copy(note.text.data(), note.text.size() - 1);
  request = link_.send_to_next(std::as_bytes(std::span(&note, 1)), kNoteTag);
  last_event_ = Clock::now();
}

void Ring::listen() {
  listening_ =
      link_.receive_from_previous(std::as_writable_bytes(std::span(&incoming_, 1)), kNoteTag);
}

void Ring::give_up(const std::string& why) {
  if (!refusal_.empty()) return;
  refusal_ = why;
  tell(Note::kFailure, why);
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
    sum.receiving = link_.receive_from_previous(sum.piece(sum.total, arriving), sum.tag);
    sum.sending = link_.send_to_next(
        sum.piece(step == 0 ? sum.own : sum.total, first + place % ranks), sum.tag);
    if (step < ranks - 1) sum.lacks_own = arriving;
  }
}

void Ring::poll() {
  while (!told_.empty() && link_.is_done(told_.front().request)) told_.pop_front();
  while (listening_ && link_.is_done(*listening_)) {
    listening_.reset();
    const Note& note = heard_.emplace_back(incoming_);
    if (note.kind == Note::kFailure) give_up(note.text.data());
    if (note.kind == Note::kSum) listen();
  }

  std::size_t travelling = 0;
  for (const std::shared_ptr<Sum>& sum : unfinished_) {
    if (!refusal_.empty() || travelling++ == kTravelling) break;
    if (!sum->is_agreed) {
      if (heard_.empty()) break;
      const std::string theirs = heard_.front().text.data();
      if (heard_.front().kind != Note::kSum) return give_up(theirs);
      if (theirs != sum->description) {
        return give_up(fmt::format(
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
  if (!unfinished_.empty()) has_work_.notify_one();
}

/// This thread takes its time from those that compute, so it never spins, and the longer nothing
/// has happened, the less often it looks.
void Ring::poll_in_background() {
  const auto has_work = [&] { return !unfinished_.empty() && !is_awaited_ && refusal_.empty(); };
  for (Lock lock(mutex_);;) {
    has_work_.wait(lock, has_work);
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

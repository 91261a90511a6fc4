#pragma once

#include <spool/tensor.hpp>

#include <array>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <optional>

#include "train/link.hpp"

namespace spool::train {

/// Sums tensors over two or more ranks, while the caller goes on computing.
///
/// A tensor is cut into a piece for each rank. Each piece goes round the ring once to be summed,
/// and once more to be copied. So all ranks get the same bits, and those depend only on the number
/// of ranks, which MPI's own reductions do not promise.
///
/// Each rank first tells the next what it is about to do. If they disagree, or one has left, word
/// of that goes round the ring, and that sum and all later ones are refused. So none waits in vain.
/// The word may overtake the end of an earlier sum, which is finished all the same.
class Ring {
 public:
  struct Sum;

  explicit Ring(Link& link);
  /// Its thread, and the messages of a sum that has failed, last as long as the process.
  ~Ring() = delete;

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Of f32 or f64; anything else is summed as bytes. `total` is of the same type, and both are in
  /// use until the sum is done. All ranks must start the same sums, for the same purposes, in the
  /// same order.
  std::shared_ptr<Sum> start(const Tensor& own, const Tensor& total, std::string_view purpose);
  /// Gives that total.
  Tensor wait(Sum& sum);

  /// Says that this rank will start no more, and waits until the one before has said so too.
  void leave();

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;

  struct Note {
    enum Kind : std::uint8_t { kSum, kLeaving, kFailure };
    Kind kind = kSum;
    std::array<char, 255> text{};
    std::uint64_t first_refused = 0;  ///< Of a failure.
  };
  struct SentNote {
    Note note;
    Link::Request request{};
  };

  void tell(Note::Kind kind, std::string_view text);
  void listen();
  /// Refuses the sum of this number, and all after it.
  void give_up(std::uint64_t number, const std::string& why);
  bool has_work() const;
  /// Takes the sum as far as it can go without blocking.
  void advance(Sum& sum);
  /// Likewise for everything.
  void poll();
  template <class Condition>
  void poll_until(Lock& lock, Condition condition);
  [[noreturn]] void poll_in_background();

  Link& link_;
  const int rank_ = link_.rank();
  const int size_ = link_.size();

  std::mutex mutex_;  ///< Of the link, and of all below.
  std::condition_variable wake_;
  bool is_awaited_ = false;
  Clock::time_point last_event_;
  std::list<std::shared_ptr<Sum>> unfinished_;
  std::uint64_t started_ = 0;

  std::deque<SentNote> told_;
  std::deque<Note> heard_;
  Note incoming_;
  std::optional<Link::Request> listening_;  ///< None once the previous rank has left.
  bool has_left_ = false;

  std::uint64_t first_refused_ = UINT64_MAX;
  std::string refusal_;
};

/// Starts MPI and makes the ring, so it may succeed only once in a process. Gives null to a process
/// that is alone, which needs no MPI.
Ring* join_ring();

}  // namespace spool::train

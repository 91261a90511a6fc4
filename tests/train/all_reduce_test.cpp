#include "train/all_reduce.hpp"

#include <map>
#include <thread>

#include "support/refusal.hpp"

namespace spool::train {
namespace {

constexpr int kRanks = 3;

/// The messages between ranks that are threads. Rank 0 gets the last piece of its first sum only
/// once it has had three notes: of that sum, of the next, and of a failure.
class Mail {
 public:
  class Box final : public Link {
   public:
    Box(Mail& mail, int rank) : mail_(mail), rank_(rank) {}

    int rank() const override { return rank_; }
    int size() const override { return kRanks; }
    bool allows_threads() const override { return false; }

    Request send_to_next(std::span<const std::byte> bytes, std::uint8_t tag) override {
      const std::lock_guard lock(mail_.mutex_);
      mail_.queues_[{(rank_ + 1) % kRanks, tag}].emplace_back(bytes.begin(), bytes.end());
      return kSent;
    }

    Request receive_from_previous(std::span<std::byte> bytes, std::uint8_t tag) override {
      places_[tag] = bytes;
      return Request{tag};
    }

    bool is_done(Request request) override {
      if (request == kSent) return true;
      const auto tag = static_cast<std::uint8_t>(request);
      const std::lock_guard lock(mail_.mutex_);
      auto& queue = mail_.queues_[{rank_, tag}];
      const bool is_held = rank_ == 0 && tag == 0 && pieces_ == 2 * (kRanks - 1) - 1 && notes_ < 3;
      if (queue.empty() || is_held) return false;
      std::ranges::copy(queue.front(), places_[tag].begin());
      ++(queue.front().size() > kAlignment ? notes_ : pieces_);
      queue.pop_front();
      return true;
    }

   private:
    static constexpr Request kSent{-1};

    Mail& mail_;
    int rank_;
    std::map<std::uint8_t, std::span<std::byte>> places_;
    int notes_ = 0;
    int pieces_ = 0;
  };

 private:
  std::mutex mutex_;
  std::map<std::pair<int, std::uint8_t>, std::deque<std::vector<std::byte>>> queues_;
};

TEST(Ring, FinishesASumThatWordOfALaterFailureOvertakes) {
  static std::array<Ring*, kRanks> rings;  // A ring lasts as long as the process.
  Mail mail;
  std::vector<std::jthread> ranks;
  for (int rank = 0; rank < kRanks; ++rank) {
    ranks.emplace_back([&, rank] {
      Mail::Box link(mail, rank);
      Ring& ring = *(rings[static_cast<std::size_t>(rank)] = new Ring(link));
      const auto sum = [&](std::string_view purpose) {
        const Tensor own = Tensor::scalar(static_cast<float>(rank + 1));
        return ring.wait(*ring.start(own, own.clone(), purpose)).item<float>();
      };
      EXPECT_EQ(sum("a step"), 6);
      EXPECT_REFUSED(sum(rank == 1 ? "an evaluation" : "a step"), "must make the same calls");
      EXPECT_REFUSED(sum("a step"), "must make the same calls");
      ring.leave();
    });
  }
}

}  // namespace
}  // namespace spool::train

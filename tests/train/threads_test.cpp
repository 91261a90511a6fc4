// Sessions and trainers among the host's threads. It is ThreadSanitizer that has most to say here.
#include <gmock/gmock.h>
#include <spool/spool.hpp>

#include <future>
#include <thread>

#include "support/tensors.hpp"

namespace spool::testing::threads_test {
namespace {

constexpr std::int64_t kWidth = 256;  // Enough for a product to be shared among workers.

Graph layer() {
  return nn::Linear(nullptr, "out", kWidth, kWidth).trace(input("x", "f32[n, 256]"));
}

Tensor rows(std::int64_t count) { return random_tensor(DType::kF32, {count, kWidth}, 1); }

bool are_same(const Tensor& a, const Tensor& b) {
  return std::ranges::equal(a.values<float>(), b.values<float>());
}

TEST(Threads, MakeSessionsOfOneTapeThatShareOnePool) {
  const Tape tape = compile(layer());
  std::vector<std::jthread> threads;
  for (std::int64_t self = 1; self <= 4; ++self) {
    const Tensor x = rows(24 * self);
    const Tensor expected = Session(tape, {.threads = 1}).run({{"x", x}})[0].tensor;
    threads.emplace_back([=] {
      for (int turn = 0; turn < 5; ++turn) {
        Session session(tape, {.threads = 3});
        for (int call = 0; call < 2; ++call)
          ASSERT_TRUE(are_same(session.run({{"x", x}})[0].tensor, expected));
      }
    });
  }
}

TEST(Threads, PredictWhileOneTrainsAndThenCancelIt) {
  const Tape tape = compile_training(layer(), {.loss = "mse"});
  const Tensor x = rows(32);
  Trainer trainer(tape, {.threads = 2});
  std::future<void> run = std::async(std::launch::async, [&] {
    trainer.fit({{"x", x}}, x, {.epochs = 1'000'000, .shuffle = false, .progress = false});
  });
  while (trainer.steps() < 3) {
    trainer.predict({{"x", x}});
    std::this_thread::yield();
  }
  trainer.cancel();
  EXPECT_THROW(run.get(), Cancelled);

  Trainer alone(tape, {.threads = 1});
  while (alone.steps() < trainer.steps()) alone.step({{"x", x}}, x);
  EXPECT_TRUE(are_same(alone.predict({{"x", x}})[0].tensor, trainer.predict({{"x", x}})[0].tensor));
}

}  // namespace
}  // namespace spool::testing::threads_test
